"""The runner service: offers its harnesses, claims runs for them, and keeps idle agents alive."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from minutebook.api.runners import Assignment
from minutebook.client.asynchronous import AsyncClient
from minutebook.domain import errors, limits
from minutebook.domain.failures import as_coded_error, failure_log_fields
from minutebook.runner.acp.agent_process import AgentFailed
from minutebook.runner.acp.probe import Probed
from minutebook.runner.agent_session import AgentSession
from minutebook.runner.run import Run
from minutebook.runner.run_config import Pinned, RunConfig, RunConfigs
from minutebook.runner.tasks import cancel_and_wait

if TYPE_CHECKING:
    from minutebook.runner.sandbox.gateway_relay import GatewayRelay

_OFFER_SECONDS = 2
_PARTING_SECONDS = 3
_STOPPED = "The runner was stopped during this run."
_OVERDUE = "The runner was reloaded, and this run did not end within reload_drain_seconds."
_logger = logging.getLogger("minutebook")


class Runner:
    def __init__(
        self,
        book: AsyncClient,
        name: str,
        run_configs: RunConfigs,
        relay: "GatewayRelay",
        *,
        temporary: bool = False,
    ) -> None:
        """A `temporary` runner claims only runs of the sessions that it is given."""
        self.name = name
        self._temporary = temporary
        self._only_sessions: tuple[str, ...] = ()
        self._book = book
        self._run_configs = run_configs
        self._relay = relay
        self._unchecked: list[str] = []
        """Sessions that have folders on disk, and are still to be checked with the server."""
        self._claiming = asyncio.Lock()
        self._runs: dict[asyncio.Task[None], Run] = {}
        self._idle: dict[str, AgentSession] = {}
        self._started_with: WeakKeyDictionary[AgentSession, RunConfig] = WeakKeyDictionary()
        self._background: set[asyncio.Task[None]] = set()
        self._offering = asyncio.Lock()
        self._erasing = asyncio.Lock()
        self._draining = False

    @property
    def run_config(self) -> RunConfig:
        return self._run_configs.latest()

    def restrict_to(self, session_id: str) -> None:
        self._only_sessions = (session_id,)

    def admit(self, session_id: str) -> None:
        """Take the session's runs too, until it is dismissed."""
        self._only_sessions += (session_id,)

    async def dismiss(self, session_id: str) -> None:
        """End the session's run, if it has one here, and wait until its agent has exited."""
        async with self._claiming:  # A claim that is under way may be for this session.
            self._only_sessions = tuple(it for it in self._only_sessions if it != session_id)
        while tasks := self._tasks_of(session_id):
            for task in tasks:
                self._runs[task].fail(AgentFailed("runner_stopped", _STOPPED))
            await asyncio.wait(tasks)
        self._evict(session_id)
        if self._background:
            await asyncio.wait(self._background)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[asyncio.Task[None]]:
        """Offer harnesses and take runs within the block. On exit, drain and stop every agent."""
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
        claiming = asyncio.create_task(_repeat("claim", self._claim, 0, lambda: self._draining))
        try:
            await stop.wait()
            self._draining = True
            # Let the claim finish: cancelling it could leave a run leased but not driven.
            await asyncio.wait([claiming], timeout=_PARTING_SECONDS)
            claiming.cancel()
            await self._drain()
        finally:
            await cancel_and_wait(offering, claiming)

    async def _close(self) -> None:
        self._draining = True
        agent_sessions = [*self._idle.values(), *(run.agent_session for run in self._runs.values())]
        await cancel_and_wait(*self._runs, *self._background)
        self._idle.clear()
        await asyncio.gather(*map(self._release, agent_sessions))
        with suppress(errors.MinutebookError, TimeoutError):
            await asyncio.wait_for(self.offer(), _PARTING_SECONDS)

    async def _drain(self) -> None:
        """Wait for runs to end, and fail those that are left at the deadline.

        A run that is waiting for a person is failed at once, because its request outlives the run.
        """
        deadline = time.monotonic() + self._run_configs.latest().settings.runner_drain_seconds
        while self._runs:
            for run in self._runs.values():
                if time.monotonic() >= deadline or run.approvals.await_a_person:
                    run.fail(AgentFailed("runner_stopped", _STOPPED))
            await asyncio.wait(self._runs, timeout=0.2)

    async def catch_up(self) -> None:
        """Offer the harnesses after a reload. From then on, new runs use the new configuration."""
        async with self._claiming:
            await self.offer()

    async def offer(self) -> None:
        """Offer the harnesses to the server. A lock keeps the offers in order."""
        async with self._offering:
            await self._offer()

    async def _offer(self) -> None:
        run_config = self._run_configs.latest()
        too_old = time.monotonic() - run_config.settings.idle_agent_seconds
        for agent_session in list(self._idle.values()):
            if (
                agent_session.agent.failure
                or agent_session.idle_since < too_old
                or not self._matches_config(run_config, agent_session)
            ):
                self._evict(agent_session.session_id)
        idle = dict(list(self._idle.items())[: limits.OFFERED_NAMES.value])
        places = {"workspaces": list(run_config.folders.places)}
        stored = await self._next_stored(run_config)
        unwanted = await self._book.offer(
            self.name,
            [it.probed.harness.changed(places) for it in run_config.harnesses.values()],
            idle_session_ids=list(idle),
            stored_session_ids=stored,
            leaving=self._draining or self._run_configs.are_withdrawn(),
        )
        for session_id, agent_session in idle.items():
            if self._idle.get(session_id) is agent_session:
                if session_id in unwanted:
                    self._evict(session_id)
                else:
                    await _flush_idle(agent_session)
        if (erased := ({*stored} - {*idle}) & {*unwanted}) and not self._erasing.locked():
            self._in_background(self._erase(run_config, erased))

    async def _erase(self, run_config: RunConfig, session_ids: set[str]) -> None:
        """Delete sessions' folders in the background, so that the next offer is not delayed."""
        async with self._erasing:
            await asyncio.to_thread(run_config.folders.sessions.erase, session_ids)

    async def _next_stored(self, run_config: RunConfig) -> list[str]:
        """Return the next batch of sessions with folders on disk, to check with the server.

        This also finds the sessions that were erased while the runner was down.
        """
        unchecked = self._unchecked or await asyncio.to_thread(run_config.folders.sessions.stored)
        most = limits.OFFERED_NAMES.value
        self._unchecked = unchecked[most:]
        return unchecked[:most]

    async def _claim(self) -> None:
        """Claim runs, then wait for more. No lock is held while waiting, so reloads can proceed."""
        if self._temporary:  # Poll, since a long wait would keep this process from exiting.
            for session_id in self._only_sessions:
                if not self._tasks_of(session_id):
                    await self._take_a_run(session_id)
            await asyncio.sleep(0.1 if self._only_sessions else 0.05)
            return
        queued = asyncio.create_task(self._book.claim_run(self.name, [], wait=True))
        try:
            while await self._take_a_run():
                pass
            # Also wake when a run ends, since that may free a harness for a queued run.
            await asyncio.wait([queued, *self._runs], return_when=asyncio.FIRST_COMPLETED)
            if queued.done():
                queued.result()
        finally:
            await cancel_and_wait(queued)

    async def _take_a_run(self, session_id: str | None = None) -> bool:
        async with self._claiming:
            if session_id and session_id not in self._only_sessions:
                return False
            if self._draining or not (pinned := self._run_configs.pin()):
                return False
            try:
                assignment = await self._ask_for_a_run(pinned.run_config, session_id)
            except BaseException:
                pinned.release()
                raise
        if assignment:
            await self._begin(assignment, pinned)
        else:
            pinned.release()
        return bool(assignment)

    async def _ask_for_a_run(
        self, run_config: RunConfig, session_id: str | None
    ) -> Assignment | None:
        busy = [run.agent_session.probed.harness.name for run in self._runs.values()]
        free = [
            name
            for name, it in run_config.harnesses.items()
            if not it.probed.harness.problem and busy.count(name) < it.probed.settings.concurrency
        ]
        if not free:
            return None
        return await self._book.claim_run(
            self.name,
            free,
            places=run_config.folders.places,
            lease_seconds=run_config.settings.lease_seconds,
            session_id=session_id,
            wait=False,
        )

    async def _begin(self, assignment: Assignment, pinned: Pinned) -> None:
        session_id, run_config = assignment.session.id, pinned.run_config
        probed = run_config.harnesses[assignment.choices.harness or ""].probed
        # The session's previous run has ended in the log, but its task may still be finishing here.
        if before := self._tasks_of(session_id):
            await asyncio.wait(before, timeout=run_config.settings.lease_seconds / 3)
        agent_session = self._idle.get(session_id)
        if (
            agent_session
            and agent_session.can_serve(assignment)
            and self._matches_config(run_config, agent_session)
        ):
            del self._idle[session_id]
        else:
            self._evict(session_id)
            agent_session = AgentSession(self._book, probed, assignment)
            self._started_with[agent_session] = run_config
        run = Run(
            self._book,
            run_config,
            pinned.generation,
            assignment,
            agent_session,
            self._relay.address,
        )
        self._runs[task := asyncio.create_task(self._drive(run, pinned.overdue))] = run
        task.add_done_callback(self._runs.pop)
        task.add_done_callback(lambda _: pinned.release())
        self._trim(probed)

    async def _drive(self, run: Run, overdue: asyncio.Event) -> None:
        async def end_if_overdue() -> None:
            await overdue.wait()
            run.fail(AgentFailed("runner_stopped", _OVERDUE))

        agent_session, ending = run.agent_session, asyncio.create_task(end_if_overdue())
        try:
            await run.drive()
        except Exception as error:
            _logger.error("run_failed", extra=failure_log_fields(error))
            await agent_session.agent.stop()
        finally:
            ending.cancel()
        self._evict(agent_session.session_id)
        agent_session.idle_since, run_config = time.monotonic(), self._run_configs.latest()
        self._idle[agent_session.session_id] = agent_session
        if agent_session.agent.failure or not (
            run_config.settings.idle_agent_seconds
            and self._matches_config(run_config, agent_session)
        ):
            self._evict(agent_session.session_id)

    def _matches_config(self, run_config: RunConfig, agent_session: AgentSession) -> bool:
        return run_config.starts_alike(
            self._started_with[agent_session], agent_session.probed.harness.name
        )

    def _trim(self, probed: Probed) -> None:
        """Stop the oldest idle agents until the harness is within its concurrency limit."""
        name = probed.harness.name
        busy = sum(run.agent_session.probed.harness.name == name for run in self._runs.values())
        idle = [id_ for id_, it in self._idle.items() if it.probed.harness.name == name]
        for session_id in idle[: max(busy + len(idle) - probed.settings.concurrency, 0)]:
            self._evict(session_id)

    def _evict(self, session_id: str) -> None:
        if agent_session := self._idle.pop(session_id, None):
            self._in_background(self._release(agent_session))

    async def _release(self, agent_session: AgentSession) -> None:
        await agent_session.agent.stop()
        agent_session.router.end_turn({})
        await _flush_idle(agent_session)
        session_id = agent_session.session_id
        if session_id not in self._idle and not self._tasks_of(session_id):
            self._started_with[agent_session].folders.sessions.tidy(session_id)

    def _tasks_of(self, session_id: str) -> list[asyncio.Task[None]]:
        return [it for it, run in self._runs.items() if run.agent_session.session_id == session_id]

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._background.discard(task)
            if not task.cancelled() and (error := task.exception()):
                _logger.error("runner_chore_failed", extra=failure_log_fields(error))

        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(done)


async def _flush_idle(agent_session: AgentSession) -> None:
    """Write what an agent sent between runs, such as a title.

    If the write fails, as it does once another run has begun, the entries stay queued.
    """
    agent_session.router.root.end_output()
    with suppress(errors.MinutebookError, TimeoutError):
        await asyncio.wait_for(agent_session.flush(), _PARTING_SECONDS)


async def _repeat(
    name: str,
    step: Callable[[], Awaitable[None]],
    pause_seconds: float,
    until: Callable[[], bool] = lambda: False,
) -> None:
    """Call `step` repeatedly until `until()`. Failures are retried, and logged once per outage."""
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
