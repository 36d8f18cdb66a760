"""Wires the store, the commands, the workers and the API into one running whole."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from minutebook.commands.attempts import AttemptCommands
from minutebook.commands.channels import Channels
from minutebook.commands.cleanups import Cleanups
from minutebook.commands.debugging import DebugCommands
from minutebook.commands.erasures import Erasures
from minutebook.commands.executor import Executor
from minutebook.commands.holds import Holds
from minutebook.commands.journal import Journal
from minutebook.commands.proposals import ProposalCommands
from minutebook.commands.runs import RunCommands
from minutebook.commands.schedules import ScheduleCommands, Timing
from minutebook.commands.services import ServiceCommands
from minutebook.commands.sessions import SessionCommands
from minutebook.commands.sizes import Sizes
from minutebook.commands.tokens import Tokens
from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.gateways.access import Gate
from minutebook.gateways.api import Api
from minutebook.gateways.debugging import Debugging
from minutebook.gateways.dispatching import Dispatching
from minutebook.gateways.erasing import Erasing
from minutebook.gateways.proofs import Proofs
from minutebook.gateways.remembering import Remembering
from minutebook.gateways.reviewing import Reviewing
from minutebook.gateways.running import Running
from minutebook.gateways.scheduling import Scheduling
from minutebook.gateways.serving import Serving
from minutebook.host import retaining, signing
from minutebook.host.purging import confirm_purge
from minutebook.host.settings import Settings
from minutebook.host.store import Store, home_owner, opened
from minutebook.jobs.housekeeping import clean_up, forget_destroyed_keys, keep_house, keep_ledger
from minutebook.jobs.signer import Signer
from minutebook.jobs.timers import keep_ticking
from minutebook.projections.read_model import ReadModel
from minutebook.projections.worker import follow_log, keep_up
from minutebook.store.committer import Committer
from minutebook.store.database import LOG_CHANNEL, VIEWS_CHANNEL
from minutebook.stream.follower import Follower

if TYPE_CHECKING:
    from minutebook.projections.kafka_worker import KafkaWorker
    from minutebook.stream.relay import Relay

Loops = dict[str, Coroutine[Any, Any, None]]


@dataclass
class Stack:
    store: Store
    api: Api
    owner: Caller
    tokens: Tokens
    journal: Journal
    committer: Committer
    follower: Follower
    models: dict[str, ReadModel]
    serving: Serving
    signer: Signer | None = None
    relay: "Relay | None" = None
    kafka_workers: "dict[str, KafkaWorker]" = field(default_factory=dict)
    tasks: list[asyncio.Task[None]] = field(default_factory=list)
    """Loops that never return. One that is done has died."""

    def problems(self) -> list[str]:
        stuck = [f"{m.name}: {m.failure.code}" for m in self.models.values() if m.failure]
        return stuck + [f"{task.get_name()}: stopped" for task in self.tasks if task.done()]

    def kafka_problems(self) -> list[str]:
        users = {"relay": self.relay, **self.kafka_workers}
        return [f"{name}: {it.failure.code}" for name, it in users.items() if it and it.failure]

    def raise_if_dead(self) -> None:
        for task in self.tasks:
            if task.done() and not task.cancelled():
                task.result()


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Stack]:
    async with AsyncExitStack() as exits:
        try:
            store, owner, follower = await asyncio.to_thread(_open, settings, exits)
        except OSError as error:
            raise errors.from_os_error(error) from None
        log = store.log
        committer = Committer(log.recorder, follower.publish if settings.roles else lambda _: None)
        exits.push_async_callback(committer.close)
        executor = Executor(log, committer)
        exits.push_async_callback(executor.close)
        commands = SessionCommands(log, executor, approve_plans=settings.approve_plans)
        runs = RunCommands(log, executor)
        timing = Timing(settings.schedule_floor_seconds, settings.misfire_seconds)
        schedules = ScheduleCommands(log, executor, timing)
        models = {name: ReadModel(builder) for name, builder in store.builders.items()}
        tokens, journal = Tokens(log, committer), Journal(committer)
        signer = signing.signer(settings, log)
        proofs = Proofs(log, signer.sign if signer else None)
        erasures = Erasures(log, executor, partial(confirm_purge, log, models))
        erasing = Erasing(log, erasures, Holds(log, committer), proofs, models)
        others = proofs.handlers() | erasing.handlers()
        expired = partial(retaining.expired, log, models, settings.retention)
        cleanups = Cleanups(log, committer, commands, settings.retention, expired)
        others |= retaining.handlers(cleanups)
        others |= Running(log, runs).handlers() | Dispatching(log, runs, follower).handlers()
        others |= Scheduling(log, schedules, models).handlers()
        proposals, attempts = ProposalCommands(log, executor), AttemptCommands(log, executor)
        remembering = Remembering(log, proposals, runs, models, follower)
        others |= Reviewing(log, proposals, attempts, models).handlers() | remembering.handlers()
        sizes = Sizes(remembering.measure)
        services = ServiceCommands(log, executor, sizes)
        serving = Serving(log, services, Channels(log, executor, sizes), models, follower)
        others |= serving.handlers()
        others |= Debugging(log, DebugCommands(log, executor), models).handlers()
        api = Api(log, commands, follower, models, Gate(log, journal), tokens, others)
        stack = Stack(
            store, api, owner, tokens, journal, committer, follower, models, serving, signer
        )
        loops = _kafka_loops(stack, settings) if settings.kafka_bootstrap else {}
        loops |= _log_loops(stack, settings)
        loops["keys"] = forget_destroyed_keys(log)
        if "scheduler" in settings.roles:
            loops["scheduler"] = keep_ticking("schedules", schedules.tick)
        if "jobs" in settings.roles:
            await runs.reap()  # A command alone may be over before the loop has begun.
            loops["reaper"] = keep_ticking("reaping", runs.reap)
            loops["housekeeping"] = keep_house(log, [commands, schedules, services], erasures)
            loops["reflection"] = keep_ticking("reflection", attempts.tick)
            loops["cleanups"] = clean_up(cleanups, owner, settings.retention_every_hours)
            loops["ledger"] = keep_ledger(signing.ledger_keeper(settings, log))
            if signer and settings.checkpoint_seconds:
                loops["signer"] = _in_thread(partial(signer.run, settings.checkpoint_seconds))
        stack.tasks += [asyncio.create_task(loop, name=name) for name, loop in loops.items()]
        try:
            yield stack
        finally:
            for task in stack.tasks:
                task.cancel()
            await asyncio.gather(*stack.tasks, return_exceptions=True)


def _open(settings: Settings, exits: AsyncExitStack) -> tuple[Store, Caller, Follower]:
    reads = not settings.roles or bool({*settings.roles} - {"relay", "scheduler"})
    store = exits.enter_context(opened(settings, read_models=reads))
    return store, home_owner(store.log), Follower(store.log)


def _log_loops(stack: Stack, settings: Settings) -> Loops:
    def look() -> None:
        for model in stack.models.values():
            model.look()

    loops: Loops = {}
    projects = "projector" in settings.roles and not settings.kafka_bootstrap
    if projects:
        loops |= {name: follow_log(model, stack.follower) for name, model in stack.models.items()}
    for name, builder in stack.store.builders.items() if "projector" in settings.roles else ():
        loops[f"{name}_upkeep"] = keep_up(builder, stack.store.log.database)
    if projects or {"gateway", "runner"} & {*settings.roles}:
        loops["follower"] = stack.follower.run()
        loops["follower_wakeup"] = stack.store.log.database.listen(LOG_CHANNEL, stack.follower.look)
    if stack.models and (projects or settings.roles != ["projector"]):
        loops["checkpoints"] = stack.store.views.listen(VIEWS_CHANNEL, look, own=not projects)
    return loops


def _kafka_loops(stack: Stack, settings: Settings) -> Loops:
    from minutebook.projections.kafka_worker import KafkaWorker
    from minutebook.stream.announcer import Announcer
    from minutebook.stream.relay import Relay
    from minutebook.stream.vetting import Vetting

    log, topic, vetting = stack.store.log, settings.topic(), Vetting(stack.store.log)
    loops: Loops = {}
    if "relay" in settings.roles:
        stack.relay = relay = Relay(log.database, log.recorder, topic)
        loops["relay"] = _in_thread(relay.run)
        loops["relay_wakeup"] = log.database.listen(LOG_CHANNEL, relay.log_grew.set, own=True)
    if signer := stack.signer:
        loops["announcer"] = _in_thread(Announcer(topic, lambda: signer.latest).run)
    for name, model in stack.models.items() if "projector" in settings.roles else ():
        stack.kafka_workers[name] = worker = KafkaWorker(model, log, topic, vetting)
        loops[name] = _in_thread(worker.run)
    return loops


async def _in_thread(run: Callable[[threading.Event], None]) -> None:
    """`kafka-python` blocks. Cancelling this asks the thread to stop, and waits for it."""
    stop, thread = threading.Event(), ThreadPoolExecutor(1, thread_name_prefix="minutebook-kafka")
    done = asyncio.wrap_future(thread.submit(run, stop))
    try:
        await asyncio.shield(done)
    finally:
        stop.set()
        await asyncio.wait([done])
        thread.shutdown(wait=False)
