"""Group commit: all writes that were queued during one transaction are committed in the next."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from minutebook.domain import limits
from minutebook.domain.events import Event
from minutebook.domain.privacy.withdrawals import is_withdrawal
from minutebook.domain.values import from_micros, to_micros
from minutebook.store.log.commit_batch import Placed, Refusal, Write
from minutebook.store.log.event_log import Log
from minutebook.store.log.mapper import EventMapper
from minutebook.store.log.recorder import WAIT_FOR_STANDBY
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.recovery.seen_events import SeenEvent
from minutebook.wire.envelope import HEADER

_MAPPER = EventMapper()
_HEADER = len(HEADER)


class _Queued(NamedTuple):
    events: Sequence[Event]
    write: Write
    outcome: asyncio.Future[list[Event]]


class Committer:
    """Batches writes without a timer: a lone writer never waits, and a batch shares one flush."""

    def __init__(self, log: Log, on_commit: Callable[[list[Event]], None]) -> None:
        self.on_batch: Callable[[int], object] = lambda _events: None
        self.on_withdrawal: Callable[[list[SeenEvent]], object] = lambda _entries: None
        """Copies erasures and revocations to the ledger before `commit` returns. It may block."""
        self._log = log
        self._on_commit = on_commit
        self._queue: deque[_Queued] = deque()
        self._draining: asyncio.Task[None] | None = None
        # Use a dedicated thread, so that slow queries in the shared pool never hold up a commit.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="minutebook-commit")

    async def commit(self, events: Sequence[Event], write: Write) -> list[Event]:
        """Return the recorded events once durable. Raises `WriteConflict` if the write is stale."""
        recorded = await self.queue(events, write)
        rows = zip(recorded, write.rows, strict=True)
        if withdrawals := [(event, row.state) for event, row in rows if is_withdrawal(event.facts)]:
            await asyncio.to_thread(
                lambda: self.on_withdrawal([self._ledger_entry(*it) for it in withdrawals])
            )
        return recorded

    def queue(self, events: Sequence[Event], write: Write) -> asyncio.Future[list[Event]]:
        """Like `commit`, but it skips the ledger, so the events must not be withdrawals."""
        queued = _Queued(events, write, asyncio.get_running_loop().create_future())
        self._queue.append(queued)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return queued.outcome

    async def confirm_replicated(self) -> None:
        """Wait until the synchronous standby, if there is one, has every earlier commit.

        Call this before acknowledging data that another commit stored. If that commit's wait for
        the standby was interrupted, PostgreSQL shows its rows although no standby has them.
        """
        if self._log.database.has_synchronous_standby:
            await self.commit([], WAIT_FOR_STANDBY)

    async def commit_pending(self, pending: UnitOfWork) -> list[Event]:
        """Seal and commit a unit of work. Keep it small, since sealing runs on the event loop."""
        rows = [_MAPPER.to_stored_event(draft) for draft in pending.drafts]
        return await self.commit(
            [draft.event for draft in pending.drafts], Write(rows, pending.conditions)
        )

    async def close(self) -> None:
        if self._draining:
            await self._draining
        self._thread.shutdown()

    async def _drain(self) -> None:
        while self._queue:
            group, size = [], 0
            while self._queue and size < limits.COMMIT_EVENTS.value:
                group.append(self._queue.popleft())
                size += len(group[-1].events)
            try:
                await self._commit(group)
                self.on_batch(size)
            except Exception as error:
                for queued in group:
                    if not queued.outcome.done():
                        queued.outcome.set_exception(error)

    async def _commit(self, group: list[_Queued]) -> None:
        writes, loop = [queued.write for queued in group], asyncio.get_running_loop()
        outcomes: Sequence[Placed | Refusal] = await self._log.recorder.insert_at_once(
            writes
        ) or await loop.run_in_executor(self._thread, self._log.commit, writes)
        for queued, outcome in zip(group, outcomes, strict=True):
            if not isinstance(outcome, Placed):
                if not queued.outcome.done():
                    queued.outcome.set_exception(outcome)
                continue
            events = _recorded(queued, outcome)
            self._on_commit(events)
            if not queued.outcome.done():
                queued.outcome.set_result(events)

    def _ledger_entry(self, event: Event, envelope: bytes) -> SeenEvent:
        if event.blobs:  # The commit has added the blobs' digests to the envelope.
            envelope = self._log.rows.at_versions(event.stream_id, {event.version})[0].state
        return SeenEvent.of_body("ledger", event.position, to_micros(event.recorded_at), envelope)


def _recorded(queued: _Queued, placed: Placed) -> list[Event]:
    """Completes the events' headers. `Event._replace` would take five times as long."""
    epoch, recorded_at = placed.epoch, from_micros(placed.recorded_micros)
    return [
        Event._make(
            (*event[:_HEADER], epoch, position, recorded_at, leaf, bool(row.sealed), row.sealed)
        )
        for event, row, position, leaf in zip(
            queued.events, queued.write.rows, placed.positions, placed.leaf_hashes, strict=True
        )
    ]
