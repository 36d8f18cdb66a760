"""The timestamps' part in verifying a log: when its events existed, and which times are wrong."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from pathlib import Path

from minutebook.domain.errors import CheckpointUntrusted
from minutebook.domain.values import from_micros
from minutebook.store.database import Database
from minutebook.store.locked_storage.contents import Contents
from minutebook.store.log.rows import LogRows
from minutebook.store.proofs import timestamps
from minutebook.store.proofs.reports import Report
from minutebook.wire.notes import Checkpoint
from minutebook.wire.timestamps import NO_TIMESTAMP, Stamp, contradictions, existence, facts
from minutebook.wire.trust import Trust


class TimeCheck:
    """A timestamp needs no signature of the log's: it is enough that it is for the log's root."""

    def __init__(
        self,
        database: Database,
        trust: Trust,
        files: Iterable[tuple[Path, Checkpoint]],
        bucket: Contents | None,
    ) -> None:
        self._rows = LogRows(database)
        found = (
            (it, trust.stamp(it, response)) for it, response in _known(database, files, bucket)
        )
        self._stamps = {(it.root, stamp) for it, stamp in found if stamp and it.size}
        self.sizes = {stamp.size for _, stamp in self._stamps}

    def conclude(self, roots: Mapping[int, bytes]) -> Report:
        """`roots` has the recomputed root for each of `sizes` that the log reaches."""
        if not (stamps := [it for root, it in self._stamps if roots.get(it.size) == root]):
            raise CheckpointUntrusted(problem=NO_TIMESTAMP)
        return report_on(self._rows, stamps)


def report_on(rows: LogRows, stamps: Collection[Stamp]) -> Report:
    """`stamps` must match the log, and the log's recorded times must never go back."""
    covered, waits = 0, {}
    wrong: list[range] = []
    for stamp in _earliest(stamps):
        waits[covered + 1] = stamp.time - from_micros(rows.recorded_at(covered + 1))
        if rows.recorded_at(stamp.size) > stamp.latest_recorded_micros:
            first = max(rows.last_before(stamp.latest_recorded_micros + 1, stamp.size), covered) + 1
            if wrong and wrong[-1].stop == first:
                first = wrong.pop().start
            wrong.append(range(first, stamp.size + 1))
        covered = stamp.size
    # Nobody can backdate an event, or rewrite it later, without making this wait longer.
    position = max(waits, key=waits.__getitem__)
    seconds = max(math.ceil(waits[position].total_seconds()), 0)
    sentences = [
        existence(f"The events up to position {covered:,}", stamp.time),
        f"The longest wait from a recorded time to a timestamp was {timedelta(seconds=seconds)}, "
        f"at position {position:,}. None of those events was backdated by more.",
    ]
    of_log = {"timestamped": covered, "longest_wait_seconds": seconds}
    return Report(sentences, contradictions(wrong), {**of_log, **facts(stamp.time, wrong)})


def _earliest(stamps: Collection[Stamp]) -> list[Stamp]:
    """Each stamp that is the earliest for some event, smallest first."""
    found: list[Stamp] = []
    for stamp in sorted(stamps, key=lambda it: (it.time, -it.size)):
        if stamp.size > (found[-1].size if found else 0):
            found.append(stamp)
    return found


def _known(
    database: Database, files: Iterable[tuple[Path, Checkpoint]], bucket: Contents | None
) -> Iterator[tuple[Checkpoint, bytes]]:
    for file, checkpoint in files:
        if response := timestamps.beside(file):
            yield checkpoint, response
    with database.peek() as tx:
        has_table = database.has_table(tx, "timestamps")  # Verifying a log never migrates it.
    if has_table:
        yield from timestamps.after(database, 0)
    if bucket:
        yield from bucket.hourly_timestamps()
