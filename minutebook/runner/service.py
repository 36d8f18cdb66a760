"""A runner: offers its harnesses, claims the runs that they can take, and keeps idle agents."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from minutebook.api.runs import Assignment
from minutebook.client.asynchronous import AsyncClient
from minutebook.domain import errors, limits
from minutebook.domain.failures import as_coded_error, failure_log_fields
from minutebook.runner.acp.agent_process import AgentFailed
from minutebook.runner.acp.probe import Probed
from minutebook.runner.agent_session import Seat
from minutebook.runner.run import Run
from minutebook.runner.run_config import Pinned, Toolkit, Toolkits
from minutebook.runner.sandbox.gateway_relay import Relay

_OFFER_SECONDS = 2
_PARTING_SECONDS = 3
_STOPPED = "Its runner was stopped."
_OVERDUE = "Its configuration was replaced, and it outlasted reload_drain_seconds."
_logger = logging.getLogger("minutebook")


class Runner:
    def __init__(
        self,
        book: AsyncClient,
        name: str,
        toolkits: Toolkits,
        relay: Relay,
        *,
        lent: bool = False,
    ) -> None:
        """One that is `lent` takes only the runs of the session that `lend_to` names."""
        self.name = name
        self._lent = lent
        self._only_session: str | None = None
        self._book = book
        self._toolkits = toolkits
        self._relay = relay
        self._unasked: list[str] = []
        """The stored sessions that the server is yet to be asked about in this round."""
        self._claiming = asyncio.Lock()
        self._runs: dict[asyncio.Task[None], Run] = {}
        self._idle: dict[str, Seat] = {}
        self._started_with: WeakKeyDictionary[Seat, Toolkit] = WeakKeyDictionary()
        self._chores: set[asyncio.Task[None]] = set()
        self._offering = asyncio.Lock()
        self._erasing = asyncio.Lock()
        self._draining = False

    def lend_to(self, session_id: str) -> None:
        self._only_session = session_id

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[asyncio.Task[None]]:
        """Its harnesses are on offer within the block. Leaving it drains, and leaves no agent."""
        stop = asyncio.Event()
        try:
            await self.offer()
            task = asyncio.create_task(self._serve(stop), name="runner")
            try:
                yield task
            finally:
                stop.set()
                await task
        finally:
            await self._close()

    async def _serve(self, stop: asyncio.Event) -> None:
        offering = asyncio.create_task(_repeat("offer", self.offer, _OFFER_SECONDS))
        claiming = asyncio.create_task(self._claim_runs())
        try:
            await stop.wait()
            self._draining = True
            # Cancelling a claim could leave a run leased to nobody.
            await asyncio.wait([claiming], timeout=_PARTING_SECONDS)
            claiming.cancel()
            await self._drain()
        finally:
            for task in (offering, claiming):
                task.cancel()
            await asyncio.gather(offering, claiming, return_exceptions=True)

    async def _close(self) -> None:
        self._draining = True
        seats = [*self._idle.values(), *(run.seat for run in self._runs.values())]
        for task in (tasks := [*self._runs, *self._chores]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._idle.clear()
        await asyncio.gather(*map(self._release, seats))
        with suppress(errors.MinutebookError, TimeoutError):
            await asyncio.wait_for(self.offer(), _PARTING_SECONDS)

    async def _drain(self) -> None:
        """A run that waits for a person is not waited for: its question outlives it."""
        deadline = time.monotonic() + self._toolkits.latest().settings.runner_drain_seconds
        while self._runs:
            for run in self._runs.values():
                if time.monotonic() >= deadline or run.approvals.await_a_person:
                    run.fail(AgentFailed("runner_stopped", _STOPPED))
            await asyncio.wait(self._runs, timeout=0.2)

    async def catch_up(self) -> None:
        """After a reload. From its return, no run begins on an older toolkit."""
        async with self._claiming:
            await self.offer()

    async def offer(self) -> None:
        """One at a time, so that an old offer cannot overtake a new one."""
        async with self._offering:
            await self._offer()

    async def _offer(self) -> None:
        toolkit = self._toolkits.latest()
        too_old = time.monotonic() - toolkit.settings.idle_agent_seconds
        for seat in list(self._idle.values()):
            if seat.agent.failure or seat.idle_since < too_old or not self._is_of(toolkit, seat):
                self._evict(seat.session_id)
        idle = dict(list(self._idle.items())[: limits.OFFERED_NAMES.value])
        places = {"workspaces": list(toolkit.folders.places)}
        stored = await self._next_stored(toolkit)
        unwanted = await self._book.offer(
            self.name,
            [it.probed.harness.changed(places) for it in toolkit.harnesses.values()],
            idle_session_ids=list(idle),
            stored_session_ids=stored,
            leaving=self._draining or self._toolkits.are_withdrawn(),
        )
        for session_id, seat in idle.items():
            if self._idle.get(session_id) is seat:
                if session_id in unwanted:
                    self._evict(session_id)
                else:
                    await _flush_idle(seat)
        if (erased := ({*stored} - {*idle}) & {*unwanted}) and not self._erasing.locked():
            self._chore(self._erase(toolkit, erased))

    async def _erase(self, toolkit: Toolkit, session_ids: set[str]) -> None:
        """Beside the offers, since a large folder takes longer than an offer lasts."""
        async with self._erasing:
            await asyncio.to_thread(toolkit.folders.sessions.erase, session_ids)

    async def _next_stored(self, toolkit: Toolkit) -> list[str]:
        """Asking about what is on disk also finds what was erased while this runner was down."""
        unasked = self._unasked or await asyncio.to_thread(toolkit.folders.sessions.stored)
        most = limits.OFFERED_NAMES.value
        self._unasked = unasked[most:]
        return unasked[:most]

    async def _claim_runs(self) -> None:
        await _repeat("claim", self._claim, 0, until=lambda: self._draining)

    async def _claim(self) -> None:
        """It waits for a run apart from claiming one, so that no wait outlasts a reload."""
        if self._lent:  # Whose process would be kept from exiting by the wait.
            if not (self._only_session and await self._take_a_run()):
                await asyncio.sleep(0.1 if self._only_session else 0.05)
            return
        queued = asyncio.create_task(self._book.claim_run(self.name, [], wait=True))
        try:
            while await self._take_a_run():
                pass
            # The end of a run may free a harness for one that is queued already.
            await asyncio.wait([queued, *self._runs], return_when=asyncio.FIRST_COMPLETED)
            if queued.done():
                queued.result()
        finally:
            queued.cancel()
            await asyncio.gather(queued, return_exceptions=True)

    async def _take_a_run(self) -> bool:
        async with self._claiming:
            if self._draining or not (pinned := self._toolkits.pin()):
                return False
            try:
                assignment = await self._ask_for_a_run(pinned.toolkit)
            except BaseException:
                pinned.release()
                raise
        if assignment:
            await self._begin(assignment, pinned)
        else:
            pinned.release()
        return bool(assignment)

    async def _ask_for_a_run(self, toolkit: Toolkit) -> Assignment | None:
        busy = [run.seat.probed.harness.name for run in self._runs.values()]
        free = [
            name
            for name, it in toolkit.harnesses.items()
            if not it.probed.harness.problem and busy.count(name) < it.probed.settings.concurrency
        ]
        if not free:
            return None
        return await self._book.claim_run(
            self.name,
            free,
            places=toolkit.folders.places,
            lease_seconds=toolkit.settings.lease_seconds,
            session_id=self._only_session,
            wait=False,
        )

    async def _begin(self, assignment: Assignment, pinned: Pinned) -> None:
        session_id, toolkit = assignment.session.id, pinned.toolkit
        probed = toolkit.harnesses[assignment.choices.harness or ""].probed
        # The session's last run has ended in the log, and may be a moment from its end here.
        if before := [
            task for task, run in self._runs.items() if run.seat.session_id == session_id
        ]:
            await asyncio.wait(before, timeout=toolkit.settings.lease_seconds / 3)
        seat = self._idle.get(session_id)
        if seat and seat.can_serve(assignment) and self._is_of(toolkit, seat):
            del self._idle[session_id]
        else:
            self._evict(session_id)
            seat = Seat(self._book, probed, assignment)
            self._started_with[seat] = toolkit
        run = Run(self._book, toolkit, pinned.generation, assignment, seat, self._relay.address)
        self._runs[task := asyncio.create_task(self._drive(run, pinned.overdue))] = run
        task.add_done_callback(self._runs.pop)
        task.add_done_callback(lambda _: pinned.release())
        self._trim(probed)

    async def _drive(self, run: Run, overdue: asyncio.Event) -> None:
        async def end_if_overdue() -> None:
            await overdue.wait()
            run.fail(AgentFailed("runner_stopped", _OVERDUE))

        seat, ending = run.seat, asyncio.create_task(end_if_overdue())
        try:
            await run.drive()
        except Exception as error:
            _logger.error("run_failed", extra=failure_log_fields(error))
            await seat.agent.stop()
        finally:
            ending.cancel()
        self._evict(seat.session_id)
        seat.idle_since, toolkit = time.monotonic(), self._toolkits.latest()
        self._idle[seat.session_id] = seat
        if seat.agent.failure or not (
            toolkit.settings.idle_agent_seconds and self._is_of(toolkit, seat)
        ):
            self._evict(seat.session_id)

    def _is_of(self, toolkit: Toolkit, seat: Seat) -> bool:
        return toolkit.starts_alike(self._started_with[seat], seat.probed.harness.name)

    def _trim(self, probed: Probed) -> None:
        """Idle agents count against the harness's concurrency, and give way oldest first."""
        name = probed.harness.name
        busy = sum(run.seat.probed.harness.name == name for run in self._runs.values())
        idle = [id_ for id_, seat in self._idle.items() if seat.probed.harness.name == name]
        for session_id in idle[: max(busy + len(idle) - probed.settings.concurrency, 0)]:
            self._evict(session_id)

    def _evict(self, session_id: str) -> None:
        if seat := self._idle.pop(session_id, None):
            self._chore(self._release(seat))

    async def _release(self, seat: Seat) -> None:
        await seat.agent.stop()
        seat.scribe.end_turn({})
        await _flush_idle(seat)
        if seat.session_id not in {
            *self._idle,
            *(it.seat.session_id for it in self._runs.values()),
        }:
            self._started_with[seat].folders.sessions.tidy(seat.session_id)

    def _chore(self, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._chores.discard(task)
            if not task.cancelled() and (error := task.exception()):
                _logger.error("runner_chore_failed", extra=failure_log_fields(error))

        self._chores.add(task := asyncio.create_task(work))
        task.add_done_callback(done)


async def _flush_idle(seat: Seat) -> None:
    """What an agent says between runs, such as a title. It waits if another run has begun."""
    seat.scribe.root.end_output()
    with suppress(errors.MinutebookError, TimeoutError):
        await asyncio.wait_for(seat.flush(), _PARTING_SECONDS)


async def _repeat(
    name: str,
    step: Callable[[], Awaitable[None]],
    pause_seconds: float,
    until: Callable[[], bool] = lambda: False,
) -> None:
    """An outage is waited out, and logged once."""
    failing = False
    while not until():
        try:
            await step()
            failing = False
        except Exception as error:
            if not failing:
                about = {"code": as_coded_error(error).code, **failure_log_fields(error)}
                _logger.warning(f"{name}_postponed", extra=about)
            failing = True
        await asyncio.sleep(max(pause_seconds, failing))
