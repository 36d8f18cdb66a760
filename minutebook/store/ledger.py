"""Erasures, holds and revocations, copied out of the log so that no restore can undo them.

Each is a file beside the checkpoints, with the event's header and facts and no content.
"""

from collections.abc import Iterator
from contextlib import suppress

from minutebook.domain import errors
from minutebook.domain.erasure import (
    ErasureCompleted,
    ErasureStarted,
    HoldPlaced,
    HoldReleased,
    OtherKeyDestroyed,
)
from minutebook.domain.events import Event
from minutebook.domain.identity import TokenRevoked
from minutebook.domain.service.events import SecretRotated, ServiceDeleted
from minutebook.domain.session.events import ContentRedacted, KeyDestroyed
from minutebook.domain.values import from_micros
from minutebook.store import schema
from minutebook.store.checkpoints import Folder
from minutebook.store.database import Database
from minutebook.store.recorder import Recorder
from minutebook.wire.envelope import foreign_event_fields

_ERASING = (ErasureStarted, KeyDestroyed, OtherKeyDestroyed, ContentRedacted, ErasureCompleted)
_REVOKING = (TokenRevoked, SecretRotated, ServiceDeleted)
_TYPES = [facts.type for facts in (*_ERASING, HoldPlaced, HoldReleased, *_REVOKING)]
_DESTROYING = (KeyDestroyed.type, OtherKeyDestroyed.type)
_REACHED = "ledger/reached"
_PAGE_EVENTS = 1000


class Ledger:
    """Any number of processes may keep it at once, since each would write the same files."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def origin(self) -> str | None:
        """Of the log that it is kept for; None if there is no ledger."""
        return self._reached()[0] or None

    def catch_up(self, database: Database, recorder: Recorder) -> None:
        origin, (known, after, leaf) = schema.origin(database), self._reached()
        if known not in ("", origin):
            raise errors.Misconfigured(f"{self._folder.path} is another log's.")
        head = recorder.head().position
        leaves = recorder.leaves([after, head])
        if leaves.get(after, b"").hex() != leaf:
            after = 0
        if after == head:
            return
        while rows := recorder.select_headers(after, head, _PAGE_EVENTS, None, _TYPES, ()):
            for row in rows:
                name = f"ledger/{row.recorded_micros:019}-{row.id:019}.json"
                of_a_delete = row.topic in _DESTROYING and b'"erasure":' not in row.state
                if not (of_a_delete or (self._folder.path / name).exists()):
                    self._folder.write(name, row.state.decode() + "\n")
            after = rows[-1].id
        self._folder.write(_REACHED, f"{origin} {head} {leaves[head].hex()}\n")

    def events(self) -> Iterator[Event]:
        """In the order in which they were recorded, through every epoch."""
        for file in sorted((self._folder.path / "ledger").glob("[0-9]*.json")):
            try:
                recorded_at = from_micros(int(file.stem.partition("-")[0]))
                yield Event(**foreign_event_fields(file.read_bytes()), recorded_at=recorded_at)
            except (ValueError, KeyError, TypeError, OverflowError):
                raise errors.StoreCorrupt(what=f"The ledger's {file}") from None

    def _reached(self) -> tuple[str, int, str]:
        with suppress(FileNotFoundError, ValueError):
            origin, position, leaf = (self._folder.path / _REACHED).read_text().split()
            return origin, int(position), leaf
        return "", 0, ""
