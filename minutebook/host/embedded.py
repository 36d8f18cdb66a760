"""The whole stack inside a client's own process, with no socket in between."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from pathlib import Path

from minutebook.host.settings import Settings
from minutebook.host.stack import Stack, running
from minutebook.wire.methods import Method, Request, Response
from minutebook.wire.models import Frames, WatchEvents


class Embedded:
    def __init__(self, stack: Stack, exits: AsyncExitStack) -> None:
        self._stack = stack
        self._exits = exits

    @classmethod
    async def start(cls, home: Path) -> "Embedded":
        exits = AsyncExitStack()
        settings = Settings.load(home, roles=["projector", "jobs"])
        return cls(await exits.enter_async_context(running(settings)), exits)

    async def call(self, method: Method[Request, Response], request: Request) -> Response:
        self._stack.raise_if_dead()
        return await self._stack.api.call(self._stack.owner, method, request)

    def watch(self, request: WatchEvents) -> AsyncGenerator[Frames, None]:
        self._stack.raise_if_dead()
        return self._stack.api.watch(self._stack.owner, request)

    async def close(self) -> None:
        await self._exits.aclose()
