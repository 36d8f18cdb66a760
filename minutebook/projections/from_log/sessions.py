"""Builds the API row for a session from its state, with its text fetched from the log."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from minutebook.api.sessions import Action, SessionRow, UsageTotals
from minutebook.domain import errors, limits
from minutebook.domain.events import Event
from minutebook.domain.messages import ToolCallPart, Usage
from minutebook.domain.name_hasher import is_alias
from minutebook.domain.session import description as text
from minutebook.domain.session import events as e
from minutebook.domain.session.lifecycle import actions
from minutebook.domain.session.state import Session
from minutebook.domain.values import headline
from minutebook.store.database import NotInMemory
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.contents import of_many_streams

_OUTPUT_TYPES = (e.OutputStarted.type, e.OutputContinued.type, e.OutputClosed.type)
_PREVIEW_PAGE_EVENTS = 16
_OPEN_CALL_MESSAGES = 256
_FETCH_SESSIONS = 50


def row_of(log: Log, session: Session) -> SessionRow:
    return _row(log, session, log.contents(text.described_by(session)))


def new_row(log: Log, session: Session, events: Sequence[Event]) -> SessionRow | None:
    """Like `row_of`, but it reads only `events`, which the session has just recorded.

    Returns None if building the row would need the database.
    """
    known = {(event.stream_id, event.version): event for event in events}
    with suppress(NotInMemory), log.database.memory_only:
        if (wanted := set(text.described_by(session))) <= known.keys():
            opened = ((ref, log.open(known[ref])) for ref in wanted)
            return _row(log, session, {ref: content for ref, content in opened if content})
    return None


def many_rows(log: Log, sessions: Sequence[Session]) -> Iterator[SessionRow]:
    for start in range(0, len(sessions), _FETCH_SESSIONS):
        some = sessions[start : start + _FETCH_SESSIONS]
        contents = of_many_streams(log, set().union(*map(text.described_by, some)))
        yield from (_row(log, session, contents) for session in some)


def placeholder(session: Session) -> SessionRow:
    """Return a deleted session's row without content, hiding whether its key still exists."""
    return _row(None, session.changed({"deleted": True, "key_destroyed": True}), {})


def _row(log: Log | None, session: Session, contents: text.Contents) -> SessionRow:
    """Build the row. If `log` is None, no further content is read, so the previews are empty."""
    origin, names = session.origin, text.names(session, contents)
    plan = contents.get((session.id, session.plan_version or 0))
    live, (parent_id, relation) = session.live, session.parent
    bound_at = live.agent.version if live.agent else 1

    def spelled(fact: str | None) -> str | None:
        return fact and names.get(fact, fact)

    fields = {
        "id": session.id,
        "owner": session.owner,
        "erased": session.key_destroyed,
        "deleted": session.deleted,
        "collected": session.collected,
        "kind": origin.kind,
        "title": text.title(session, contents),
        "title_source": session.title_source,
        "state": session.state,
        "version": session.version,
        "parent_id": parent_id,
        "relation": relation,
        "forked_at_version": origin.fork.version if origin.fork else None,
        "spawn_call_id": spelled(origin.spawn_call_id),
        "successor_id": session.successor_id,
        "project": spelled(origin.project),
        "runtime": origin.runtime,
        "harness": live.choices.harness or origin.harness,
        "harness_session_id": text.details(session, bound_at, contents).harness_session_id,
        "choices": live.choices if live.choices.harness else None,
        "branch": getattr(contents.get((session.id, live.branch_version or 0)), "branch", None),
        "revision": live.revision,
        "steer_ids": list(live.steers),
        "interaction_ids": list(live.waiting),
        "schedule_id": origin.fire.schedule_id if origin.fire else None,
        "service_id": origin.service.service_id if origin.service else None,
        "service_revision": origin.service.revision if origin.service else None,
        "attempt_id": origin.attempt_id,
        "replay_left": len(live.replay),
        "provider": session.provider,
        "model": spelled(session.model),
        "reasoning_effort": session.reasoning_effort,
        "run_id": session.run_id,
        "stop_reason": session.stop_reason,
        "message_count": session.message_count,
        "tool_call_count": session.tool_call_count,
        "tool_result_count": session.tool_result_count,
        "open_call_ids": _open_call_ids(log, session) if log else list(session.open_calls),
        "usage": _totals(session.usage),
        "created_at": session.created_at,
        "updated_at": session.updated_at,
        "archived": session.archived,
        "labels": text.details(session, session.labels_version, contents).labels or {},
        "meta": text.details(session, session.meta_version, contents).meta or "",
        "first_preview": _preview(log, session, session.first_spoken, contents) if log else "",
        "last_preview": _preview(log, session, session.last_spoken, contents) if log else "",
        "plan": plan.steps if isinstance(plan, e.PlanContent) else [],
        "actions": list(_as_actions(tuple(_actions(session).items()))),
    }
    return SessionRow.unchecked(fields)


