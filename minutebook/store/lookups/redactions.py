"""Which versions of a session have had their content redacted."""

from collections.abc import Iterable, Iterator

from minutebook.domain.events import Event
from minutebook.domain.session.events import ContentRedacted
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import event_indexes

_FETCHED_EVENTS = 64


def events_at(log: Log, session_id: str, versions: Iterable[int]) -> Iterator[Event]:
    """Yield the events at these versions, in order, with only a few in memory at once."""
    ordered = sorted(versions)
    for start in range(0, len(ordered), _FETCHED_EVENTS):
        some = ordered[start : start + _FETCHED_EVENTS]
        yield from log.fetch((session_id, version) for version in some).values()


def redacted_versions(log: Log, session_id: str, *, replaced: bool = False) -> dict[int, int]:
    """Maps each redacted version to the position of the event that redacted it.

    With `replaced`, it gives instead the versions that a purge has masked, which can still be read.
    """
    versions = event_indexes.linking(log, session_id, type_=ContentRedacted.type)
    found = ((it, it.facts_as(ContentRedacted)) for it in events_at(log, session_id, versions))
    return {
        v: it.position for it, facts in found if facts.replaced == replaced for v in facts.versions
    }
