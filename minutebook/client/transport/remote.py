"""The gRPC transport. Concurrent appends share one stream and are batched into its frames."""

import asyncio
import itertools
from collections.abc import AsyncGenerator
from contextlib import closing
from typing import Any

from minutebook.api.base import Query
from minutebook.api.declarations import Method, Request, Response
from minutebook.api.events import WATCH, Frames, WatchEvents
from minutebook.api.sessions import APPEND, APPEND_STREAM
from minutebook.client.transport.channel import Call, Channel, reason
from minutebook.client.transport.route import Route
from minutebook.connections.server_file import Address
from minutebook.connections.settings import ClientSettings
from minutebook.domain import errors, limits
from minutebook.domain.values import check_token_length
from minutebook.wire import protobuf
from minutebook.wire.errors import rebuild
from minutebook.wire.json_replies import JsonReply, is_json, joined

_IDLE_SECONDS = 10.0
"""An append stream ends after this long without an append, and the next append opens another.

While a stream is open, the client keeps pinging, and the server keeps checking its credential.
"""


class Remote:
    """Tries each call once. Raises `Unavailable` if there is no answer in `timeout_seconds`."""

    def __init__(self, address: Address, settings: ClientSettings, timeout_seconds: float) -> None:
        if not (address.token.isascii() and address.token.isprintable()):
            raise errors.Unauthenticated
        check_token_length(address.token)
        self._server = address.server
        self._channel = Channel(Route(address, settings), address.token, timeout_seconds)
        self._timeout_seconds = timeout_seconds
        self._appends: _AppendStream | None = None

    async def call(self, method: Method[Request, Response], request: Request) -> Response:
        message = protobuf.encode_request(request, method.name)
        # Give a query extra time, so that it fails with `projection_behind` and not a timeout.
        catching_up = limits.CATCH_UP_SECONDS.value if isinstance(request, Query) else 0
        try:
            async with asyncio.timeout(self._timeout_seconds + catching_up):
                if method.name != APPEND.name:
                    return await self._unary(method, message)
                answer = await self._append_stream().send(message)
        except OSError as failure:
            raise self._no_answer(failure, in_doubt=not isinstance(request, Query)) from None
        return protobuf.decode(answer, method.response)

    async def watch(self, request: WatchEvents) -> AsyncGenerator[Frames, None]:
        data = protobuf.encode(request, "WatchRequest").SerializeToString()
        try:
            with closing(await self._channel.open(WATCH.path)) as call:
                await call.write(data, last=True)
                while (answer := await call.read()) is not None:
                    yield protobuf.decode(protobuf.parse(answer, "WatchResponse"), Frames)
        except OSError as failure:
            raise self._no_answer(failure, in_doubt=False) from None

    async def close(self) -> None:
        await self._channel.close()
        if self._appends:
            await self._appends.ended()

    async def _unary(self, method: Method[Request, Response], request: bytes) -> Response:
        pieces = []
        with closing(await self._channel.open(method.path)) as call:
            await call.write(request, last=True)
            while (data := await call.read()) is not None and is_json(data):
                pieces.append(JsonReply(method.response, data).parsed())
            if pieces and data is None:
                return joined(pieces)
            if pieces or data is None or await call.read() is not None:
                raise ConnectionError("it did not send exactly one reply")
        return protobuf.decode(protobuf.parse(data, f"{method.name}Response"), method.response)

    def _append_stream(self) -> "_AppendStream":
        if self._appends is None or not self._appends.is_open:
            self._appends = _AppendStream(self._channel)
        return self._appends

    def _no_answer(self, failure: OSError, *, in_doubt: bool) -> errors.Unavailable:
        doubt = "; the command may or may not have been stored" * in_doubt
        silent = getattr(failure, "silent_seconds", 0)
        return errors.Unavailable(
            f"No answer from the server at {self._server} ({reason(failure)}){doubt}.",
            **{"silent_seconds": silent} if silent else {},
        )


class _AppendStream:
    def __init__(self, channel: Channel) -> None:
        self._numbers = itertools.count()
        self._unsent: dict[int, bytes] = {}
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._queued = asyncio.Event()
        self._was_used = False
        self._task = asyncio.create_task(self._run(channel))

    @property
    def is_open(self) -> bool:
        return not (self._task.done() or self._task.cancelling())

    async def send(self, append: bytes) -> Any:
        number, self._was_used = next(self._numbers), True
        self._unsent[number] = append
        outcome = self._waiting[number] = asyncio.get_running_loop().create_future()
        self._queued.set()
        try:
            return await outcome
        finally:
            del self._waiting[number]
            self._unsent.pop(number, None)

    async def ended(self) -> None:
        if not self._task.done():
            await asyncio.wait([self._task])

    async def _run(self, channel: Channel) -> None:
        failure: Exception = ConnectionError("it ended the stream")
        try:
            with closing(await channel.open(APPEND_STREAM.path)) as call:
                writing = asyncio.create_task(self._write(call))
                idling = asyncio.create_task(self._end_when_idle())
                try:
                    while (data := await call.read()) is not None:
                        for outcome in protobuf.parse(data, "AppendStreamResponse").outcomes:
                            self._settle(outcome)
                finally:
                    writing.cancel()
                    idling.cancel()
        except (OSError, errors.MinutebookError) as error:
            failure = error
        finally:
            for waiting in self._waiting.values():
                if not waiting.done():
                    waiting.set_exception(failure)

    async def _end_when_idle(self) -> None:
        while self._was_used or self._waiting:
            self._was_used = False
            await asyncio.sleep(_IDLE_SECONDS)
        self._task.cancel()

    def _settle(self, outcome: Any) -> None:
        waiting = self._waiting.get(outcome.number)
        if waiting is None or waiting.done():
            return
        if outcome.HasField("error"):
            error = outcome.error
            waiting.set_exception(rebuild(error.code, error.message, error.details))
        else:
            waiting.set_result(outcome.receipt)

    async def _write(self, call: Call) -> None:
        """Sends queued appends at once. Those that arrive during a write share the next frame."""
        while True:
            await self._queued.wait()
            self._queued.clear()
            while self._unsent:
                await call.write(self._frame())

    def _frame(self) -> bytes:
        frame, size = protobuf.frame_of_bytes()(), 0
        for number in list(itertools.islice(self._unsent, limits.FRAME_APPENDS.value)):
            size += len(self._unsent[number]) + protobuf.FRAMING_BYTES
            if frame.appends and size > limits.REQUEST_BYTES.value:
                break
            frame.appends.add(number=number, append=self._unsent.pop(number))
        return bytes(frame.SerializeToString())
