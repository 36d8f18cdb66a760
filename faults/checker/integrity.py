"""Each log against its hashes and checkpoints, and against the log that it was restored from."""

from collections import Counter
from collections.abc import Iterator

from faults.checker import hashing
from faults.checker.history import History, Log, Restore


def verifies(history: History) -> Iterator[str]:
    for log in history.logs:
        yield from _rows(log)
        yield from _checkpoints(log)


def restore(history: History) -> Iterator[str]:
    """A restore keeps all up to the position that it reports, and undoes no signed erasure."""
    for report, old, new in zip(history.restores, history.logs, history.logs[1:], strict=False):
        kept, tail = new.events[: report.position], new.events[report.position :]
        if [e.leaf_hash for e in kept] != [e.leaf_hash for e in old.events[: report.position]]:
            yield f"the log up to position {report.position} has changed"
        if {event.epoch for event in tail} != {report.epoch} or report.epoch == kept[-1].epoch:
            yield f"the log does not go on in a new epoch after position {report.position}"
        yield from _reported(report, old, new)
        for event in old.events[: report.last_signed]:
            if event.type == "session.key_destroyed" and event.stream_id in new.live_keys:
                yield f"the erased session {event.stream_id} has its key again"


def _rows(log: Log) -> Iterator[str]:
    erased = {event.stream_id for event in log.events if event.type == "session.key_destroyed"}
    versions: Counter[str] = Counter()
    position = recorded_at = 0
    for event in log.events:
        at = f"position {event.position}"
        if event.position != position + 1:
            yield f"{at} comes after {position}"
        if event.recorded_at < recorded_at:
            yield f"{at} goes back in time"
        if event.version != versions[event.stream_id] + 1:
            yield f"{at} has version {event.version}, after {versions[event.stream_id]}"
        place = (event.epoch, event.position, event.recorded_at)
        if event.leaf_hash != hashing.leaf_hash(*place, event.envelope, event.content_digest):
            yield f"{at} does not match its leaf hash"
        if event.sealed_digest != (None if event.stream_id in erased else event.content_digest):
            yield f"{at} has content that is altered, missing, or left over from an erasure"
        position, recorded_at = event.position, event.recorded_at
        versions[event.stream_id] = event.version
    for session_id in erased & log.live_keys:
        yield f"the erased session {session_id} still has its key"


def _checkpoints(log: Log) -> Iterator[str]:
    leaves = [bytes.fromhex(event.leaf_hash) for event in log.events]
    for note in log.checkpoints:
        size, root = hashing.size_and_root(note)
        if not hashing.is_signed(note, log.public_key):
            yield f"the checkpoint of size {size} has no valid signature"
        if size > len(leaves) or hashing.root(leaves[:size]) != root:
            yield f"the checkpoint of size {size} is not of this log"


def _reported(report: Restore, old: Log, new: Log) -> Iterator[str]:
    signed = max((hashing.size_and_root(note)[0] for note in old.checkpoints), default=0)
    lost = max(signed - report.position, 0)
    if (report.last_signed, report.lost_events) != (signed, lost):
        yield f"it reported {report.lost_events} lost events of {report.last_signed}, not {lost}"
    noted = [(e.type, e.facts.get("lost_events", 0)) for e in new.events[report.position :][:1]]
    if noted != [("log.restored", lost)]:
        yield f"the log does not go on with a note that {lost} events are lost"
