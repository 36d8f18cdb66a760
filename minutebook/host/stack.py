"""Wires the store, the commands, the workers and the API into one running whole."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from minutebook.commands.executor import Executor
from minutebook.commands.sessions import SessionCommands
from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.gateways.api import Api
from minutebook.host import home
from minutebook.host.settings import Settings
from minutebook.jobs.housekeeping import keep_house
from minutebook.projections import history, inventory, search, usage
from minutebook.projections.worker import Worker
from minutebook.store.committer import Committer
from minutebook.store.directory import caller_for
from minutebook.store.log import Log
from minutebook.stream.follower import Follower


@dataclass(frozen=True)
class Stack:
    api: Api
    owner: Caller
    workers: dict[str, Worker]
    tasks: list[asyncio.Task[None]]
    """Loops that never return. One that is done has died."""

    def problems(self) -> list[str]:
        stuck = [f"{w.name}: {w.failure.code}" for w in self.workers.values() if w.failure]
        return stuck + [f"{task.get_name()}: stopped" for task in self.tasks if task.done()]

    def raise_if_dead(self) -> None:
        for task in self.tasks:
            if task.done() and not task.cancelled():
                task.result()


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Stack]:
    async with AsyncExitStack() as exits:
        try:
            log, owner, follower, workers = await asyncio.to_thread(_open, settings, exits)
        except OSError as error:
            raise errors.from_os_error(error) from None
        committer = Committer(log.recorder, follower.publish if settings.roles else lambda _: None)
        exits.push_async_callback(committer.close)
        executor = Executor(log, committer)
        exits.push_async_callback(executor.close)
        commands = SessionCommands(log, executor)
        loops: dict[str, Coroutine[Any, Any, None]] = {}
        if settings.roles:
            loops["follower"] = follower.run()
        if "projector" in settings.roles:
            loops |= {name: worker.run() for name, worker in workers.items()}
        if "jobs" in settings.roles:
            loops["housekeeping"] = keep_house(log, commands)
        tasks = [asyncio.create_task(loop, name=name) for name, loop in loops.items()]
        try:
            yield Stack(Api(log, commands, follower, workers), owner, workers, tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def _open(
    settings: Settings, exits: AsyncExitStack
) -> tuple[Log, Caller, Follower, dict[str, Worker]]:
    log = home.open_log(settings)
    exits.callback(log.database.close)
    owner = caller_for(log, tenant="default", issuer="home", subject="owner")
    log.key(owner.owner)  # A wrong master key fails here, rather than in the first call.
    follower, folder = Follower(log), home.views_folder(settings)
    projections = [inventory.PROJECTION, history.PROJECTION, usage.PROJECTION]
    if settings.search:
        projections.append(search.PROJECTION)
    else:
        search.PROJECTION.remove(folder)
    workers = {}
    for projection in projections:
        worker = workers[projection.name] = Worker(projection, folder, log, follower)
        exits.callback(worker.database.close)
    return log, owner, follower, workers
