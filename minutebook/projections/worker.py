"""Builds one read model from the log, and lets queries wait for it."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from minutebook.domain import errors, limits
from minutebook.domain.events import Event
from minutebook.store.database import Database, Transaction, run_script
from minutebook.store.log import Log
from minutebook.stream.follower import POLL_SECONDS, Follower

_BATCH_EVENTS = 2000
_LINGER_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_logger = logging.getLogger("minutebook")


@dataclass(frozen=True)
class Projection:
    """`project` turns events into writes and does nothing else: no clock, network or commit.

    Its tables are in `sql/NAME.sql`. A new `shape` gets a new file, built from the first event.
    """

    name: str
    shape: str
    project: Callable[[Transaction, Sequence[Event], Log], None]

    def remove(self, folder: Path) -> None:
        for file in folder.glob(f"{self.name}-*.db*"):
            file.unlink(missing_ok=True)


class Worker:
    """Any number of processes may run one on the same file: the checkpoint says who is first."""

    def __init__(self, projection: Projection, folder: Path, log: Log, follower: Follower) -> None:
        self.name = projection.name
        self.database = Database(folder / f"{self.name}-{projection.shape}.db", durable=False)
        self.failure: errors.MinutebookError | None = None
        self._projection = projection
        self._log = log
        self._follower = follower
        self._advanced = asyncio.Event()
        self._awaited = asyncio.Event()
        try:
            self.position = self._open()
        except errors.StoreCorrupt:
            self.database.close()
            projection.remove(folder)
            self.position = self._open()

    async def run(self) -> None:
        """Never steps over an event: one that cannot be handled stops the read model, visibly."""
        while True:
            await self._follower.wait_beyond(self.position)
            if self._follower.head - self.position < _BATCH_EVENTS:
                # Larger batches leave more of the processor to writers, unless someone waits.
                await _either(self._awaited, _LINGER_SECONDS)
            self._awaited.clear()
            try:
                events = await self._follower.read(self.position, _BATCH_EVENTS)
                self.position, self.failure = await asyncio.to_thread(self.apply, events), None
            except Exception as error:
                if self.failure is None:
                    _logger.error(
                        "projection_stuck",
                        extra={
                            "projection": self.name,
                            "after": self.position,
                            **errors.whereabouts(error),
                        },
                    )
                self.failure = errors.as_coded(error)
                await asyncio.sleep(_RETRY_SECONDS)
            self._advanced.set()
            self._advanced = asyncio.Event()

    async def reach(self, position: int) -> None:
        deadline = asyncio.get_running_loop().time() + limits.CATCH_UP_SECONDS.value
        while self.position < position:
            if asyncio.get_running_loop().time() > deadline:
                raise errors.ProjectionBehind(
                    projection=self.name, position=self.position, wanted=position
                )
            self._awaited.set()
            if not await _either(self._advanced, POLL_SECONDS):
                await self.refresh()
            elif self.failure:
                raise type(self.failure)(str(self.failure), **self.failure.details)

    async def refresh(self) -> None:
        """Notice how far other processes have brought the file."""
        [(stored,)] = await asyncio.to_thread(self.database.rows, "SELECT position FROM checkpoint")
        self.position = max(self.position, stored)

    def apply(self, events: Sequence[Event]) -> int:
        """Rows and checkpoint commit together, and an event seen before changes nothing."""
        with self.database.write() as tx:
            position: int = tx.execute("SELECT position FROM checkpoint").fetchone()[0]
            new = [event for event in events if event.position > position]
            if not new or new[0].position != position + 1:
                return position
            self._projection.project(tx, new, self._log)
            last = new[-1]
            tx.execute(
                "UPDATE checkpoint SET position = ?, leaf = ?", [last.position, last.leaf_hash]
            )
        return last.position

    def _open(self) -> int:
        with self.database.read() as tx:
            if (position := self._checkpoint(tx)) is not None:
                return position
        with self.database.write() as tx:
            if (position := self._checkpoint(tx)) is not None:
                return position
            tables = "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY rootpage"
            for (table,) in tx.execute(tables).fetchall():
                tx.execute(f'DROP TABLE IF EXISTS "{table}"')
            schema = files("minutebook.projections") / "sql" / f"{self.name}.sql"
            run_script(tx, schema.read_text("utf-8"))
            tx.execute("CREATE TABLE checkpoint AS SELECT 0 AS position, x'' AS leaf")
        return 0

    def _checkpoint(self, tx: Transaction) -> int | None:
        """None if the file is new, or was built from a history that the log no longer has."""
        if not tx.execute("SELECT 1 FROM sqlite_schema WHERE name = 'checkpoint'").fetchall():
            return None
        [(position, leaf)] = tx.execute("SELECT position, leaf FROM checkpoint").fetchall()
        in_log = self._log.recorder.leaf_at(position)
        return int(position) if position == 0 or (in_log and in_log[1] == leaf) else None


async def _either(event: asyncio.Event, seconds: float) -> bool:
    """Wait for the event or the time, and say whether it was the event."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
