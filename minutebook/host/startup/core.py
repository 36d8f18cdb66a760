"""The components of every process that opens the store, from the database to the read models."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from minutebook.host import home, store
from minutebook.host.lifecycle.capabilities import Capability
from minutebook.host.lifecycle.components import Component, Scope, trouble_of
from minutebook.host.monitoring.log_monitor import LogMonitor
from minutebook.host.settings import Settings
from minutebook.host.startup import signing
from minutebook.host.startup.anchors import configured_anchors
from minutebook.host.store import Store
from minutebook.jobs.anchoring import Anchoring
from minutebook.jobs.housekeeping import forget_destroyed_keys
from minutebook.jobs.signer import Signer
from minutebook.projections.engine.log_worker import follow_log, run_upkeep
from minutebook.projections.engine.read_model import ReadModel
from minutebook.store.database import LOG_CHANNEL, Database
from minutebook.store.keys.sealing import KeyWrapper
from minutebook.store.log.event_log import Log
from minutebook.stream.follower import Follower

if TYPE_CHECKING:
    from minutebook.projections.engine.kafka_worker import KafkaWorker
    from minutebook.stream.record_verification import RecordVerifier
    from minutebook.stream.relay import Relay


class Projected(NamedTuple):
    model: ReadModel
    kafka_worker: "KafkaWorker | None"


DATABASE = Capability[Database]("store", irreplaceable=True)
KEYS = Capability[KeyWrapper]("keys", irreplaceable=True)
STORE = Capability[Store]("log", irreplaceable=True)
FOLLOWER = Capability[Follower]("follower")
SIGNER = Capability[Signer]("signer")
ANCHORS = Capability[Anchoring]("anchors")
RECORD_VERIFIER: "Capability[RecordVerifier]" = Capability("record_verifier")
RELAY: "Capability[Relay]" = Capability("relay")


def projected(name: str) -> Capability[Projected]:
    return Capability(f"projection:{name}")


def essential(
    settings: Settings,
    start: Callable[[Settings, Scope], Awaitable[None]],
    provides: Capability[Any],
    /,
    *requires: Capability[Any],
    **more: Any,
) -> Component:
    """Declare an essential component, named after the one capability that it provides."""
    about = {"provides": [provides], "requires": requires, "essential": True, **more}
    about["start_seconds"] = None  # Migrations can be slow, and have their own timeouts.
    return Component(provides.name, partial(start, settings), **about)


def components(settings: Settings, *, serves: bool) -> list[Component]:
    found = [
        essential(settings, partial(_database, serves), DATABASE),
        essential(
            settings, _keys, KEYS, DATABASE, settings=settings.plugins.get(settings.key_provider)
        ),
        essential(settings, partial(_log, serves), STORE, DATABASE, KEYS),
        essential(settings, _follower, FOLLOWER, STORE),
    ]
    fed_by: list[Capability[Any]] = [FOLLOWER]
    if "projector" in settings.roles and settings.kafka_bootstrap:
        found.append(essential(settings, _record_verifier, RECORD_VERIFIER, STORE))
        fed_by = [RECORD_VERIFIER]
    for each in store.wanted_projections(settings) if _has_read_models(settings) else ():
        start, own = partial(_projection, each.name), projected(each.name)
        found.append(essential(settings, start, own, STORE, *fed_by, version=each.shape))
    if not settings.roles or "jobs" in settings.roles:
        found.append(essential(settings, _signer, SIGNER, STORE))
        found.append(essential(settings, partial(_anchors, serves), ANCHORS, STORE))
    if "relay" in settings.roles and settings.kafka_bootstrap:
        found.append(essential(settings, _relay, RELAY, STORE))
    return found


def projects_from_log(settings: Settings) -> bool:
    return "projector" in settings.roles and not settings.kafka_bootstrap


def _has_read_models(settings: Settings) -> bool:
    return not settings.roles or bool({*settings.roles} - {"relay", "scheduler"})


async def _database(serves: bool, settings: Settings, scope: Scope) -> None:
    database = await asyncio.to_thread(store.open_database, settings, serves=serves)
    scope.defer(database.close, "connections")
    scope.provide(DATABASE, database)


async def _keys(settings: Settings, scope: Scope) -> None:
    scope.provide(KEYS, await asyncio.to_thread(home.master_key, settings, scope.get(DATABASE)))


async def _log(serves: bool, settings: Settings, scope: Scope) -> None:
    exits = await scope.enter(ExitStack(), "read models")

    def open_all() -> Store:
        log = Log(scope.get(DATABASE), scope.get(KEYS))
        opened = exits.enter_context(
            store.around(log, settings, read_models=_has_read_models(settings))
        )
        home.home_owner(log)  # Raises on a wrong master key, before any worker starts.
        return opened

    scope.provide(STORE, opened := await asyncio.to_thread(open_all))
    scope.spawn(forget_destroyed_keys(opened.log), "keys")
    connect = partial(store.log_database, settings, primary=True)
    monitor = LogMonitor(settings, opened.log.database, connect, opened.seen_events, serves=serves)
    scope.spawn(monitor.run(), "log_monitor")


async def _follower(settings: Settings, scope: Scope) -> None:
    log = scope.get(STORE).log
    scope.provide(FOLLOWER, follower := await asyncio.to_thread(Follower, log))
    if projects_from_log(settings) or {"gateway", "runner"} & {*settings.roles}:
        scope.spawn(follower.run(), "follower")
        scope.spawn(log.database.listen(LOG_CHANNEL, follower.look), "follower_wakeup")


async def _record_verifier(_: Settings, scope: Scope) -> None:
    from minutebook.stream.record_verification import RecordVerifier

    scope.provide(RECORD_VERIFIER, RecordVerifier(scope.get(STORE).log))


async def _projection(name: str, settings: Settings, scope: Scope) -> None:
    log, builder = scope.get(STORE).log, scope.get(STORE).builders[name]
    model, worker = ReadModel(builder), None
    task = projected(name).name  # The prefix keeps a plugin's name from clashing with other tasks.
    if projects_from_log(settings):
        scope.spawn(follow_log(model, scope.get(FOLLOWER)), task)
    elif "projector" in settings.roles:
        from minutebook.projections.engine.kafka_worker import KafkaWorker

        worker = KafkaWorker(model, log, settings.topic(), scope.get(RECORD_VERIFIER))
        scope.spawn(_in_thread(worker.run), task)
    if "projector" in settings.roles:
        scope.spawn(run_upkeep(builder, log.database), f"{task}:upkeep")
    scope.trouble = lambda: trouble_of(model.failure or (worker.failure if worker else None))
    scope.provide(projected(name), Projected(model, worker))


async def _signer(settings: Settings, scope: Scope) -> None:
    scope.provide(SIGNER, signer := signing.signer(settings, scope.get(STORE).log))
    scope.trouble = lambda: trouble_of(signer.failure)
    if settings.roles and settings.checkpoint_seconds:
        scope.spawn(_in_thread(partial(signer.run, settings.checkpoint_seconds)), "signer")
    if settings.kafka_bootstrap:
        from minutebook.stream.checkpoint_publisher import CheckpointPublisher

        scope.spawn(
            _in_thread(CheckpointPublisher(settings.topic(), lambda: signer.latest).run),
            "announcer",
        )


async def _anchors(serves: bool, settings: Settings, scope: Scope) -> None:
    database = scope.get(STORE).log.database
    job = Anchoring(database, configured_anchors(settings, database), serves=serves)
    if serves or job.anchors:
        await asyncio.to_thread(job.enrol)
    for anchor in job.anchors:
        scope.spawn(job.run(anchor), f"anchor:{anchor.name}")
    scope.provide(ANCHORS, job)


async def _relay(settings: Settings, scope: Scope) -> None:
    from minutebook.stream.relay import Relay

    log = scope.get(STORE).log
    scope.provide(RELAY, relay := Relay(log.database, log.rows, settings.topic()))
    scope.trouble = lambda: trouble_of(relay.failure)
    scope.spawn(_in_thread(relay.run), "relay")
    scope.spawn(log.database.listen(LOG_CHANNEL, relay.log_grew.set, own=True), "relay_wakeup")


async def _in_thread(run: Callable[[threading.Event], None]) -> None:
    """Run a blocking loop in its own thread. Cancelling asks the loop to stop, and waits for it."""
    stop, thread = threading.Event(), ThreadPoolExecutor(1, thread_name_prefix="minutebook-kafka")
    done = asyncio.wrap_future(thread.submit(run, stop))
    try:
        await asyncio.shield(done)
    finally:
        stop.set()
        await asyncio.wait([done])
        thread.shutdown(wait=False)
