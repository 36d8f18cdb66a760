"""Compares a log with what its bucket holds."""

from collections.abc import Collection, Mapping
from contextlib import suppress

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

    def __init__(self, contents: Contents, database: Database) -> None:
        self.contents = contents
        self._database = database
        self._epochs = {it: n for n, it in database.rows("SELECT number, epoch FROM epochs")}
        kinds = (LogRestored.type, LogRecovered.type)
        self._restarts = [it for it in lost_events.epoch_starts(database) if it.type in kinds]
        self.binding = [it for it in contents.notes if not self._given_up_at(it)]
        """The checkpoints that the log must match, largest first."""

    def within(self, size: int) -> list[Listed]:
        """The binding checkpoints that a backup which ends at position `size` must match."""
        own = (it for it in self.binding if it.checkpoint.origin[-32:] in self._epochs)
        return [it for it in own if it.checkpoint.size <= size]

    def check(
        self, wanted: list[Listed], roots: Mapping[int, bytes], keys: Collection[PublicKey] = ()
    ) -> int:
        """Raises if a signed checkpoint differs from `roots`, which were recomputed from the log.

        Returns the number of differing objects that were passed over because they are not signed.
        """
        matched, unsigned = 0, 0
        for listed in reversed(wanted):
            _, size, root = listed.checkpoint
            if roots.get(size) == root:
                matched = size
            elif self.contents.note(listed, keys):
                what = "other events" if size in roots else "events that the log has lost"
                problem = f"a checkpoint in {self.contents.bucket.url} covers {what}"
                raise errors.VerificationFailed.at(min(matched + 1, size), problem, size)
            else:
                unsigned += 1
        return unsigned

    def given_up(self) -> range:
        """The positions whose original events the bucket can no longer vouch for."""
        lost = [it for it in self.contents.notes if self._given_up_at(it)]
        if not (largest := next(filter(self.contents.note, lost), None)):
            return range(0)
        lost.sort(key=lambda it: it.stored.written_at)
        first = next(filter(self.contents.note, lost))
        earlier = (it for it in self.binding if it.stored.written_at <= first.stored.written_at)
        end = min(first.checkpoint.size, self._given_up_at(first))
        proven = next((it.checkpoint.size for it in earlier if it.checkpoint.size < end), 0)
        return range(proven + 1, largest.checkpoint.size + 1)

    def losses(self) -> list[SeenEvent]:
        """What the ledger and the newest checkpoint show to be lost, unless the log records it."""
        newest = self.newest()
        lost = self.lost_entries(newest[0].checkpoint.size if newest else 0)
        if newest:
            (checkpoint, stored), note = newest
            written = to_micros(stored.written_at)
            signed = SeenEvent.of_body("signed", checkpoint.size, written, note.encode())
            lost += lost_events.of_checkpoints(self._database, [(checkpoint, signed)])
        return lost

    def lost_entries(self, signed: int) -> list[SeenEvent]:
        """A checkpoint vouches for the events up to `signed`, so only their names are compared."""
        found = ((LEDGER_ENTRY.fullmatch(it.name), it) for it in self.contents.ledger)
        named = {(int(name[1]), int(name[2])): it for name, it in found if name}
        restored = lost_events.last_restore_micros(self._database)
        recent = {place for place in named if place[0] > restored and place[1] < 2**62}
        with self._database.connection() as tx:
            held = set(lookup(tx, _TIMES, {it[1:] for it in recent if it[1] <= signed}))
        entries = self.contents.entries(named[place] for place in sorted(recent - held))
        return lost_events.missing(self._database, entries)

    def newest(self, keys: Collection[PublicKey] = ()) -> tuple[Listed, str] | None:
        """The largest binding checkpoint that is really signed, with its note."""
        found = ((it, self.contents.note(it, keys)) for it in self.binding)
        return next(((it, note) for it, note in found if note), None)

    def _given_up_at(self, listed: Listed) -> int:
        """The position of the event that records the loss of this checkpoint, or 0."""
        with suppress(StopIteration):
            if number := self._epochs.get(listed.checkpoint.origin[-32:]):
                later = next(it for it in self._restarts if it.epoch_number > number)
                return later.position if later.position <= listed.checkpoint.size else 0
            # The whole epoch is gone. Only a restore that came after the checkpoint explains that.
            written = to_micros(listed.stored.written_at)
            return next(it.position for it in self._restarts if it.recorded_micros >= written)
        return 0
