"""Calls over gRPC. Concurrent appends share one stream and are packed into its frames."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from minutebook.client.discovery import Address
from minutebook.domain import errors, limits
from minutebook.wire import methods, protobuf
from minutebook.wire.errors import rebuild
from minutebook.wire.grpc_status import from_status
from minutebook.wire.methods import Method, Request, Response
from minutebook.wire.models import Frames, Query, WatchEvents

_OPTIONS = [
    ("grpc.max_receive_message_length", 2 * limits.REQUEST_BYTES.value),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 20_000),
    # A proxy from the environment would be sent the token in clear.
    ("grpc.enable_http_proxy", 0),
]


class Remote:
    def __init__(self, address: Address, timeout_seconds: float) -> None:
        if not (address.token.isascii() and address.token.isprintable()):
            raise errors.Unauthenticated
        if address.server.startswith(("http://", "https://", "grpc://")):
            raise errors.Misconfigured("Name the server as HOST:PORT, without a scheme.")
        self._server = address.server
        self._channel = grpc.aio.insecure_channel(address.server, _OPTIONS)
        self._headers = (("authorization", f"Bearer {address.token}"),)
        self._timeout_seconds = timeout_seconds
        self._appends: _AppendStream | None = None

    async def call(self, method: Method[Request, Response], request: Request) -> Response:
        message = protobuf.encode_request(request, method.name)
        # A query is given time to say `projection_behind`, rather than be taken for lost.
        catching_up = limits.CATCH_UP_SECONDS.value if isinstance(request, Query) else 0
        with self._translating():
            if method.name == methods.APPEND.name:
                async with asyncio.timeout(self._timeout_seconds):
                    answer = await self._append_stream().send(message)
            else:
                data: bytes = await self._channel.unary_unary(method.path)(
                    message.SerializeToString(),
                    metadata=self._headers,
                    timeout=self._timeout_seconds + catching_up,
                )
                answer = protobuf.parse(data, f"{method.name}Response")
        return protobuf.decode(answer, method.response)

    async def watch(self, request: WatchEvents) -> AsyncGenerator[Frames, None]:
        data = protobuf.encode(request, "WatchRequest").SerializeToString()
        with self._translating():
            call: Any = self._channel.unary_stream(methods.WATCH.path)(data, metadata=self._headers)
            try:
                async for answer in call:
                    yield protobuf.decode(protobuf.parse(answer, "WatchResponse"), Frames)
            finally:
                call.cancel()

    async def close(self) -> None:
        await self._channel.close()
        if self._appends:
            await self._appends.ended()

    def _append_stream(self) -> "_AppendStream":
        if self._appends is None or not self._appends.is_open:
            stream: Any = self._channel.stream_stream(methods.APPEND_STREAM_PATH)
            self._appends = _AppendStream(stream(metadata=self._headers))
        return self._appends

    @contextmanager
    def _translating(self) -> Iterator[None]:
        lost = errors.Unavailable(
            f"No answer from the server at {self._server}; a command may or may not be stored."
        )
        try:
            yield
        except grpc.aio.AioRpcError as error:
            raise from_status(error.code(), error.trailing_metadata()) or lost from None
        except (TimeoutError, grpc.aio.UsageError):
            raise lost from None
        except asyncio.CancelledError:
            # Closing a channel cancels its calls, which their callers did not ask for.
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            raise lost from None


class _AppendStream:
    def __init__(self, call: Any) -> None:
        self._call = call
        self._numbers = itertools.count()
        self._unsent: dict[int, Any] = {}
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._queued = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    @property
    def is_open(self) -> bool:
        return not self._task.done()

    async def send(self, append: Any) -> Any:
        number = next(self._numbers)
        self._unsent[number] = append
        outcome = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._queued.set()
        try:
            return await outcome
        finally:
            del self._waiting[number]
            self._unsent.pop(number, None)

    async def ended(self) -> None:
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        writing = asyncio.create_task(self._write())
        failure: Exception = TimeoutError()
        try:
            async for data in self._call:
                for outcome in protobuf.parse(data, "AppendStreamResponse").outcomes:
                    self._settle(outcome)
        except (grpc.aio.AioRpcError, errors.MinutebookError) as error:
            failure = error
        finally:
            writing.cancel()
            self._call.cancel()
            for waiting in self._waiting.values():
                if not waiting.done():
                    waiting.set_exception(failure)

    def _settle(self, outcome: Any) -> None:
        waiting = self._waiting.get(outcome.number)
        if waiting is None or waiting.done():
            return
        if outcome.HasField("error"):
            error = outcome.error
            waiting.set_exception(rebuild(error.code, error.message, error.details))
        else:
            waiting.set_result(outcome.receipt)

    async def _write(self) -> None:
        """Whatever was queued while the last frame went out makes the next. There is no timer."""
        while True:
            await self._queued.wait()
            self._queued.clear()
            while self._unsent:
                try:
                    await self._call.write(self._frame())
                except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
                    return  # The reading side learns why.

    def _frame(self) -> bytes:
        frame, size = protobuf.message_class("AppendStreamRequest")(), 0
        for number in list(itertools.islice(self._unsent, limits.FRAME_APPENDS.value)):
            size += self._unsent[number].ByteSize() + protobuf.FRAMING_BYTES
            if frame.appends and size > limits.REQUEST_BYTES.value:
                break
            frame.appends.add(number=number, append=self._unsent.pop(number))
        return bytes(frame.SerializeToString())
