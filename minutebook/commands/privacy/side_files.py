"""Finds the side files that hold the whole of a message's tool results."""

from collections.abc import Iterable, Iterator, Set

from minutebook.domain.events import Event
from minutebook.domain.messages import ToolResultPart
from minutebook.domain.session import events as e
from minutebook.domain.session import side_files
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.redactions import events_at


def stems_in(log: Log, events: Iterable[Event]) -> set[str]:
    """The stems of the side files that these events store, or that their results may have."""
    stems: set[str] = set()
    for event in events:
        facts = event.facts
        if isinstance(facts, e.MessageAppended) and facts.results:
            if isinstance(content := log.open(event), e.MessageContent):
                results = (it for it in content.parts if isinstance(it, ToolResultPart))
                stems.update(map(side_files.stem_for, results))
            else:
                stems.update(it.id for it in facts.results)
        elif is_side_file(event) and isinstance(content := log.open(event), e.SourceContent):
            stems.add(side_files.stem_of(content.name))
    return stems


def with_stems(log: Log, session: Session, stems: Set[str]) -> Iterator[Event]:
    """Yields every stored version of the session's side files that have one of the stems."""
    for event in events_at(log, session.id, versions_in(log, session) if stems else ()):
        if not stems.isdisjoint(stems_in(log, [event])):
            yield event._replace(sealed=None)


def versions_in(log: Log, session: Session) -> list[int]:
    marks = log.of_type([session.id], e.SourceAdvanced.type) if session.sources else []
    return [it.version for it in marks if is_side_file(it) and it.version <= session.version]


def bars_for(log: Log, session: Session, gone: Iterable[Event]) -> set[str]:
    """The digests that keep the events' side files out of imports, even if they are yet to come."""
    events = (it for it in gone if is_side_file(it) or _is_imported_result(it))
    versions = [it.version for it in events]
    return digests_of(log, session, stems_in(log, events_at(log, session.id, versions)))


def digests_of(log: Log, holder: Session, stems: Iterable[str]) -> set[str]:
    return {side_files.digest_of(stem, log.name_hasher(holder)) for stem in stems}


def _is_imported_result(event: Event) -> bool:
    facts = event.facts
    return isinstance(facts, e.MessageAppended) and bool(facts.source and facts.results)


def is_side_file(event: Event) -> bool:
    return isinstance(event.facts, e.SourceAdvanced) and event.facts.side_file
