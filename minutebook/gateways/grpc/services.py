"""The API as gRPC handlers."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

import grpc

from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.gateways.api import Api
from minutebook.gateways.auth import HomeToken
from minutebook.gateways.grpc.appends import AppendStream
from minutebook.gateways.grpc.failures import CallerGone, reported
from minutebook.wire import methods, protobuf
from minutebook.wire.grpc_status import to_status
from minutebook.wire.methods import Method

Context = grpc.aio.ServicerContext[bytes, bytes]


class Services:
    """Requests arrive as bytes and are parsed only once the caller is known."""

    def __init__(self, api: Api, credential: HomeToken) -> None:
        self._api = api
        self._credential = credential
        self._streams: set[asyncio.Task[Any]] = set()
        self._draining = False
        self._calls = 0
        self._idle = asyncio.Event()
        self._idle.set()

    def handlers(self) -> dict[str, dict[str, Any]]:
        """By service and method."""
        table: dict[str, dict[str, Any]] = defaultdict(dict)
        for method in methods.UNARY:
            unary: Any = grpc.unary_unary_rpc_method_handler(self._unary(method))
            table[method.service][method.name] = unary
        table["EventService"]["Watch"] = grpc.unary_stream_rpc_method_handler(self._watch)
        appends: Any = grpc.stream_stream_rpc_method_handler(self._append_stream)
        table["SessionService"]["AppendStream"] = appends
        return {f"minutebook.v1.{service}": handlers for service, handlers in table.items()}

    async def drain(self) -> None:
        """End the streams, which would never end by themselves, and wait for the other calls."""
        self._draining = True
        for task in self._streams:
            task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(limits.DRAIN_SECONDS.value):
                await self._idle.wait()

    @asynccontextmanager
    async def _answering(self, context: Context) -> AsyncIterator[Caller]:
        headers: dict[str, Any] = dict(context.invocation_metadata() or ())
        try:
            with self._counted():
                yield self._credential.authenticate(
                    headers.get("authorization", ""), headers.get("traceparent", "")
                )
        except Exception as error:
            with suppress(CallerGone):
                await context.abort(*to_status(reported(error)))

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self._calls += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._calls -= 1
            if not self._calls:
                self._idle.set()

    def _unary(self, method: Method[Any, Any]) -> Callable[[bytes, Context], Awaitable[bytes]]:
        async def handle(data: bytes, context: Context) -> bytes:
            async with self._answering(context) as caller:
                response = await self._api.call(caller, method, _request(method, data))
                return _response(method, response)

        return handle

    async def _watch(self, data: bytes, context: Context) -> None:
        async def send(caller: Caller) -> None:
            async with aclosing(self._api.watch(caller, _request(methods.WATCH, data))) as watch:
                async for frames in watch:
                    await context.write(_response(methods.WATCH, frames))

        async with self._answering(context) as caller:
            with suppress(CallerGone):
                await self._until_drained(send(caller))

    async def _append_stream(self, frames: AsyncIterator[bytes], context: Context) -> None:
        async with self._answering(context) as caller:
            append = partial(self._api.call, caller, methods.APPEND)
            async with AppendStream(append, context.write) as stream:
                await self._until_drained(stream.receive(frames))

    async def _until_drained(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._streams.add(task)
        if self._draining:
            task.cancel()
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            self._streams.discard(task)
        if task.cancelled():
            raise errors.Unavailable("The server is shutting down; reconnect and resume.")
        task.result()


def _request(method: Method[Any, Any], data: bytes) -> Any:
    limits.REQUEST_BYTES.check(len(data))
    return protobuf.decode(protobuf.parse(data, f"{method.name}Request"), method.request)


def _response(method: Method[Any, Any], response: Any) -> bytes:
    return bytes(protobuf.encode(response, f"{method.name}Response").SerializeToString())
