"""The rules for messages that came by OTLP, which a better account of them may supersede.

Telemetry arrives in any order, and a harness's transcript file says more than its telemetry. So its
messages are superseded when an earlier one arrives late, and when the session's file is imported.
Usage, tool calls and runs stay counted where they were, and do not count a second time.
"""

from collections.abc import Iterable, Iterator, Sequence

from minutebook.domain import entries as n
from minutebook.domain.events import Change, Claim, Event
from minutebook.domain.large_bodies import body_of
from minutebook.domain.messages import Part, ToolCallPart, ToolResultPart
from minutebook.domain.name_hasher import NameHasher, OwnerNameHasher
from minutebook.domain.session import events as e
from minutebook.domain.session.commands import CreateSession
from minutebook.domain.session.event_batch import EventBatch
from minutebook.domain.session.state import Session
from minutebook.domain.values import headline

RUNTIME = "otlp"
SOURCE_PREFIX = "otlp://"
"""How the name of a source begins if it is telemetry. No file's name can."""
RETOLD = 2
"""The generation of a superseded message that is appended again, and of a run in the past."""
OWN_RESPONSE = "otlp:"
"""How the id of a response begins if only its telemetry knows it by that id."""
TO_PUT_BACK = "superseded-by-file"
"""The claim scope of the events after which the messages that a file lacks must be put back."""

_COMPARED_CHARS = 150


def is_telemetry(entry: n.Entry) -> bool:
    return entry.source is not None and entry.source.name.startswith(SOURCE_PREFIX)


def is_retold(entry: n.Entry) -> bool:
    return entry.source is not None and entry.source.generation == RETOLD and is_telemetry(entry)


def source_id(source: n.Source, naming: NameHasher) -> str:
    is_file = not source.name.startswith(SOURCE_PREFIX)
    return naming.for_owner("source", source.name) if is_file else e.TELEMETRY


def may_supersede(entry: n.Entry) -> bool:
    moves_tip = entry.type in ("message", "compaction", "rewind", "output_chunk")
    return moves_tip and entry.source is not None and not is_telemetry(entry)


def give_way_to_file(
    batch: EventBatch, source: e.SourceRange | None, events: Sequence[Event]
) -> None:
    """If `source` is in a file, supersedes the session's last messages that came by telemetry."""
    if events and source and source.id != e.TELEMETRY and batch.session.telemetry_from:
        supersede(batch, events, by_file=True)


def supersede(batch: EventBatch, events: Iterable[Event], *, by_file: bool = False) -> None:
    """`events` begin with the first message to supersede, and go to the end of the session."""
    shown = _shown(events)
    first, messages = shown[0], [it.facts_as(e.MessageAppended) for it in shown]
    own = [facts for facts in messages if facts.is_own]
    batch.emit(e.Rewound(to=messages[0].parent_id))
    results = sum(len(facts.results) for facts in own)
    change = batch.emit(
        e.MessagesSuperseded(first=first.version, messages=len(own), results=results)
    )
    if by_file:
        change.claims = (Claim(TO_PUT_BACK, f"{batch.session.id}/{batch.session.version}"),)


def described_by_file(
    session: Session, command: CreateSession, naming: OwnerNameHasher
) -> list[Change]:
    """Takes an import's description of a session that telemetry began, which knows no folder."""
    is_first_import = command.runtime == "import" and not (session.sources or session.deleted)
    if not (session.origin.runtime == RUNTIME and is_first_import) or session.key_destroyed:
        return []
    project = naming.name(command.project)
    labels = command.labels if command.labels and session.labels_version == 1 else None
    facts = e.SessionUpdated(
        project=None if project == session.origin.project else project,
        labels=naming.labels(labels) if labels else None,
        meta=bool(command.meta) and session.meta_version == 1,
    )
    meta, names = command.meta if facts.meta else None, naming.spelled(command.project)
    content = e.Details(labels=labels, meta=meta, names=names)
    return [] if facts == e.SessionUpdated() else [Change(facts, content, run_id=session.run_id)]


def named(conversation_id: str, session: Session) -> list[Change]:
    """Lets a session that began without its conversation's id be found by that id."""
    content = e.Details(harness_session_id=conversation_id)
    return [Change(e.SessionUpdated(), content, run_id=session.run_id)]


def version_in(claim: Claim) -> int:
    return int(claim.digest.rpartition("/")[2])


def end_late_run(batch: EventBatch, entry: n.RunEnd, start: e.RunStarted) -> None:
    ended = e.RunEnded(
        run_id=start.run_id,
        outcome=entry.outcome,
        stop_reason=entry.stop_reason,
        inherited=start.inherited,
        late=True,
    )
    change = batch.emit(ended, e.TextContent(text=entry.error) if entry.error else None)
    change.occurred_at, change.run_id = entry.occurred_at, start.run_id


def texts_of(role: str, parts: Sequence[Part], naming: NameHasher) -> set[str]:
    """Digests by which a message is recognised in another account of it."""
    bodies = (it.blob.sha256 if it.blob else body_of(it) for it in parts)
    starts = (headline(body, _COMPARED_CHARS) for body in bodies if isinstance(body, str))
    return {naming.for_stream("told", f"{role} {start}") for start in starts if start}


def traces_of(role: str, parts: Sequence[Part], naming: NameHasher) -> set[str]:
    """Like `texts_of`, with the ids of calls, whose text a file may word differently."""
    tools = (it for it in parts if isinstance(it, ToolCallPart | ToolResultPart) and it.call_id)
    ids = {naming.for_stream("told", f"{part.type} {part.call_id}") for part in tools}
    return texts_of(role, parts, naming) | ids


def superseded_versions(events: Iterable[Event]) -> Iterator[int]:
    """The versions that these `MessagesSuperseded` events cover. Not all of them are messages."""
    for event in events:
        yield from range(event.facts_as(e.MessagesSuperseded).first, event.version)


def _shown(events: Iterable[Event]) -> list[Event]:
    shown: list[Event] = []
    for event in events:
        if isinstance(event.facts, e.MessageAppended):
            shown.append(event)
        elif isinstance(event.facts, e.MessagesSuperseded):
            while shown and shown[-1].version >= event.facts.first:
                shown.pop()
    return shown
