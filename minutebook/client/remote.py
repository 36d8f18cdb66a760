"""Calls over gRPC. Concurrent appends share one stream and are packed into its frames."""

import asyncio
import itertools
from collections.abc import AsyncGenerator
from typing import Any

import grpc

from minutebook.client.discovery import Address
from minutebook.client.route import Route
from minutebook.client.settings import ClientSettings
from minutebook.domain import errors, limits
from minutebook.wire import methods, protobuf
from minutebook.wire.errors import rebuild
from minutebook.wire.grpc_status import from_status
from minutebook.wire.methods import Method, Request, Response
from minutebook.wire.models import Frames, Query, WatchEvents

_NOT_CONNECTED = "failed to connect"
_OPTIONS = [
    ("grpc.max_receive_message_length", 2 * limits.REQUEST_BYTES.value),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 20_000),
    # A proxy from the environment would be sent the token in clear.
    ("grpc.enable_http_proxy", 0),
]


class Remote:
    def __init__(self, address: Address, settings: ClientSettings, timeout_seconds: float) -> None:
        if not (address.token.isascii() and address.token.isprintable()):
            raise errors.Unauthenticated
        if address.server.startswith(("http://", "https://", "grpc://")) or "," in address.server:
            raise errors.Misconfigured("Name the server as one HOST:PORT, without a scheme.")
        route = Route(address, settings)
        self._channel = route.channel(_OPTIONS)
        self._translating = _Translating(address.server, route, timeout_seconds)
        self._headers = (("authorization", f"Bearer {address.token}"),)
        self._timeout_seconds = timeout_seconds
        self._appends: _AppendStream | None = None

    async def call(self, method: Method[Request, Response], request: Request) -> Response:
        message = protobuf.encode_request(request, method.name)
        # A query is given time to say `projection_behind`, rather than be taken for lost.
        catching_up = limits.CATCH_UP_SECONDS.value if isinstance(request, Query) else 0
        async with self._translating:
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
        async with self._translating:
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


class _Translating:
    """Gives gRPC's failures their codes.

    As an `asynccontextmanager`, a loop that shuts down could close it before the watch inside it.
    """

    def __init__(self, server: str, route: Route, timeout_seconds: float) -> None:
        self._server = server
        self._route = route
        self._timeout_seconds = timeout_seconds
        self._maybe_delivered = False

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, _kind: object, error: BaseException | None, _frames: object) -> None:
        if isinstance(error, grpc.aio.AioRpcError):
            if answer := from_status(error.code(), error.trailing_metadata()):
                raise answer from None
            if _NOT_CONNECTED not in (error.details() or ""):
                self._maybe_delivered = True
            elif obstacle := await self._route.obstacle(self._timeout_seconds):
                doubt = " A command may or may not be stored." if self._maybe_delivered else ""
                raise errors.Misconfigured(obstacle + doubt) from None
        elif isinstance(error, asyncio.CancelledError):
            # Closing a channel cancels its calls, which their callers did not ask for.
            task = asyncio.current_task()
            if task and task.cancelling():
                return
        elif isinstance(error, TimeoutError | grpc.aio.UsageError):
            self._maybe_delivered = True
        else:
            return
        raise errors.Unavailable(
            f"No answer from the server at {self._server}; a command may or may not be stored."
        ) from None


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
