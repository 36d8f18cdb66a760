"""Runs an `AsyncClient` on an event loop in a thread of its own, for callers that block."""

import asyncio
import functools
import selectors
import threading
from collections.abc import Callable, Coroutine, Generator, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, Concatenate, ParamSpec, TypeVar

from minutebook import process_forks
from minutebook.client.asynchronous import AsyncClient
from minutebook.client.paged_results import Items
from minutebook.client.transport.connection import closed_error

P = ParamSpec("P")
T = TypeVar("T")


def blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BackgroundLoop", P], T]:
    def call(self: "BackgroundLoop", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(method(self._client, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


def iterating(
    method: Callable[Concatenate[AsyncClient, P], Items[T]],
) -> Callable[Concatenate["BackgroundLoop", P], Generator[T, None, None]]:
    def iterate(
        self: "BackgroundLoop", /, *args: P.args, **kwargs: P.kwargs
    ) -> Generator[T, None, None]:
        pages = method(self._client, *args, **kwargs).pages

        async def next_page() -> Sequence[T] | None:
            return await anext(pages, None)

        # If the caller stops early, asyncio closes `pages` when it is garbage collected.
        while (page := self._run(next_page())) is not None:
            yield from page

    functools.update_wrapper(iterate, method)
    return iterate


class _Selector(selectors.DefaultSelector):
    """Allows a fork only while the loop is idle in `select`, when its thread holds no lock."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        process_forks.leave(threading.get_ident())
        try:
            return super().select(timeout)
        finally:
            process_forks.enter()


class _Loop(asyncio.SelectorEventLoop):
    """Makes a fork also wait for the work that this loop runs in executor threads."""

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        return super().run_in_executor(executor, process_forks.no_fork()(func), *args)


class _Running:
    """Runs a client's event loop in a background thread until `closing` is set."""

    def __init__(self, client: AsyncClient) -> None:
        self.loop = _Loop(_Selector())
        self.closing = asyncio.Event()
        self.thread = threading.Thread(
            target=self._serve, args=[client], name="minutebook-client", daemon=True
        )
        self.thread.start()

    def _serve(self, client: AsyncClient) -> None:
        async def until_closed() -> None:
            async with client:
                await self.closing.wait()

        with process_forks.no_fork(), asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(until_closed())


class BackgroundLoop:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._closed = False
        # Keeps `close` from racing a submission. Work sent to a stopped loop would never finish.
        self._submitting = threading.Lock()
        self._running: _Running | None = _Running(self._client)
        process_forks.in_child(self._leave_to_parent)

    def close(self) -> None:
        """Stops the loop. Calls in progress on other threads fail with `misconfigured`."""
        with self._submitting:
            if (running := self._running) and not self._closed:
                running.loop.call_soon_threadsafe(running.closing.set)
            self._closed = True
        if running:
            running.thread.join()

    def _leave_to_parent(self) -> None:
        """In a forked child, drops the parent's loop. The child's first call starts a new one."""
        process_forks.abandon(self._running)
        self._running, self._submitting = None, threading.Lock()

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._submitting:
            if self._closed:
                work.close()
                raise closed_error()
            self._running = self._running or _Running(self._client)
            return asyncio.run_coroutine_threadsafe(work, self._running.loop)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        future = self._start(work)
        try:
            return future.result()
        except CancelledError:
            raise closed_error() from None
        finally:
            future.cancel()
