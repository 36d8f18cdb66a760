"""Compares a log with what its bucket holds."""

from collections.abc import Collection, Iterator, Mapping

from minutebook.domain import errors
from minutebook.domain.store_events import LogRecovered, LogRestored
from minutebook.domain.values import to_micros
from minutebook.store.database import Database, lookup
from minutebook.store.locked_storage.contents import LEDGER_ENTRY, Contents, Listed
from minutebook.store.recovery import lost_events
from minutebook.store.recovery.seen_events import SeenEvent
from minutebook.wire.notes import PublicKey

_TIMES = "SELECT recorded_at, position FROM {keys} CROSS JOIN events WHERE position = column1"


class Comparison:
    """Sorts the bucket's checkpoints into those that the log must match, and those it has given up.

    The bucket keeps the checkpoints of a lost history for good. The log has given one up only if it
    records a restore or a recovery that lost it, so nobody can hide a loss.
    """

    def __init__(
        self, contents: Contents, database: Database, keys: Collection[PublicKey] = ()
    ) -> None:
        """Signatures by `keys` count, besides those by the bucket's own key."""
        self.contents = contents
        self._keys = keys
        self._database = database
        self._epochs = {it: n for n, it in database.rows("SELECT number, epoch FROM epochs")}
        kinds = (LogRestored.type, LogRecovered.type)
        self.restarts = [it for it in lost_events.epoch_starts(database) if it.type in kinds]
        self.binding = [it for it in contents.notes if not self._given_up_at(it)]
        """The checkpoints that the log must match, largest first."""

    def within(self, size: int) -> list[Listed]:
        """The binding checkpoints that a backup which ends at position `size` must match."""
        own = (it for it in self.binding if it.checkpoint.origin[-32:] in self._epochs)
        return [it for it in own if it.checkpoint.size <= size]

    def check(self, wanted: list[Listed], roots: Mapping[int, bytes]) -> int:
        """Raises if a signed checkpoint differs from `roots`, which were recomputed from the log.

        Returns the number of differing objects that were passed over because they are not signed.
        """
        matched, unsigned = 0, 0
        for listed in reversed(wanted):
            _, size, root = listed.checkpoint
            if roots.get(size) == root:
                matched = size
            elif self._is_evidence(listed):
                what = "other events" if size in roots else "events that the log has lost"
                problem = f"a checkpoint in {self.contents.bucket.url} covers {what}"
                raise errors.VerificationFailed.at(min(matched + 1, size), problem, size)
            else:
                unsigned += 1
        return unsigned

    def given_up(self, roots: Mapping[int, bytes], signed: int) -> range:
        """The positions whose original events the bucket can no longer vouch for.

        Raises if the log lacks a ledger entry, and records no later restore or recovery. The table
        `lost_events` is no excuse, since the tree does not cover it.
        """
        entries = lost_events.not_in_log(self._database, self._doubtful_entries(signed, 0))
        lost = [(it.position, it.recorded_micros, self._next(it.recorded_micros)) for it in entries]
        if positions := [position for position, _, restart in lost if not restart]:
            problem = f"the ledger in {self.contents.bucket.url} has events that the log has lost"
            raise errors.VerificationFailed.at(min(positions), problem, max(positions))
        by_size = [it for it in self.contents.notes if self._given_up_at(it)]
        for in_order in (by_size, sorted(by_size, key=_written)):
            if first := next(filter(self._is_evidence, in_order), None):
                lost.append((first.checkpoint.size, _written(first), self._given_up_at(first)))
        if not lost:
            return range(0)
        sizes, times, restarts = zip(*lost, strict=True)
        end, began = min(*sizes, *restarts), min(times)
        earlier = (it.checkpoint for it in self.binding if _written(it) <= began)
        proven = (size for _, size, root in earlier if size < end and roots.get(size) == root)
        return range(next(proven, 0) + 1, max(sizes) + 1)

    def losses(self) -> list[SeenEvent]:
        """What the ledger and the newest checkpoint show to be lost, unless the log records it."""
        newest = self.newest()
        restored = lost_events.last_restore_micros(self._database)
        doubtful = self._doubtful_entries(newest[0].checkpoint.size if newest else 0, restored)
        lost = lost_events.missing(self._database, doubtful)
        if newest:
            (checkpoint, stored), note = newest
            written = to_micros(stored.written_at)
            signed = SeenEvent.of_body("signed", checkpoint.size, written, note.encode())
            lost += lost_events.of_checkpoints(self._database, [(checkpoint, signed)])
        return lost

    def newest(self) -> tuple[Listed, str] | None:
        """The largest binding checkpoint that is really signed, with its note."""
        found = ((it, self.contents.note(it, self._keys)) for it in self.binding)
        return next(((it, note) for it, note in found if note), None)

    def _doubtful_entries(self, signed: int, after_micros: int) -> Iterator[SeenEvent]:
        """A checkpoint vouches for the events up to `signed`, so only their names are compared."""
        found = ((LEDGER_ENTRY.fullmatch(it.name), it) for it in self.contents.ledger)
        named = {(int(name[1]), int(name[2])): it for name, it in found if name}
        recent = {place for place in named if place[0] > after_micros and place[1] < 2**62}
        with self._database.connection() as tx:
            held = set(lookup(tx, _TIMES, {it[1:] for it in recent if it[1] <= signed}))
        return self.contents.entries((named[place] for place in sorted(recent - held)), self._keys)

    def _is_evidence(self, listed: Listed) -> bool:
        return not self.contents.is_stray(listed, self._keys)

    def _given_up_at(self, listed: Listed) -> int:
        """The position of the event that records the loss of this checkpoint, or 0."""
        if number := self._epochs.get(listed.checkpoint.origin[-32:]):
            later = next((it.position for it in self.restarts if it.epoch_number > number), 0)
            return later if later <= listed.checkpoint.size else 0
        # The whole epoch is gone. Only a restore that came after the checkpoint explains that.
        return self._next(_written(listed))

    def _next(self, micros: int) -> int:
        """The position of the first restore or recovery from that time on, or 0."""
        return next((it.position for it in self.restarts if it.recorded_micros >= micros), 0)


def _written(listed: Listed) -> int:
    return to_micros(listed.stored.written_at)
