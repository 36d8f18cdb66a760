"""Finds the events that the log has lost, and keeps the evidence in the table `lost_events`.

Processes report losses to each other through that table, since one may have seen the events and
another may have the checkpoint folder. No process serves until a recovery has settled every row.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from typing import NamedTuple

from minutebook.domain import errors
from minutebook.domain.store_events import LogRestored
from minutebook.store.database import Database, insert, lookup
from minutebook.store.log.rows import LogRows
from minutebook.store.proofs.checkpoints import Folder
from minutebook.store.proofs.tree import Tree
from minutebook.store.recovery.ledger import Ledger, event_of
from minutebook.store.recovery.seen_events import SeenEvent
from minutebook.wire import merkle
from minutebook.wire.notes import Checkpoint, PublicKey

_PAGE_ROWS = 1024
_AT_POSITIONS = """
    SELECT position, leaf_hash, envelope FROM {keys} CROSS JOIN events WHERE position = column1
"""
_KNOWN = """
    SELECT kind, digest FROM {keys} CROSS JOIN lost_events WHERE kind = column1 AND digest = column2
"""
_LEAVES = "SELECT leaf_hash FROM events WHERE position > ? AND position <= ? ORDER BY position"


@dataclass(frozen=True)
class Loss:
    """The evidence of a loss: events that were seen earlier and are no longer in the log."""

    seen_events: Sequence[SeenEvent]

    @property
    def entries(self) -> list[SeenEvent]:
        return [it for it in self.seen_events if it.kind == "ledger"]

    @property
    def notes(self) -> list[str]:
        """The checkpoints that cover lost events, largest last."""
        signed = sorted((it.position, it.body) for it in self.seen_events if it.kind == "signed")
        return [body.decode() for _, body in signed if body]

    @property
    def needs_operator(self) -> bool:
        return bool(self.entries or self.notes)

    @property
    def last_micros(self) -> int:
        return max(it.recorded_micros for it in self.seen_events)

    def positions(self, log_rows: LogRows) -> range:
        """The positions that were certainly lost. New events may have reused them since."""
        shared = log_rows.last_before(self.last_micros + 1, log_rows.head().position)
        known = [it.position for it in self.seen_events]
        return range(min(shared + 1, *known), max(known) + 1)

    def describe(self, log_rows: LogRows) -> str:
        lost = self.positions(log_rows)
        types = Counter(event_of(entry).type for entry in self.entries)
        withdrawn = ", ".join(f"{count:,} {type_}" for type_, count in sorted(types.items()))
        return (
            f"The log has lost at least {named(lost[0], lost[-1])}. "
            f"Checkpoints that cover lost events: {len(self.notes):,}. "
            f"Lost events that the ledger has: {withdrawn or 'none'}."
        )


def named(first: int, last: int) -> str:
    return f"position {first:,}" if first == last else f"positions {first:,} to {last:,}"


def missing(database: Database, seen_events: Iterable[SeenEvent]) -> list[SeenEvent]:
    """Return the seen events that the log lacks and `lost_events` does not list yet.

    It does not handle checkpoints; `of_checkpoints` does.
    """
    return _not_yet_recorded(database, not_in_log(database, seen_events))


def not_in_log(database: Database, seen_events: Iterable[SeenEvent]) -> list[SeenEvent]:
    lacked: list[SeenEvent] = []
    remaining = iter(seen_events)
    while page := list(islice(remaining, _PAGE_ROWS)):
        with database.connection() as tx:
            rows = list(lookup(tx, _AT_POSITIONS, {(it.position,) for it in page}))
        held = {(at, digest) for at, leaf, body in rows for digest in (leaf, sha256(body).digest())}
        lacked += [it for it in page if it.position and (it.position, it.digest) not in held]
    return lacked


def shown_by(folder: Folder, database: Database, *, thorough: bool) -> list[SeenEvent]:
    """Return the losses that the checkpoint folder reveals.

    The ledger records how far it has read before any checkpoint is published. So if the log has
    the event that the ledger reached, it has every event that the folder refers to. In that case
    the folder's other files are read only if `thorough` is set.
    """
    ledger = Ledger(folder)
    lost = missing(database, filter(None, [ledger.reached().seen_event]))
    if not (lost or thorough):
        return []
    restored = last_restore_micros(database)
    lost += missing(database, ledger.entries(after_micros=restored))
    return lost + of_checkpoints(database, _trusted_checkpoints(folder))


def record(database: Database, lost: Sequence[SeenEvent]) -> None:
    """Record a loss under the write lock, so nothing else commits until it is settled."""
    if lost:
        with database.write() as tx:
            insert(tx, "lost_events", [(*it, 0) for it in lost], then="ON CONFLICT DO NOTHING")


def unsettled(database: Database) -> list[SeenEvent]:
    sql = "SELECT kind, digest, position, recorded_at, body FROM lost_events WHERE settled = 0"
    return [SeenEvent(*row) for row in database.rows(sql)]


def settle(database: Database, loss: Loss) -> None:
    """Mark a loss as settled. The rows stay, so a late report of the same events is ignored."""
    with database.write() as tx:
        sql = "UPDATE lost_events SET settled = 1 WHERE kind = ? AND digest = ?"
        tx.executemany(sql, [it[:2] for it in loss.seen_events])


def _not_yet_recorded(database: Database, lost: list[SeenEvent]) -> list[SeenEvent]:
    if not lost:
        return []
    with database.connection() as tx:
        known = set(lookup(tx, _KNOWN, {it[:2] for it in lost}))
    return [it for it in lost if it[:2] not in known]


class EpochStart(NamedTuple):
    """The first event of an epoch."""

    epoch_number: int
    type: str
    recorded_micros: int
    position: int


def epoch_starts(database: Database) -> list[EpochStart]:
    """The start of each epoch after the first, oldest first."""
    head, found = _head(database), []

    def event_at(position: int) -> EpochStart:
        sql = "SELECT epoch_number, type, recorded_at, position FROM events WHERE position >= ?"
        return EpochStart(*database.rows(f"{sql} ORDER BY position LIMIT 1", [position])[0])

    for (number,) in database.rows("SELECT number FROM epochs WHERE number > 1 ORDER BY 1"):
        first = 1 + bisect_left(range(1, head + 1), number, key=lambda at: event_at(at)[0])
        if first <= head:
            found.append(event_at(first))
    return found


def last_restore_micros(database: Database) -> int:
    """The time of the last restore, or 0. That restore applied every earlier ledger entry."""
    restores = (it for it in epoch_starts(database) if it.type == LogRestored.type)
    return max((it.recorded_micros for it in restores), default=0)


def of_checkpoints(
    database: Database, newest_first: Iterable[tuple[Checkpoint, SeenEvent]]
) -> list[SeenEvent]:
    """Return the checkpoints that the log does not match and `lost_events` does not list yet."""
    lost, doubtful = [], []
    for checkpoint, seen_event in newest_first:
        if checkpoint.size > _head(database):
            lost.append(seen_event)
        elif _stored_root(database, checkpoint.size) == checkpoint.root:
            break  # This one matches, so the older ones do too.
        else:
            doubtful.append((checkpoint, seen_event))
    # The stored nodes are only a cache, so recompute the doubtful roots from the leaves.
    tree = merkle.Frontier()
    for checkpoint, seen_event in reversed(doubtful):
        for after in range(tree.size, checkpoint.size, _PAGE_ROWS):
            rows = database.rows(_LEAVES, [after, min(after + _PAGE_ROWS, checkpoint.size)])
            tree.extend([leaf for (leaf,) in rows])
        if tree.root != checkpoint.root:
            lost.append(seen_event)
    return _not_yet_recorded(database, lost)


def _trusted_checkpoints(folder: Folder) -> Iterator[tuple[Checkpoint, SeenEvent]]:
    """Yield valid checkpoints, newest first. The signer and `audit verify` report bad files."""
    keys = [PublicKey.parse(text)] if (text := folder.public_key()) else []
    for file, note in folder.notes():
        with suppress(errors.CheckpointUntrusted, FileNotFoundError):
            checkpoint, micros = Checkpoint.verified(note, keys), file.stat().st_mtime_ns // 1000
            yield checkpoint, SeenEvent.of_body("signed", checkpoint.size, micros, note.encode())


def _stored_root(database: Database, size: int) -> bytes | None:
    with suppress(errors.StoreCorrupt):
        return Tree(database).frontier(size).root
    return None


def _head(database: Database) -> int:
    return int(database.rows("SELECT coalesce(max(position), 0) FROM events")[0][0])
