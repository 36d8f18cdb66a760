"""Joins the commands and the read models into the API, and runs the loops that issue commands."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from minutebook.api.declarations import Method
from minutebook.api.server import (
    LIST_COMPONENTS,
    RELOAD,
    REPORT_RELOAD,
    Components,
    Reported,
    ReportReload,
)
from minutebook.commands.audit.access_log import AccessLog
from minutebook.commands.debugging.commands import DebugCommands
from minutebook.commands.executor import Executor
from minutebook.commands.identity.tokens import Tokens
from minutebook.commands.memory.proposals import ProposalCommands
from minutebook.commands.memory.reflection import AttemptCommands
from minutebook.commands.privacy.cleanups import Cleanups
from minutebook.commands.privacy.erasures import Erasures
from minutebook.commands.privacy.holds import Holds
from minutebook.commands.runs.commands import RunCommands
from minutebook.commands.schedules.commands import ScheduleCommands, Timing
from minutebook.commands.services.channels import Channels
from minutebook.commands.services.commands import ServiceCommands
from minutebook.commands.services.context_sizes import ContextSizes
from minutebook.commands.sessions.commands import SessionCommands
from minutebook.dispatch.authorizer import Authorizer
from minutebook.dispatch.dispatcher import Dispatcher
from minutebook.dispatch.handlers.audit import Proofs
from minutebook.dispatch.handlers.bundles import Bundles
from minutebook.dispatch.handlers.debugging import Debugging
from minutebook.dispatch.handlers.erasure import Erasing
from minutebook.dispatch.handlers.memory import Remembering
from minutebook.dispatch.handlers.projections import Querying
from minutebook.dispatch.handlers.proposals import Reviewing
from minutebook.dispatch.handlers.runners import Dispatching
from minutebook.dispatch.handlers.runs import Running
from minutebook.dispatch.handlers.schedules import Scheduling
from minutebook.dispatch.handlers.services import Serving
from minutebook.domain.events import Caller
from minutebook.host.home import home_owner
from minutebook.host.lifecycle.capabilities import Capability
from minutebook.host.lifecycle.components import Component, Scope, trouble_of
from minutebook.host.lifecycle.process import Process
from minutebook.host.operations import retention
from minutebook.host.operations.purge import confirm_purge, keep_scrubbed
from minutebook.host.settings import Settings
from minutebook.host.startup import core, signing
from minutebook.host.startup.core import FOLLOWER, RELAY, SIGNER, STORE
from minutebook.host.store import Store
from minutebook.jobs.housekeeping import clean_up, keep_house
from minutebook.jobs.ledger_writer import LedgerWriter
from minutebook.jobs.signer import Signer
from minutebook.jobs.timers import keep_ticking
from minutebook.projections.engine.read_model import ReadModel
from minutebook.store.database import VIEWS_CHANNEL
from minutebook.store.log.committer import Committer
from minutebook.stream.follower import Follower

if TYPE_CHECKING:
    from minutebook.projections.engine.kafka_worker import KafkaWorker
    from minutebook.stream.relay import Relay


@dataclass
class Stack:
    process: Process
    store: Store
    api: Dispatcher
    owner: Caller
    tokens: Tokens
    access_log: AccessLog
    committer: Committer
    follower: Follower
    models: dict[str, ReadModel]
    serving: Serving
    ledger: LedgerWriter
    signer: Signer | None
    relay: "Relay | None"
    kafka_workers: "dict[str, KafkaWorker]"

    def problems(self) -> list[str]:
        stuck = [f"{m.name}: {m.failure.code}" for m in self.models.values() if m.failure]
        return stuck + ["process: stopping"] * self.process.assembly.death.done()

    def kafka_problems(self) -> list[str]:
        users = {"relay": self.relay, **self.kafka_workers}
        return [f"{name}: {it.failure.code}" for name, it in users.items() if it and it.failure]


Tick = Callable[[], Awaitable[Sequence[BaseException]]]


@dataclass
class BackgroundJobs:
    """What the jobs role repeats."""

    reap: Tick
    reflect: Tick
    keep_house: Callable[[], Coroutine[Any, Any, None]]
    clean_up: Callable[[], Coroutine[Any, Any, None]]
    ledger: LedgerWriter


STACK = Capability[Stack]("api")
SCHEDULES = Capability[Tick]("schedules")
BACKGROUND_JOBS = Capability[BackgroundJobs]("chores")
SCHEDULER, JOBS = Capability[None]("scheduler"), Capability[None]("jobs")
"""Nothing to use, but something to start after and to stop before."""


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Stack]:
    """With no gateway."""
    async with Process(settings, components).running() as process:
        yield process.get(STACK)


def components(settings: Settings, process: Process, *, serves: bool = False) -> list[Component]:
    """`serves` is for a server, and not for a command or a client that opens the log itself."""
    below = core.components(settings, serves=serves)
    everything = [capability for it in below for capability in it.provides]
    essential, start = (
        partial(Component, essential=True, start_seconds=None),
        partial(_api, settings, process, serves),
    )
    found = [
        essential("api", start, provides=[STACK, SCHEDULES, BACKGROUND_JOBS], requires=everything)
    ]
    if "scheduler" in settings.roles:
        found.append(essential("scheduler", _scheduler, provides=[SCHEDULER], requires=[SCHEDULES]))
    if "jobs" in settings.roles:
        found.append(essential("jobs", _jobs, provides=[JOBS], requires=[BACKGROUND_JOBS, STORE]))
    return [*below, *found]


async def _api(settings: Settings, process: Process, serves: bool, scope: Scope) -> None:
    store, follower, needs = scope.get(STORE), scope.get(FOLLOWER), scope.component.requires
    signer = scope.get(SIGNER) if SIGNER in needs else None
    relay = scope.get(RELAY) if RELAY in needs else None
    projected = {name: scope.get(core.projected(name)) for name in store.builders}
    models = {name: it.model for name, it in projected.items()}
    log, owner = store.log, await asyncio.to_thread(home_owner, store.log)
    committer = Committer(log, follower.publish if settings.roles else lambda _: None)
    scope.defer(committer.close, "commits")
    ledger = signing.ledger_writer(settings, log, may_begin=serves and "jobs" in settings.roles)
    committer.on_withdrawal = ledger.committed
    executor = Executor(log, committer)
    scope.defer(executor.close, "snapshots")
    commands = SessionCommands(log, executor, approve_plans=settings.approve_plans)
    runs = RunCommands(log, executor)
    timing = Timing(settings.schedule_floor_seconds, settings.misfire_seconds)
    schedules = ScheduleCommands(log, executor, timing)
    tokens, access_log = Tokens(log, committer), AccessLog(committer)
    proofs = Proofs(log, signer.sign if signer else None)

    async def purge(caller: Caller, position: int) -> None:
        from minutebook.host.operations.local_copies import (
            remove_erased,  # Loads the runner's models.
        )

        await asyncio.to_thread(remove_erased, settings, log, caller.owner)
        await confirm_purge(log, models, caller, position)

    erasures = Erasures(log, executor, purge)
    erasing = Erasing(log, erasures, Holds(log, committer), proofs, models)
    others = proofs.handlers() | erasing.handlers() | Bundles(log, proofs, committer).handlers()
    expired = partial(retention.expired, log, models, settings.retention)
    cleanups = Cleanups(log, committer, commands, settings.retention, expired)
    others |= retention.handlers(cleanups)
    others |= Running(log, runs).handlers() | Dispatching(log, runs, follower).handlers()
    others |= Scheduling(log, schedules, models).handlers()
    proposals, attempts = ProposalCommands(log, executor), AttemptCommands(log, executor)
    remembering = Remembering(log, proposals, runs, models, follower)
    others |= Reviewing(log, proposals, attempts, models).handlers() | remembering.handlers()
    sizes = ContextSizes(remembering.measure)
    services = ServiceCommands(log, executor, sizes)
    serving = Serving(log, services, Channels(log, executor, sizes), models, follower)
    others |= serving.handlers()
    others |= Debugging(log, DebugCommands(log, executor), models).handlers()
    others |= Querying(log, models).handlers() | _operating(process, access_log)
    api = Dispatcher(log, commands, follower, models, Authorizer(log, access_log), tokens, others)
    workers = {name: it.kafka_worker for name, it in projected.items() if it.kafka_worker}
    inside = (owner, tokens, access_log, committer, follower, models, serving, ledger)
    scope.provide(STACK, Stack(process, store, api, *inside, signer, relay, workers))
    scope.provide(SCHEDULES, schedules.tick)
    tidying = partial(keep_house, log, [commands, schedules, services], erasures)
    cleaning = partial(clean_up, cleanups, owner, settings.retention_every_hours)
    scope.provide(
        BACKGROUND_JOBS, BackgroundJobs(runs.reap, attempts.tick, tidying, cleaning, ledger)
    )
    projects = core.projects_from_log(settings)
    if models and (projects or settings.roles != ["projector"]):
        look = partial(_look, models.values())
        scope.spawn(store.views.listen(VIEWS_CHANNEL, look, own=not projects), "checkpoints")
    if models and "projector" in settings.roles:
        scope.spawn(keep_scrubbed(log, models, owner), "_scrubbing")


async def _scheduler(scope: Scope) -> None:
    scope.spawn(keep_ticking("schedules", scope.get(SCHEDULES)), "scheduler")
    scope.provide(SCHEDULER, None)


async def _jobs(scope: Scope) -> None:
    jobs = scope.get(BACKGROUND_JOBS)
    await jobs.reap()  # A command alone may be over before the loop has begun.
    scope.spawn(keep_ticking("reaping", jobs.reap), "reaper")
    scope.spawn(jobs.keep_house(), "housekeeping")
    scope.spawn(keep_ticking("reflection", jobs.reflect), "reflection")
    scope.spawn(jobs.clean_up(), "cleanups")
    scope.spawn(jobs.ledger.run(), "ledger")
    scope.trouble = lambda: trouble_of(jobs.ledger.failure)
    scope.provide(JOBS, None)


def _look(models: Iterable[ReadModel]) -> None:
    for model in models:
        model.look()


def _operating(
    process: Process, access_log: AccessLog
) -> dict[Method[Any, Any], Callable[[Caller, Any], Awaitable[Any]]]:
    async def components(_caller: Caller, _query: object) -> Components:
        return process.components()

    async def report(caller: Caller, report: ReportReload) -> Reported:
        await access_log.reloaded(caller, report)
        return Reported()

    return {
        LIST_COMPONENTS: components,
        RELOAD: lambda caller, _: process.reload(partial(access_log.reloaded, caller)),
        REPORT_RELOAD: report,
    }
