"""A runner as a process of its own, or as one role of a server's."""

import asyncio
import logging
import signal
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from minutebook.client.asynchronous import AsyncClient
from minutebook.domain.events import Caller
from minutebook.domain.identity import HOME_ISSUER
from minutebook.host.settings import Settings
from minutebook.runner.service import Runner
from minutebook.wire.methods import Method, Request, Response
from minutebook.wire.models import Frames, WatchEvents

# A runner of its own has no use for the server's half of the package.
if TYPE_CHECKING:
    from minutebook.gateways.api import Api
    from minutebook.host.stack import Stack

_CALL_SECONDS = 60
_logger = logging.getLogger("minutebook")


@dataclass
class _Inside:
    """Reaches the API under the same rules as a runner with a token does."""

    api: "Api"
    caller: Caller

    async def call(self, method: Method[Request, Response], request: Request) -> Response:
        return await self.api.call(self.caller, method, request)

    def watch(self, request: WatchEvents) -> AsyncGenerator[Frames, None]:
        return self.api.watch(self.caller, request)

    async def close(self) -> None:
        pass


@asynccontextmanager
async def runner_role(stack: "Stack", settings: Settings) -> AsyncIterator[None]:
    """Serves the home's own tenant, as a principal of its own."""
    from minutebook.store.directory import caller_for

    who = (stack.owner.tenant, HOME_ISSUER, "runner")
    caller = await asyncio.to_thread(caller_for, stack.store.log, *who)
    caller = replace(caller, role="runner", credential=stack.owner.credential)
    book = AsyncClient.over(_Inside(stack.api, caller), settings.home)
    async with Runner(book, settings).serving() as serving:
        stack.tasks.append(serving)
        yield


async def run_alone(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    # A write outlasts any outage that the lease does.
    server, patience = settings.server or None, max(settings.lease_seconds, _CALL_SECONDS)
    async with AsyncClient(server, home=settings.home, timeout_seconds=patience) as book:
        runner = Runner(book, settings)
        async with runner.serving() as serving:
            about = {"runner": runner.name, "harnesses": list(settings.harnesses)}
            _logger.info("ready", extra=about)
            stopping = asyncio.create_task(stop.wait())
            await asyncio.wait([stopping, serving], return_when=asyncio.FIRST_COMPLETED)
            _logger.info("draining")
    _logger.info("stopped")
