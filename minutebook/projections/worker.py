"""Builds one read model from the log, and lets queries wait for it."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from minutebook.domain import errors, limits
from minutebook.domain.events import Event
from minutebook.projections.model_file import ModelFile, checkpoint
from minutebook.store.database import Transaction
from minutebook.store.log import Log
from minutebook.stream.follower import POLL_SECONDS, Follower

_BATCH_EVENTS = 2000
_LINGER_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_IDLE_SECONDS = 0.5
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
        self.database = ModelFile(self.name, folder / f"{self.name}-{projection.shape}.db")
        self.failure: errors.MinutebookError | None = None
        self._projection = projection
        self._log = log
        self._follower = follower
        self._advanced = asyncio.Event()
        self._awaited = asyncio.Event()
        try:
            self.position = self.database.open(log)
        except (errors.StoreCorrupt, errors.ProjectionBehind):
            self.database.close()
            projection.remove(folder)
            self.database = ModelFile(self.name, self.database.path)
            self.position = self.database.open(log)

    async def run(self) -> None:
        """Never steps over an event: one that cannot be handled stops the read model, visibly."""
        while True:
            try:
                await self._advance()
                self.failure = None
            except errors.ProjectionBehind:
                self.position = 0  # The file was damaged, and has been emptied.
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
        self.database.promise(position)

    async def refresh(self) -> None:
        """Notice how far other processes have brought the file, or that one has emptied it."""
        sql = "SELECT position FROM checkpoint"
        [(self.position,)] = await asyncio.to_thread(self.database.rows, sql)

    def apply(self, events: Sequence[Event]) -> int:
        """Rows and checkpoint commit together, and an event seen before changes nothing."""
        with self.database.write() as tx:
            position = checkpoint(tx)
            new = [event for event in events if event.position > position]
            if not new or new[0].position != position + 1:
                return position
            self._projection.project(tx, new, self._log)
            last = new[-1]
            tx.execute(
                "UPDATE checkpoint SET position = ?, leaf = ?", [last.position, last.leaf_hash]
            )
        return last.position

    async def _advance(self) -> None:
        try:
            async with asyncio.timeout(_IDLE_SECONDS):
                await self._follower.wait_beyond(self.position)
        except TimeoutError:
            return await self.refresh()
        if self._follower.head - self.position < _BATCH_EVENTS:
            # Larger batches leave more of the processor to writers, unless someone waits.
            await _either(self._awaited, _LINGER_SECONDS)
        self._awaited.clear()
        events = await self._follower.read(self.position, _BATCH_EVENTS)
        self.position = await asyncio.to_thread(self.apply, events)


async def _either(event: asyncio.Event, seconds: float) -> bool:
    """Wait for the event or the time, and say whether it was the event."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
