"""Builds the API from the commands and the read models, and starts the background jobs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from minutebook.commands.audit.access_log import AccessLog
from minutebook.commands.debugging.commands import DebugCommands
from minutebook.commands.executor import Executor
from minutebook.commands.identity.groups import Groups
from minutebook.commands.identity.tokens import Tokens
from minutebook.commands.memory.proposals import ProposalCommands
from minutebook.commands.memory.reflection import AttemptCommands
from minutebook.commands.otlp.assembly import Assembly
from minutebook.commands.privacy.cleanups import Cleanups
from minutebook.commands.privacy.erasures import Erasures
from minutebook.commands.privacy.holds import Holds
from minutebook.commands.reparse.commands import ReparseCommands
from minutebook.commands.runs.commands import RunCommands
from minutebook.commands.schedules.commands import ScheduleCommands, Timing
from minutebook.commands.secrets.purges import Purges
from minutebook.commands.services.channels import Channels
from minutebook.commands.services.commands import ServiceCommands
from minutebook.commands.services.context_sizes import ContextSizes
from minutebook.commands.sessions.commands import SessionCommands
from minutebook.commands.sessions.imports import ImportCommands
from minutebook.commands.sessions.scores import ScoreCommands
from minutebook.commands.spend.budgets import Budgets
from minutebook.dispatch.context import Backend
from minutebook.dispatch.dispatcher import Dispatcher
from minutebook.dispatch.handlers.memory import measure
from minutebook.dispatch.proofs import Proofs
from minutebook.domain.events import Caller
from minutebook.host.home import home_owner
from minutebook.host.lifecycle.capabilities import Capability
from minutebook.host.lifecycle.components import Component, Scope, trouble_of
from minutebook.host.lifecycle.process import Process
from minutebook.host.operations import retention
from minutebook.host.operations.purge import confirm_purge, keep_scrubbed
from minutebook.host.settings import Settings
from minutebook.host.startup import core, signing
from minutebook.host.startup.core import ANCHORS, FOLLOWER, RELAY, SIGNER, STORE
from minutebook.host.store import Store
from minutebook.jobs.budgets import watch_budgets
from minutebook.jobs.housekeeping import clean_up, run_housekeeping
from minutebook.jobs.ledger_writer import LedgerWriter
from minutebook.jobs.signer import Signer
from minutebook.jobs.timers import keep_ticking
from minutebook.projections.engine.read_model import ReadModel
from minutebook.projections.usage.prices import Prices
from minutebook.projections.usage.session_spend import SessionSpend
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
    committer: Committer
    follower: Follower
    models: dict[str, ReadModel]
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
    reap: Tick
    reflect: Tick
    assemble: Tick
    run_housekeeping: Callable[[], Coroutine[Any, Any, None]]
    clean_up: Callable[[], Coroutine[Any, Any, None]]
    watch_budgets: Callable[[], Coroutine[Any, Any, None]]
    ledger: LedgerWriter


STACK = Capability[Stack]("api")
SCHEDULES = Capability[Tick]("schedules")
BACKGROUND_JOBS = Capability[BackgroundJobs]("background_jobs")
SCHEDULER, JOBS = Capability[None]("scheduler"), Capability[None]("jobs")
"""These capabilities carry no value. They only order start-up and shutdown."""


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Stack]:
    """Runs the API in this process, with no gateway in front of it."""
    async with Process(settings, components).running() as process:
        yield process.get(STACK)


def components(settings: Settings, process: Process, *, serves: bool = False) -> list[Component]:
    """The API's components. `serves` is false if a CLI command or a client opens the log itself."""
    below = core.components(settings, serves=serves)
    everything = [capability for it in below for capability in it.provides]
    essential = partial(Component, essential=True, start_seconds=None)
    start = partial(_api, settings, process, serves)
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
    tokens = Tokens(log, executor)
    scope.defer(tokens.uses.close, "uses of tokens")
    sessions = SessionCommands(log, executor, approve_plans=settings.approve_plans)
    timing = Timing(settings.schedule_floor_seconds, settings.misfire_seconds)
    sizes = ContextSizes(lambda *passage: measure(log, models["transcript"], *passage))
    expired = partial(retention.expired, log, models, settings.retention)

    async def purge(caller: Caller, position: int) -> None:
        from minutebook.host.operations.local_copies import remove_erased  # Slow to import.

        await asyncio.to_thread(remove_erased, settings, log, caller.owner)
        await confirm_purge(log, models, caller.scope, position)

    prices, usage = Prices(settings.prices), store.builders.get("usage")
    purges = Purges(log, executor, partial(confirm_purge, log, models))
    scope.defer(purges.close, "purges of secrets")
    proofs = Proofs(log)
    if signer:
        folder, has_timer = (
            signing.checkpoint_folder(settings),
            serves and settings.checkpoint_seconds,
        )
        wake = scope.get(ANCHORS).wake
        proofs = Proofs(log, signer.sign, wake, folder=folder, retries_refusal=not has_timer)
    backend = Backend(
        process=process,
        log=log,
        committer=committer,
        follower=follower,
        models=models,
        access_log=AccessLog(log, committer),
        proofs=proofs,
        tokens=tokens,
        groups=Groups(log, executor),
        sessions=sessions,
        imports=ImportCommands(log, executor),
        scores=ScoreCommands(log, executor),
        prices=prices,
        spend=SessionSpend(log, usage.tables if usage else None, prices),
        budgets=Budgets(log, executor),
        reparsing=ReparseCommands(log, executor),
        runs=RunCommands(log, executor),
        schedules=ScheduleCommands(log, executor, timing),
        proposals=ProposalCommands(log, executor),
        attempts=AttemptCommands(log, executor),
        services=ServiceCommands(log, executor, sizes),
        channels=Channels(log, executor, sizes),
        debugging=DebugCommands(log, executor),
        erasures=Erasures(log, executor, purge),
        purges=purges,
        holds=Holds(log, committer),
        cleanups=Cleanups(log, committer, sessions, settings.retention, expired),
    )
    workers = {name: it.kafka_worker for name, it in projected.items() if it.kafka_worker}
    parts = (Dispatcher(backend), owner, committer, follower, models, ledger, signer, relay)
    scope.provide(STACK, Stack(process, store, *parts, workers))
    scope.provide(SCHEDULES, backend.schedules.tick)
    tidying = partial(
        run_housekeeping,
        log,
        [sessions, backend.schedules, backend.services],
        [backend.erasures, purges],
    )
    cleaning = partial(clean_up, backend.cleanups, owner, settings.retention_every_hours)
    ticks = (backend.runs.reap, backend.attempts.tick, Assembly(log, committer, sessions).tick)
    jobs = BackgroundJobs(*ticks, tidying, cleaning, partial(watch_budgets, backend), ledger)
    scope.provide(BACKGROUND_JOBS, jobs)
    projects = core.projects_from_log(settings)
    if models and (projects or settings.roles != ["projector"]):
        look = partial(_look, models.values())
        scope.spawn(store.views.listen(VIEWS_CHANNEL, look, own=not projects), "checkpoints")
    if models and "projector" in settings.roles:
        scope.spawn(keep_scrubbed(log, models, owner.scope), "scrubbing")


async def _scheduler(scope: Scope) -> None:
    scope.spawn(keep_ticking("schedules", scope.get(SCHEDULES)), "scheduler")
    scope.provide(SCHEDULER, None)


async def _jobs(scope: Scope) -> None:
    jobs = scope.get(BACKGROUND_JOBS)
    await jobs.reap()  # A short command may exit before the loop's first round.
    scope.spawn(keep_ticking("reaping", jobs.reap), "reaper")
    scope.spawn(jobs.run_housekeeping(), "housekeeping")
    scope.spawn(keep_ticking("reflection", jobs.reflect), "reflection")
    scope.spawn(keep_ticking("otlp_assembly", jobs.assemble), "otlp_assembly")
    scope.spawn(jobs.clean_up(), "cleanups")
    scope.spawn(jobs.watch_budgets(), "budgets")
    scope.spawn(jobs.ledger.run(), "ledger")
    scope.trouble = lambda: trouble_of(jobs.ledger.failure)
    scope.provide(JOBS, None)


def _look(models: Iterable[ReadModel]) -> None:
    for model in models:
        model.look()
