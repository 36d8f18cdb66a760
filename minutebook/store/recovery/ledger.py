"""The ledger: a copy of every withdrawal, kept outside the log so that no restore can undo one.

A withdrawal is an event that removes content or access, such as an erasure or a revoked token. Each
is a file in the checkpoint folder, with the event's header and facts but no content.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from minutebook.domain import errors
from minutebook.domain.events import Event
from minutebook.domain.privacy.withdrawals import WITHDRAWAL_EVENTS, is_withdrawal
from minutebook.domain.values import from_micros
from minutebook.store.database import Database, schema
from minutebook.store.log.rows import LogRows
from minutebook.store.proofs.checkpoints import Folder
from minutebook.store.recovery.seen_events import SeenEvent
from minutebook.wire.envelope import event_fields, foreign_event_fields

_TYPES = [facts.type for facts in WITHDRAWAL_EVENTS]
_REACHED = "ledger/reached"
_PAGE_EVENTS = 1000
_CLOCK_SKEW_MICROS = 24 * 3600 * 10**6
_SETTLED = "SELECT 1 FROM lost_events WHERE kind = 'reached' AND digest = ? AND settled = 1"


class Reached(NamedTuple):
    """How far the ledger has read, and in which log."""

    origin: str | None = None
    seen_event: SeenEvent | None = None
    is_complete: bool = False
    """Whether the ledger is complete. Format 1 copied fewer event types, and could skip a loss."""


class Ledger:
    """The ledger's files. Concurrent updates are safe, as all processes write the same bytes."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def reached(self) -> Reached:
        file = self._folder.path / _REACHED
        with suppress(FileNotFoundError, ValueError):
            origin, position, leaf, *micros = file.read_text().split()
            at = int(micros[0]) if micros else file.stat().st_mtime_ns // 1000
            seen_event = SeenEvent("reached", bytes.fromhex(leaf), int(position), at)
            if 0 < seen_event.position < 2**62 and 0 <= at < 2**62:
                return Reached(origin, seen_event, is_complete=bool(micros))
        return Reached()

    def catch_up(self, database: Database, log_rows: LogRows) -> None:
        """Copy new withdrawals. It refuses to pass an unrecovered loss, as that would hide it."""
        origin, reached = schema.origin(database), self.reached()
        if reached.origin not in (None, origin):
            raise errors.Misconfigured(
                f"{self._folder.path} belongs to another log. Check checkpoint_folder."
            )
        after, head = _resume_after(reached, database, log_rows), log_rows.head()
        if after == head.position:
            return
        while rows := log_rows.headers(after, head.position, _PAGE_EVENTS, None, _TYPES, ()):
            for row in rows:
                name = _name(row.recorded_micros, row.id)
                wanted = is_withdrawal(event_fields(row.state)["facts"])
                if wanted and not (self._folder.path / name).exists():
                    self._folder.write(name, row.state.decode() + "\n")
            after = rows[-1].id
        place = f"{head.position} {head.leaf_hash.hex()} {head.recorded_micros}"
        self._folder.write(_REACHED, f"{origin} {place}\n")

    def oldest_uncopied(self, log_rows: LogRows) -> int | None:
        """The recorded time of the first withdrawal that has not been copied yet."""
        last, head = self.reached().seen_event, log_rows.head().position
        rows = log_rows.headers(last.position, head, _PAGE_EVENTS, None, _TYPES, ()) if last else []
        wanted = (row for row in rows if is_withdrawal(event_fields(row.state)["facts"]))
        return next((row.recorded_micros for row in wanted), None)

    def entries(self, after_micros: int = -1) -> Iterator[SeenEvent]:
        """Yield the entries recorded after `after_micros`, in time order across all epochs."""
        for file in sorted((self._folder.path / "ledger").glob("[0-9]*.json")):
            micros = file.stem.partition("-")[0]
            if micros.isdecimal() and int(micros) <= after_micros:
                continue
            if not (entry := parsed(file.name, file.read_bytes())):
                raise errors.StoreCorrupt(
                    f"The ledger's {file} is damaged. Put a copy of that file back, or remove it "
                    "to go on without that one entry.",
                    what=f"The ledger's {file}",
                )
            yield entry

    def put_back(self, entry: SeenEvent) -> None:
        """Write an entry that was kept elsewhere, unless the folder has it unchanged."""
        name, text = _name(entry.recorded_micros, entry.position), (entry.body or b"") + b"\n"
        if not ((file := self._folder.path / name).exists() and file.read_bytes() == text):
            self._folder.write(name, text.decode())


def parsed(name: str, data: bytes) -> SeenEvent | None:
    """The entry that a file of the ledger holds, or None if the file is damaged."""
    with suppress(ValueError, KeyError, TypeError, OverflowError):
        micros, position = map(int, PurePath(name).stem.split("-"))
        event_of(entry := SeenEvent.of_body("ledger", position, micros, data.strip()))
        return entry if position < 2**62 else None
    return None


def _name(recorded_micros: int, position: int) -> str:
    return f"ledger/{recorded_micros:019}-{position:019}.json"


def event_of(entry: SeenEvent) -> Event:
    recorded_at = from_micros(entry.recorded_micros)
    return Event(**foreign_event_fields(entry.body or b""), recorded_at=recorded_at)


def _resume_after(reached: Reached, database: Database, log_rows: LogRows) -> int:
    if (last := reached.seen_event) is None:
        return 0
    if log_rows.leaves([last.position]).get(last.position) == last.digest:
        after = last.position
    elif database.rows(_SETTLED, [last.digest]):
        # Resume by time and not by position, since new events may have reused the lost positions.
        since = last.recorded_micros - _CLOCK_SKEW_MICROS
        after = log_rows.last_before(since, log_rows.head().position)
    else:
        raise errors.HistoryChanged
    return after if reached.is_complete else 0
