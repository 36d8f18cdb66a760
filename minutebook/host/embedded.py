"""The whole stack inside a client's own process, with no socket in between."""

import asyncio
import concurrent.futures.thread  # noqa: F401  Its exit hook must be older than ours.
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from typing import Any, TypeVar

from minutebook import process_forks
from minutebook.domain import errors
from minutebook.host.settings import Settings
from minutebook.host.stack import Stack, running
from minutebook.wire.methods import Method, Request, Response
from minutebook.wire.models import Frames, WatchEvents

T = TypeVar("T")

_open: "dict[Embedded, asyncio.AbstractEventLoop]" = {}


class Embedded:
    """As with a server, every failure has a code and no call outlives the stack."""

    def __init__(self, stack: Stack, exits: AsyncExitStack, write_only: bool) -> None:
        self._write_only = write_only
        self._stack = stack
        self._exits = exits
        self._calls: set[asyncio.Task[Any]] = set()
        self._closed = False
        _open[self] = asyncio.get_running_loop()
        process_forks.in_child(self._leave_to_parent)
        stack.process.assembly.death.add_done_callback(lambda _: self._interrupt())

    @classmethod
    async def start(cls, home: Path) -> "Embedded":
        process_forks.refuse_if_work_was_cut()
        exits = AsyncExitStack()
        with process_forks.no_fork():
            settings = Settings.load(home)
            if settings.database_url:
                # Here, and not in a thread that a fork could cut off in the middle of it.
                import minutebook.store.postgres  # noqa: F401
        settings.roles = [] if settings.write_only else ["projector", "jobs"]
        # A process that comes and goes would rebalance the workers' groups each time.
        settings.kafka_bootstrap = ""
        if settings.database_url:
            # Unasked, it could make the log's one signing key in a home that no server can read.
            settings.checkpoint_seconds = 0
        return cls(await exits.enter_async_context(running(settings)), exits, settings.write_only)

    async def call(self, method: Method[Request, Response], request: Request) -> Response:
        return await self._run(lambda: self._stack.api.call(self._stack.owner, method, request))

    async def watch(self, request: WatchEvents) -> AsyncGenerator[Frames, None]:
        if self._write_only:
            raise errors.Misconfigured("A write_only process does not follow the log.")
        async with aclosing(self._stack.api.watch(self._stack.owner, request)) as watch:
            while frames := await self._run(lambda: anext(watch, None)):
                yield frames.model_copy(deep=True)  # Other watchers may share their dicts.

    async def close(self) -> None:
        self._closed = True
        _open.pop(self, None)
        self._interrupt()
        if self._calls:
            await asyncio.wait(self._calls)
        await self._exits.aclose()

    def _leave_to_parent(self) -> None:
        self._closed = True
        _open.pop(self, None)

    def _interrupt(self) -> None:
        for call in self._calls:
            call.cancel()

    async def _run(self, work: Callable[[], Awaitable[T]]) -> T:
        """In a task of its own, which can be cancelled without cancelling the caller."""
        self._calls.add(call := asyncio.create_task(self._coded(work)))
        call.add_done_callback(self._calls.discard)
        try:
            return await call
        except asyncio.CancelledError:
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            raise errors.Unavailable from None

    async def _coded(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._closed:
            raise errors.Unavailable
        try:
            self._stack.process.raise_if_dead()
            return await work()
        except errors.MinutebookError:
            raise
        except Exception as error:
            raise errors.MinutebookError("The embedded store failed unexpectedly.") from error


def _close_all() -> None:
    for embedded, loop in list(_open.items()):
        if loop.is_running():
            asyncio.run_coroutine_threadsafe(embedded.close(), loop).result()


# For a client that is never closed. `atexit` would be too late: before it, Python waits for
# the stack's pooled threads, and they for the stack to stop.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]