@lru_cache(maxsize=256)
def _as_actions(reasons: tuple[tuple[str, str | None], ...]) -> list[Action]:
    """Most sessions allow the same actions, so their rows share these frozen objects."""
    return [Action(name=name, allowed=reason is None, reason=reason) for name, reason in reasons]


def _actions(session: Session) -> dict[str, str | None]:
    reasons = actions(session)
    if not session.deleted:
        return reasons
    refused: dict[str, str | None] = dict.fromkeys(reasons, errors.SessionNotFound.code)
    return refused | {"export_original": reasons["export_original"]}


def _preview(log: Log, session: Session, version: int | None, contents: text.Contents) -> str:
    if not (version and isinstance(contents.get((session.id, version)), e.TextContent)):
        return text.preview(session, version, contents)
    length, said = limits.PREVIEW_CHARS.value, ""
    for chunk in _spoken_chunks(log, session, version):
        said += chunk
        if len(headline(said, length + 2)) > length:
            break
    return headline(said, length)


def _spoken_chunks(log: Log, session: Session, version: int) -> Iterator[str]:
    """Yield the text of the streamed message that has a chunk at `version`, from that chunk on."""
    after, started = version - 1, None
    while events := log.page(session.id, after, _PREVIEW_PAGE_EVENTS, _OUTPUT_TYPES):
        for event in events:
            if event.version > session.version:
                return
            started = started or e.first_version(event)
            if e.first_version(event) != started or e.is_reasoning(event):
                continue
            if not isinstance(content := log.open(event), e.TextContent):
                return
            yield content.text
        after = events[-1].version


def _open_call_ids(log: Log, session: Session) -> list[str]:
    """Return the ids of the open tool calls as the client gave them, instead of their aliases.

    A client needs the original id to send a call's result.

    Only recent messages are searched, so that a row costs the same however long the session is. A
    call that was abandoned long ago is therefore returned as its alias.
    """
    if not (aliases := set(filter(is_alias, session.open_calls))):
        return list(session.open_calls)
    spelled: dict[str, str] = {}
    types = [e.MessageAppended.type, e.MessageCorrected.type]
    newest_first = log.backwards(session.id, session.version, types)
    messages = islice(newest_first, _OPEN_CALL_MESSAGES)
    while aliases - spelled.keys() and (event := next(messages, None)):
        facts = event.facts
        calls = [call.id for call in facts.calls] if isinstance(facts, e.MessageAppended) else []
        if aliases.intersection(calls):
            for content in log.contents([(session.id, event.version)]).values():
                parts = content.parts if isinstance(content, e.MessageContent) else []
                given = (part.call_id for part in parts if isinstance(part, ToolCallPart))
                spelled.update(zip(calls, given, strict=False))
    return [spelled.get(call_id, call_id) for call_id in session.open_calls]


_DETAILS = ("cache_write_1h_tokens", "unreported_responses")
"""Most agents never report these, so `unreported` does not name them."""


def _totals(usage: Usage) -> UsageTotals:
    given = vars(usage)
    reported = {name: amount for name, amount in given.items() if amount is not None}
    unreported = [it for it in given if it not in reported and it not in _DETAILS]
    return UsageTotals.unchecked({**reported, "unreported": unreported})
