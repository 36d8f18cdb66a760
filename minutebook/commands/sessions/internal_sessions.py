"""Creates the server's own sessions, for summaries, reflection, services and debugging."""

from datetime import timedelta

from minutebook.domain import errors, limits
from minutebook.domain.events import Change, Claim
from minutebook.domain.runs import rules as runs
from minutebook.domain.runs.choices import Choices, Harness, RunLimits, offered_for
from minutebook.domain.runs.pending_claims import claims_for
from minutebook.domain.session import events as e
from minutebook.domain.session.briefing import SessionBriefed, derived_sessions_scope, needed_by
from minutebook.domain.session.event_batch import EventBatch
from minutebook.domain.session.lifecycle import subagents_of
from minutebook.domain.session.state import Session
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_conditions import KeyAlive
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups import service_contexts

# Nobody is there to approve a tool, and the agent needs no tools.
_UNATTENDED = RunLimits(turns=20, tool_calls=20, seconds=900, approval_seconds=1)


def agent_of(choices: Choices) -> Choices:
    return Choices(**choices.model_dump(include={"harness", "model", "reasoning_effort"}))


def unattended(usual: Choices, given: Choices | None = None) -> Choices:
    """Choices for an unattended run. Its input is untrusted, so no workspace or mode is allowed."""
    chosen = Choices(limits=_UNATTENDED).under(usual).under(given)
    if chosen.workspace or chosen.mode != "default":
        raise errors.InvalidArgument(
            "choices: an unattended run cannot have a workspace or a mode.", field="choices"
        )
    return chosen


def offered_with_plan_hint(what: str, choices: Choices, offers: list[Harness]) -> Choices:
    """Like `offered_for`, but a refusal of plan mode explains that the mode was only a default."""
    try:
        return offered_for(choices, offers)
    except errors.Unsupported as error:
        if (error.details["what"], error.details["name"]) != ("mode", "plan"):
            raise
        hint = f"A {what} runs in plan mode unless it is given another."
        raise errors.Unsupported(f"{error} {hint}", **error.details) from None


def begin(
    log: Log, pending: UnitOfWork, created: e.SessionCreated, title: str, briefed: SessionBriefed
) -> tuple[Key, EventBatch]:
    """Start a session with its briefing. Add more events to the batch, then call `finish`."""
    key = Key.generate()
    claims = [Claim(needed_by(stream_id), key.id) for stream_id in briefed.needs]
    if created.relation == "subagent" and created.parent_id:
        claims.append(Claim(subagents_of(created.parent_id), key.id))
    first = Change(created.changed({"titled": bool(title)}), e.Details(title=title or None))
    first.claims = tuple(claims)
    pending.start(key, log.keys.master, first)
    session = Session.begun(pending.drafts[-1].event)
    told = [briefed.passage.session_id] if briefed.passage else []
    pending.conditions.guards += map(KeyAlive, {session.owner, *briefed.needs, *told})
    deciding = EventBatch(session, log.now())
    deciding.emit(briefed)
    return key, deciding


def finish(pending: UnitOfWork, key: Key, deciding: EventBatch) -> None:
    pending.extend(key, 1, deciding.changes)
    pending.exchange_claims(key.id, set(), claims_for(deciding.session))


def ask(
    log: Log,
    pending: UnitOfWork,
    created: e.SessionCreated,
    briefed: SessionBriefed,
    choices: Choices,
    question: str,
) -> str:
    """Start a session with one queued run that asks `question`, and return the session's id."""
    created = created.changed({"harness": choices.harness})
    briefed = briefed.changed({"mcp_servers": []})
    key, d = begin(log, pending, created, briefed.purpose.capitalize(), briefed)
    deadline = d.now + timedelta(seconds=limits.ERRAND_SECONDS.value)
    runs.begin(d, "prompt", choices, deadline=deadline)
    d.say(question, injected=True)
    finish(pending, key, d)
    if passage := briefed.passage:
        source = service_contexts.source(log, passage.session_id)
        mark_derived(log, pending, key.id, source, passage.version)
    return key.id


def mark_derived(
    log: Log, pending: UnitOfWork, derived_id: str, source: Session, up_to: int
) -> None:
    """Add the claims that lead an erasure in `source`, or in an ancestor, to a derived session."""
    for session_id, version in log.lineage(source.changed({"version": up_to})):
        scope = derived_sessions_scope(session_id)
        pending.conditions.claims.append((Claim(scope, f"{version}/{derived_id}"), scope))
