"""The API as gRPC handlers."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any

import grpc

from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.gateways.api import Api
from minutebook.gateways.auth import HomeToken
from minutebook.wire import methods, protobuf
from minutebook.wire.grpc_status import to_status
from minutebook.wire.methods import Method

Context = grpc.aio.ServicerContext[bytes, bytes]

_logger = logging.getLogger("minutebook")


class Services:
    """Requests arrive as bytes and are parsed only once the caller is known."""

    def __init__(self, api: Api, credential: HomeToken) -> None:
        self._api = api
        self._credential = credential
        self._streams: set[asyncio.Task[Any]] = set()
        self._draining = False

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

    def drain(self) -> None:
        """End the streams, which would never end by themselves. Appends under way finish."""
        self._draining = True
        for task in self._streams:
            task.cancel()

    @asynccontextmanager
    async def _answering(self, context: Context) -> AsyncIterator[Caller]:
        headers: dict[str, Any] = dict(context.invocation_metadata() or ())
        try:
            yield self._credential.authenticate(
                headers.get("authorization", ""), headers.get("traceparent", "")
            )
        except Exception as error:
            await context.abort(*to_status(_coded(error)))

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
            await self._until_drained(send(caller))

    async def _append_stream(self, frames: AsyncIterator[bytes], context: Context) -> None:
        # An append keeps its slot until its outcome is sent, so a client that does not read
        # stops being read.
        slots = asyncio.Semaphore(limits.FRAME_APPENDS.value)
        outcomes: asyncio.Queue[Any] = asyncio.Queue()
        appending: set[asyncio.Task[None]] = set()

        async def append(caller: Caller, numbered: Any) -> None:
            outcomes.put_nowait(await self._outcome(caller, numbered))

        async def receive(caller: Caller) -> None:
            async for data in frames:
                appends = _parse(data, "AppendStreamRequest").appends
                limits.FRAME_APPENDS.check(len(appends))
                for numbered in appends:
                    await slots.acquire()
                    appending.add(task := asyncio.create_task(append(caller, numbered)))
                    task.add_done_callback(appending.discard)

        async def send() -> None:
            while (outcome := await outcomes.get()) is not None:
                frame = protobuf.message_class("AppendStreamResponse")(outcomes=[outcome])
                size = outcome.ByteSize()
                while size < limits.KIB * 256 and outcomes.qsize() > 0:
                    if (outcome := outcomes.get_nowait()) is None:
                        outcomes.put_nowait(None)
                        break
                    frame.outcomes.append(outcome)
                    size += outcome.ByteSize()
                await context.write(frame.SerializeToString())
                for _ in frame.outcomes:
                    slots.release()

        async with self._answering(context) as caller:
            sending = asyncio.create_task(send())
            try:
                await self._until_drained(receive(caller))
            finally:
                await asyncio.gather(*appending)
                outcomes.put_nowait(None)
                await asyncio.gather(sending, return_exceptions=True)

    async def _outcome(self, caller: Caller, numbered: Any) -> Any:
        outcome = protobuf.message_class("AppendOutcome")
        try:
            command = protobuf.decode(numbered.append, methods.APPEND.request)
            receipt = await self._api.call(caller, methods.APPEND, command)
            return outcome(
                number=numbered.number, receipt=protobuf.encode(receipt, "AppendResponse")
            )
        except Exception as failure:
            error = _coded(failure)
            body = {"code": error.code, "message": str(error), "details": error.details}
            return outcome(number=numbered.number, error=body)

    async def _until_drained(self, work: Any) -> None:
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


def _parse(data: bytes, name: str) -> Any:
    limits.REQUEST_BYTES.check(len(data))
    return protobuf.parse(data, name)


def _request(method: Method[Any, Any], data: bytes) -> Any:
    return protobuf.decode(_parse(data, f"{method.name}Request"), method.request)


def _response(method: Method[Any, Any], response: Any) -> bytes:
    return bytes(protobuf.encode(response, f"{method.name}Response").SerializeToString())


def _coded(error: Exception) -> errors.MinutebookError:
    if errors.as_coded(error).code == "internal":
        _logger.error("call_failed", extra=errors.whereabouts(error))
    return errors.as_coded(error)
