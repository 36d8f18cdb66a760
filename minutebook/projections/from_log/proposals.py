"""Builds API rows for proposals and reflection attempts, with their text fetched from the log."""

from minutebook.api import proposals as w
from minutebook.domain import limits
from minutebook.domain.events import Event
from minutebook.domain.history_text import is_told
from minutebook.domain.large_bodies import body_of
from minutebook.domain.memory import events as m
from minutebook.domain.memory.state import STATE_AFTER, Attempt, Memory, Proposal
from minutebook.domain.session import events as e
from minutebook.domain.values import headline
from minutebook.projections.transcript.messages import message_at
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import citations, memories
from minutebook.store.lookups.corrections import as_corrected

_QUOTED_CHUNKS = 200


def row_of(log: Log, proposal: Proposal) -> w.Proposal:
    facts = proposal.staged
    staged, *later = log.stream(proposal.id, up_to=proposal.version)
    cited = log.fetch((it.stream_id, it.version) for it in facts.evidence)
    is_open = proposal.state in ("staged", "conflicted")
    memory = memories.partition(log, proposal.owner, proposal.project) if is_open else None
    return w.Proposal(
        **proposal.model_dump(include={"id", "owner", "state", "version", "created_at"}),
        project=memories.project_name(log, proposal.id, proposal.project),
        operations=[_change(log, operation, memory) for operation in facts.operations],
        evidence=[_cited(log, cited[it.stream_id, it.version]) for it in facts.evidence],
        note=_text(log, staged),
        proposer=facts.proposer,
        attempt_id=facts.attempt_id,
        decisions=[
            w.ProposalDecision(
                state=STATE_AFTER[type(event.facts)],
                version=event.version,
                actor=event.actor,
                reason=_text(log, event),
                decided_at=event.recorded_at,
            )
            for event in later
            if isinstance(event.facts, m.Decided)
        ],
        erased=log.open(staged) is None,
    )


def attempt_row(log: Log, attempt: Attempt) -> w.Attempt:
    source, ended = attempt.source, attempt.ended
    memory = None if source else memories.partition(log, attempt.owner, attempt.project)
    speller = source.stream_id if source else memory.id if memory else attempt.id
    return w.Attempt(
        **attempt.model_dump(
            include={"id", "owner", "version", "session_id", "choices", "proposer"}
            | {"tries", "created_at"}
        ),
        state=attempt.state,
        source_session_id=source.stream_id if source else None,
        source_version=source.version if source else None,
        project=memories.project_name(log, speller, attempt.project),
        proposal_ids=ended.proposals if ended else [],
        refused=ended.refused if ended else 0,
        failure=ended.failure if ended else None,
        error=_error(log, attempt) if ended and ended.failure else "",
    )


def _error(log: Log, attempt: Attempt) -> str:
    """Return the attempt's error text. A run's error is kept in its session, and erased with it."""
    ends = log.page(attempt.id, attempt.ended_version - 1, 1)
    if (run := log.load(attempt.session_id)) and not run.deleted:
        ends += log.page(run.id, 0, 1, [e.RunEnded.type])
    return next(filter(None, (_text(log, event) for event in ends)), "")


def _change(log: Log, operation: m.Operation, memory: Memory | None) -> w.ProposedChange:
    new, seen = memories.text(log, operation.text), memories.text(log, operation.seen)
    named = new if operation.text else seen
    return w.ProposedChange(
        action=operation.action,
        kind=operation.kind,
        key=named.key if named else "",
        value=new.value if new else "",
        description=new.description if new else "",
        seen_value=seen.value if seen else None,
        seen_description=seen.description if seen else "",
        overtaken=memory is not None and memory.text_of(operation.slot) != operation.seen,
        erased=named is None,
    )


def _cited(log: Log, event: Event) -> w.CitedEvent:
    role, said, is_gone = "", "", citations.is_gone(log, event)
    if is_gone:
        pass
    elif isinstance(event.facts, e.MessageFacts):
        message = message_at(log, as_corrected(log, event), event.version + _QUOTED_CHUNKS)
        bodies = [str(body_of(part)) for part in message.parts if is_told(part)]
        role, said = message.role, " ".join(bodies).strip()
        said = said or getattr(log.open(event), "preview", None) or ""
    elif isinstance(event.facts, m.MemoryRevised):
        said = words.value if (words := memories.text(log, event.facts.text)) else ""
    else:
        said = _text(log, event)
    return w.CitedEvent(
        **citations.evidence_of(event).model_dump(),
        type=event.type,
        role=role,
        quote=headline(said, limits.QUOTE_CHARS.value),
        erased=is_gone,
    )


def _text(log: Log, event: Event) -> str:
    return content.text if isinstance(content := log.open(event), e.TextContent) else ""
