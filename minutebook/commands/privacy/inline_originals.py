"""Finds the bytes of an inline subagent's erased messages, which are stored in its parent."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from minutebook.commands.privacy.line_copies import line_of, on_copies_of
from minutebook.commands.privacy.redaction import RedactionPlan, plan_of
from minutebook.domain.events import Event
from minutebook.domain.messages import Original
from minutebook.domain.session import events as e
from minutebook.domain.session import pieces
from minutebook.domain.session.inline_subagents import echo_of
from minutebook.domain.session.redaction_bars import echoes_of
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.redactions import events_at, redacted_versions

_EVENTS_A_COMMIT = 2000
_LINE_END_BYTES = 2


class Share(NamedTuple):
    """Some of a subagent's erased events, and the ancestor that has their file."""

    holder_id: str
    erased: Sequence[Event]


def shares(log: Log, subagent: Session) -> list[Share]:
    """Divides the subagent's erased or redacted events, so that each share fits one commit."""
    if subagent.key_destroyed:
        erased = log.stream(subagent.id, sealed=False)
    else:
        erased = events_at(log, subagent.id, redacted_versions(log, subagent.id))
    by_source: dict[str, list[Event]] = {}
    for event in erased:
        # A subagent's own file may have the same name, and so the same id, as an ancestor's.
        if (line := line_of(event)) and line.id not in subagent.sources:
            by_source.setdefault(line.id, []).append(event._replace(sealed=None))
    by_holder: dict[str, list[Event]] = {}
    for source_id, events in by_source.items():
        alive = (it for it in ancestors(log, subagent) if not it.key_destroyed)
        if holder := next((it for it in alive if source_id in it.sources), None):
            by_holder.setdefault(holder.id, []).extend(events)
    return [
        Share(holder_id, events[start : start + _EVENTS_A_COMMIT])
        for holder_id, events in by_holder.items()
        for start in range(0, len(events), _EVENTS_A_COMMIT)
    ]


def plan_for_holder(log: Log, holder: Session, erased: Sequence[Event]) -> RedactionPlan:
    """Plans the redaction of the holder's events that have those events' lines or records."""
    lines = (it for it in map(line_of, erased) if it and it.generation != pieces.GENERATION)
    places = {(line.id, line.generation, line.start) for line in lines}
    messages = [it.facts for it in erased if isinstance(it.facts, e.MessageFacts)]
    echoes = set(echoes_of((echo_of(it.message_id) for it in messages), log.name_hasher(holder)))
    tags = {tag for it in messages if isinstance(it, e.MessageAppended) for tag in it.repeats}
    sources = (it.source for it in messages if it.source)
    own_tags = {pieces.tag_of(it.start) for it in sources if it.generation == pieces.GENERATION}
    tags |= own_tags
    found: dict[int, e.SourceRange] = {}
    unmarked: dict[int, e.SourceRange] = {}
    for event in log.stream(holder.id, up_to=holder.version, sealed=False):
        if not (line := line_of(event)):
            continue
        facts = event.facts
        if (
            (line.id, line.generation, line.start) in places
            or (isinstance(facts, e.HarnessEventRecorded) and not echoes.isdisjoint(facts.echoes))
            or (isinstance(facts, e.StateRecorded) and tags and _may_repeat(facts, tags))
        ):
            found[event.version] = line
        elif isinstance(facts, e.HarnessEventRecorded) and not (facts.echoes or line.record):
            unmarked[event.version] = line
    found |= _same_bytes(log, holder, found, unmarked)
    found |= on_copies_of(log, holder, [line for line in found.values() if line.record])
    events = [it._replace(sealed=None) for it in events_at(log, holder.id, found) if it.has_content]
    return plan_of(log, holder, events, found.values(), echoes | own_tags)


def _may_repeat(piece: e.StateRecorded, tags: set[str]) -> bool:
    return piece.summary or not tags.isdisjoint(piece.tags)


def _same_bytes(
    log: Log, holder: Session, found: dict[int, e.SourceRange], unmarked: dict[int, e.SourceRange]
) -> dict[int, e.SourceRange]:
    """The copies of the found lines that say nothing of what they hold.

    They are a line that a file has twice, and every line that an earlier release stored again.
    """
    ends = range(-_LINE_END_BYTES, _LINE_END_BYTES + 1)
    sizes = {line.end - line.start + end for line in found.values() for end in ends}
    alike = [version for version, line in unmarked.items() if line.end - line.start in sizes]
    gone = {data for _, data in _originals(log, holder, [*found])} if alike else set()
    return {at: unmarked[at] for at, data in _originals(log, holder, alike) if data in gone}


def _originals(log: Log, holder: Session, versions: list[int]) -> Iterator[tuple[int, int]]:
    """Yields each version that has original bytes, with their hash, whatever the line's ending."""
    for event in events_at(log, holder.id, versions):
        content = log.open(event, original=True)
        if content and content.original:
            yield event.version, _hash(content.original)


def _hash(original: Original) -> int:
    return hash((original.data.strip(), *(it.blob.sha256 for it in original.splices)))


def ancestors(log: Log, session: Session) -> Iterator[Session]:
    seen = {session.id}
    while (parent := log.spawner(session)) and parent.id not in seen:
        seen.add(parent.id)
        session = log.load(parent.id) or parent
        yield session
