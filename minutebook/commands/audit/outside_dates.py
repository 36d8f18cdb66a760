"""Chooses the events whose content a bundle withholds because it is limited to some dates."""

from collections.abc import Mapping
from datetime import datetime

from minutebook.commands.privacy.line_copies import line_of
from minutebook.domain.events import Event
from minutebook.domain.privacy.matters import Period
from minutebook.domain.session import events as e
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.redactions import redacted_versions

_Line = tuple[str, int, int]


def outside(log: Log, lineage: Mapping[str, int], period: Period) -> dict[str, set[int]]:
    """The versions to withhold, by stream. There are none if the history lies within the dates.

    Otherwise only the messages between the dates are shown. Any other event may quote an earlier or
    a later message: a title, a framework's state, a harness's own line, or a piece of a document.
    """
    found: dict[str, set[int]] = {}
    is_partial = False
    for stream_id, last in lineage.items():
        shown: dict[int, _Line | None] = {}
        others, lines_outside = set(), set()
        for event in log.stream(stream_id, up_to=last, sealed=False):
            if not event.has_content:
                continue
            time = _time_of(event)
            if time and not period.includes(time):
                is_partial = True
                lines_outside.add(_line(event))
            if (time and period.includes(time) and _is_plain_message(event)) or (
                e.first_version(event) in shown
            ):
                shown[event.version] = _line(event)
            else:
                others.add(event.version)
        # Of the events that were read from one line, the last has the bytes of the whole line.
        sharing = {version for version, line in shown.items() if line and line in lines_outside}
        others -= {*log.replacements(stream_id, shown.keys() - sharing).values()}
        found[stream_id] = (others | sharing).difference(redacted_versions(log, stream_id))
    return found if is_partial else {}


def _time_of(event: Event) -> datetime | None:
    """A message's time, as a transcript shows it. Another event counts only if it has its own."""
    if isinstance(event.facts, e.MessageFacts):
        return event.occurred_at or event.recorded_at
    return (
        None if isinstance(event.facts, e.OutputContinued | e.OutputClosed) else event.occurred_at
    )


def _is_plain_message(event: Event) -> bool:
    # A compaction's line may list the messages that it replaces, and so may the context after it.
    facts = event.facts
    return isinstance(facts, e.MessageAppended | e.OutputStarted) and facts.visibility != "context"


def _line(event: Event) -> _Line | None:
    line = line_of(event)
    return (line.id, line.generation, line.start) if line and line.id != e.TELEMETRY else None
