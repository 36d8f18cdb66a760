"""A runner: offers its harnesses, claims the runs that they can take, and keeps idle agents."""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from minutebook.client.asynchronous import AsyncClient
from minutebook.domain import errors, limits
from minutebook.domain.running import Harness
from minutebook.runner.agent import AgentFailed
from minutebook.runner.probing import Probed, probe
from minutebook.runner.run import Run
from minutebook.runner.seat import Seat
from minutebook.runner.settings import RunnerSettings
from minutebook.runner.workspaces import Workspaces
from minutebook.wire.running import Assignment

_OFFER_SECONDS = 2
_FIRST_OFFER_SECONDS = 15
_PROBE_AGAIN_SECONDS = 30
_PARTING_SECONDS = 3
_STOPPED = "Its runner was stopped."
_logger = logging.getLogger("minutebook")


class Runner:
    def __init__(self, book: AsyncClient, settings: RunnerSettings, *, lent: bool = False) -> None:
        """One that is `lent` takes only the runs of the session that `lend_to` names."""
        if not settings.harnesses:
            raise errors.Misconfigured(
                f"There is no harness. Add a [harnesses.NAME] table with a command to "
                f"{settings.home / 'minutebook.toml'}."
            )
        self.name = f"runner-{secrets.token_hex(4)}"
        self._lent = lent
        self._only_session: str | None = None
        self._book = book
        self._settings = settings
        self._folders = Workspaces(settings)
        self._probed = {
            name: Probed(it, Harness(name=name, problem="It is still starting."))
            for name, it in settings.harnesses.items()
        }
        self._runs: dict[asyncio.Task[None], Run] = {}
        self._idle: dict[str, Seat] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._draining = False

    def lend_to(self, session_id: str) -> None:
        self._only_session = session_id

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[asyncio.Task[None]]:
        """Its harnesses are on offer within the block. Leaving it drains, and leaves no agent."""
        stop = asyncio.Event()
        try:
            probes = [self._chore(self._probe(name), name) for name in self._probed]
            await asyncio.wait(probes, timeout=None if self._lent else _FIRST_OFFER_SECONDS)
            await self._offer()
            task = asyncio.create_task(self._serve(stop), name="runner")
            try:
                yield task
            finally:
                stop.set()
                await task
        finally:
            await self._close()

    async def _serve(self, stop: asyncio.Event) -> None:
        offering = asyncio.create_task(_repeat("offer", self._offer, _OFFER_SECONDS))
        probing = asyncio.create_task(self._probe_broken())
        claiming = asyncio.create_task(self._claim_runs())
        try:
            await stop.wait()
            self._draining = True
            # Cancelling a claim could leave a run leased to nobody.
            await asyncio.wait([claiming], timeout=_PARTING_SECONDS)
            claiming.cancel()
            await self._drain()
        finally:
            for task in (offering, probing, claiming):
                task.cancel()
            await asyncio.gather(offering, probing, claiming, return_exceptions=True)

    async def _close(self) -> None:
        self._draining = True
        seats = [*self._idle.values(), *(run.seat for run in self._runs.values())]
        for task in (tasks := [*self._runs, *self._chores]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._idle.clear()
        await asyncio.gather(*map(self._release, seats))
        with suppress(errors.MinutebookError, TimeoutError):
            await asyncio.wait_for(self._offer(), _PARTING_SECONDS)

    async def _drain(self) -> None:
        """A run that waits for a person is not waited for: its question outlives it."""
        deadline = time.monotonic() + self._settings.runner_drain_seconds
        while self._runs:
            for run in self._runs.values():
                if time.monotonic() >= deadline or run.approvals.await_a_person:
                    run.fail(AgentFailed("runner_stopped", _STOPPED))
            await asyncio.wait(self._runs, timeout=0.2)

    async def _probe(self, name: str) -> None:
        settings = self._settings.harnesses[name]
        self._probed[name] = probed = await probe(name, settings, self._folders.scratch("probe"))
        if (problem := probed.harness.problem) and not self._lent:
            _logger.warning("harness_unavailable", extra={"harness": name, "problem": problem})

    async def _probe_broken(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_AGAIN_SECONDS)
            starting = {task.get_name() for task in self._chores}
            for name, probed in self._probed.items():
                if probed.harness.problem and name not in starting:
                    await asyncio.wait([self._chore(self._probe(name), name)])

    async def _offer(self) -> None:
        too_old = time.monotonic() - self._settings.idle_agent_seconds
        for seat in list(self._idle.values()):
            if seat.agent.failure or seat.idle_since < too_old:
                self._evict(seat.session_id)
        idle = dict(list(self._idle.items())[: limits.OFFERED_NAMES.value])
        places = {"workspaces": list(self._folders.places)}
        unwanted = await self._book.offer(
            self.name,
            [probed.harness.changed(places) for probed in self._probed.values()],
            idle_session_ids=list(idle),
            leaving=self._draining,
        )
        for session_id, seat in idle.items():
            if self._idle.get(session_id) is seat:
                if session_id in unwanted:
                    self._evict(session_id)
                else:
                    await _flush_idle(seat)

    async def _claim_runs(self) -> None:
        await _repeat("claim", self._claim, 0, until=lambda: self._draining)

    async def _claim(self) -> None:
        busy = [run.seat.probed.harness.name for run in self._runs.values()]
        free = [
            name
            for name, it in self._probed.items()
            if not it.harness.problem and busy.count(name) < it.settings.concurrency
        ]
        if not free or (self._lent and not self._only_session):
            await asyncio.sleep(0.05)
        elif assignment := await self._book.claim_run(
            self.name,
            free,
            places=self._folders.places,
            lease_seconds=self._settings.lease_seconds,
            session_id=self._only_session,
            wait=not self._lent,  # Whose process would be kept from exiting by the wait.
        ):
            await self._begin(assignment)
        elif self._lent:
            await asyncio.sleep(0.1)

    async def _begin(self, assignment: Assignment) -> None:
        session_id, probed = assignment.session.id, self._probed[assignment.choices.harness or ""]
        # The session's last run has ended in the log, and may be a moment from its end here.
        if before := [
            task for task, run in self._runs.items() if run.seat.session_id == session_id
        ]:
            await asyncio.wait(before, timeout=self._settings.lease_seconds / 3)
        seat = self._idle.get(session_id)
        if seat and seat.can_serve(assignment):
            del self._idle[session_id]
        else:
            self._evict(session_id)
            seat = Seat(self._book, probed, assignment)
        run = Run(self._book, self._settings, self._folders, assignment, seat)
        self._runs[task := asyncio.create_task(self._drive(run))] = run
        task.add_done_callback(self._runs.pop)
        self._trim(probed)

    async def _drive(self, run: Run) -> None:
        try:
            await run.drive()
        except Exception as error:
            _logger.error("run_failed", extra=errors.whereabouts(error))
            await run.seat.agent.stop()
        self._evict(run.seat.session_id)
        run.seat.idle_since = time.monotonic()
        self._idle[run.seat.session_id] = run.seat
        if run.seat.agent.failure or not self._settings.idle_agent_seconds:
            self._evict(run.seat.session_id)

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
            self._folders.tidy(seat.session_id)

    def _chore(self, work: Coroutine[Any, Any, None], name: str = "") -> asyncio.Task[None]:
        def done(task: asyncio.Task[None]) -> None:
            self._chores.discard(task)
            if not task.cancelled() and (error := task.exception()):
                _logger.error("runner_chore_failed", extra=errors.whereabouts(error))

        self._chores.add(task := asyncio.create_task(work, name=name))
        task.add_done_callback(done)
        return task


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
                about = {"code": errors.as_coded(error).code, **errors.whereabouts(error)}
                _logger.warning(f"{name}_postponed", extra=about)
            failing = True
        await asyncio.sleep(max(pause_seconds, failing))
