"""The API as gRPC handlers."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

import grpc

from minutebook.api import methods
from minutebook.api.declarations import Method
from minutebook.api.events import WATCH, Frames
from minutebook.api.runs import PROMPT
from minutebook.api.sessions import APPEND, GET_TRANSCRIPT
from minutebook.dispatch import otlp
from minutebook.dispatch.appends import Settle, append_together
from minutebook.dispatch.dispatcher import Dispatcher
from minutebook.dispatch.error_reporting import reported
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.domain.session.commands import Append
from minutebook.formats.otlp.records import Signal
from minutebook.gateways.auth.authenticator import Authenticator, RawCredentials
from minutebook.gateways.grpc.appends import AppendStream, CallerGone
from minutebook.gateways.grpc.converse import Conversation
from minutebook.gateways.grpc.requests import (
    Context,
    decode,
    descriptor_of,
    elements_in,
    only_message,
)
from minutebook.gateways.otlp.exports import SERVICES, Body, Exports, is_passing
from minutebook.wire import protobuf
from minutebook.wire.grpc_status import to_status
from minutebook.wire.json_replies import ACCEPT, JsonReply, SendAhead


class Services:
    """The gRPC handlers. Each authenticates its caller before it reads the request.

    Every method is registered as client-streaming, which is the same as unary on the wire. For a
    unary method, gRPC would buffer the whole request before the caller was authenticated.
    """

    def __init__(self, api: Dispatcher, authenticator: Authenticator) -> None:
        self._api = api
        self._authenticator = authenticator
        self._decoder = authenticator.decoder
        self._streams: set[asyncio.Task[Any]] = set()
        self._draining = False
        self._calls = 0
        self._idle = asyncio.Event()
        self._idle.set()
        self._this_turn: dict[int, tuple[Frames, bytes]] = {}

    def handlers(self) -> dict[str, dict[str, Any]]:
        """Return the handlers, by service name and method name."""
        table: dict[str, dict[str, Any]] = defaultdict(dict)
        for method in methods.UNARY:
            unary: Any = grpc.stream_unary_rpc_method_handler(partial(self._unary, method))
            table[method.service][method.name] = unary
        transcript: Any = grpc.stream_stream_rpc_method_handler(self._transcript)
        table[GET_TRANSCRIPT.service][GET_TRANSCRIPT.name] = transcript
        watch: Any = grpc.stream_stream_rpc_method_handler(self._watch)
        table["EventService"]["Watch"] = watch
        appends: Any = grpc.stream_stream_rpc_method_handler(self._append_stream)
        table["SessionService"]["AppendStream"] = appends
        conversation: Any = grpc.stream_stream_rpc_method_handler(self._converse)
        table["RunService"]["Converse"] = conversation
        return {f"minutebook.v1.{service}": handlers for service, handlers in table.items()}

    def otlp_handlers(self) -> dict[str, dict[str, Any]]:
        """Like `handlers`, for the services that OpenTelemetry defines."""
        exports, handler = (
            Exports(self._api, self._authenticator),
            grpc.stream_unary_rpc_method_handler,
        )

        async def export(signal: Signal, _: object, context: Context) -> bytes:
            async def read() -> Body:
                return Body(await only_message(context))

            async with self._answering(otlp.NAME, context, _otlp_code) as raw_credentials:
                response = await exports.take(signal, raw_credentials, read)
                return bytes(response.SerializeToString())

        return {
            it.name: {"Export": handler(partial(export, name))} for name, it in SERVICES.items()
        }

    async def drain(self) -> None:
        """Cancel the streams, which never end by themselves, and wait for the other calls."""
        self._draining = True
        for task in self._streams:
            task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(limits.DRAIN_SECONDS.value):
                await self._idle.wait()

    @asynccontextmanager
    async def _answering(
        self,
        method: str,
        context: Context,
        code_of: Callable[[errors.MinutebookError], str] = lambda _: "",
    ) -> AsyncIterator[RawCredentials]:
        metadata: Any = context.invocation_metadata() or ()
        headers = dict(metadata)
        hops = ",".join([value for name, value in metadata if name == "x-forwarded-for"])
        given = (headers.get("authorization", ""), headers.get("traceparent", ""))
        try:
            with self._counted():
                yield RawCredentials(method, *given, context.peer().rpartition(":")[0], hops)
        except Exception as error:
            with suppress(CallerGone):
                coded = reported(error)
                await context.abort(*to_status(coded, code_of(coded)))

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

    async def _unary(self, method: Method[Any, Any], _: object, context: Context) -> bytes:
        async with self._answering(method.name, context) as raw_credentials:
            return await self._reply(method, context, raw_credentials)

    async def _transcript(self, _: object, context: Context) -> None:
        """Only a client that accepts JSON gets several pieces. To others, the call is unary."""
        async with self._answering(GET_TRANSCRIPT.name, context) as raw_credentials:
            pieces = _Pieces(context)
            try:
                last = await self._reply(GET_TRANSCRIPT, context, raw_credentials, pieces.send)
            finally:
                await pieces.written()
            with suppress(CallerGone):
                await context.write(last)

    async def _reply(
        self,
        method: Method[Any, Any],
        context: Context,
        raw_credentials: RawCredentials,
        send_ahead: SendAhead | None = None,
    ) -> bytes:
        caller = await self._authenticator.admit(raw_credentials)
        data = await only_message(context)
        elements = await elements_in(data, descriptor_of(f"{method.name}Request"))
        call: Callable[[Any], Awaitable[Any]] = partial(self._api.call, caller, method)
        if ACCEPT in (context.invocation_metadata() or ()):
            call = partial(self._api.call_unparsed, caller, method, send_ahead=send_ahead)
        answer = await self._decoder.run(elements, partial(decode, method, data), call)
        return answer.data if isinstance(answer, JsonReply) else _response(method, answer)

    async def _watch(self, _: object, context: Context) -> None:
        async def send(caller: Caller) -> None:
            await elements_in(data := await only_message(context), descriptor_of("WatchRequest"))
            async with aclosing(self._api.watch(caller, decode(WATCH, data))) as watch:
                async for frames in watch:
                    await context.write(self._encoded(frames))

        async with self._answering(WATCH.name, context) as raw_credentials:
            caller = await self._authenticator.admit(raw_credentials)
            with self._authenticator.rate_limiter.watching(caller.actor), suppress(CallerGone):
                await self._until_drained(send(caller), raw_credentials)

    def _encoded(self, frames: Frames) -> bytes:
        """Encode frames once for all watchers. The cache lasts only one turn of the event loop."""
        if id(frames) not in self._this_turn:
            self._this_turn[id(frames)] = frames, _response(WATCH, frames)
            asyncio.get_running_loop().call_soon(self._this_turn.pop, id(frames))
        return self._this_turn[id(frames)][1]

    async def _append_stream(self, frames: AsyncIterator[bytes], context: Context) -> None:
        async with self._answering(APPEND.name, context) as raw_credentials:
            await self._authenticator.identify(raw_credentials)
            append = partial(self._append_together, raw_credentials)
            async with AppendStream(append, context.write, self._decoder) as stream:
                await self._until_drained(stream.receive(frames), raw_credentials)

    async def _append_together(
        self, raw_credentials: RawCredentials, commands: Sequence[Append], settle: Settle
    ) -> None:
        """Authenticates the batch once, and counts each of its appends against the rate limits."""
        caller, admitted = None, []
        for command in commands:
            try:
                caller = caller or await self._authenticator.identify(raw_credentials)
                self._authenticator.rate_limiter.call(caller.actor)
            except Exception as failure:
                settle(command, failure)
            else:
                admitted.append(command)
        if caller:
            await append_together(self._api, caller, admitted, settle)

    async def _converse(self, requests: AsyncIterator[bytes], context: Context) -> None:
        async with self._answering(PROMPT.name, context) as raw_credentials:
            caller = await self._authenticator.identify(raw_credentials)
            call = partial(self._call, raw_credentials)
            follow = partial(self._api.follow, caller)
            conversation = Conversation(call, follow, context.write, self._decoder)
            with self._authenticator.rate_limiter.watching(caller.actor), suppress(CallerGone):
                await self._until_drained(conversation.hold(aiter(requests)), raw_credentials)

    async def _call(
        self, raw_credentials: RawCredentials, method: Method[Any, Any], request: Any
    ) -> Any:
        """Dispatch one request of a stream. Each is authenticated and rate-limited on its own."""
        caller = await self._authenticator.admit(raw_credentials)
        return await self._api.call(caller, method, request)

    async def _until_drained(
        self, work: Coroutine[Any, Any, None], raw_credentials: RawCredentials
    ) -> None:
        """Run `work` until it ends, the server drains, or the credentials become invalid."""
        task = asyncio.create_task(work)
        expiry = asyncio.create_task(self._authenticator.raise_when_invalid(raw_credentials))
        self._streams.add(task)
        if self._draining:
            task.cancel()
        try:
            await asyncio.wait([task, expiry], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
            expiry.cancel()
            self._streams.discard(task)
        if not task.done():
            await asyncio.wait([task])
            expiry.result()
        if task.cancelled():
            raise errors.Unavailable("The server is shutting down; reconnect and resume.")
        task.result()


class _Pieces:
    """Writes the first pieces of a reply in order, without making the handler wait for a client."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._loop = asyncio.get_running_loop()
        self._last: asyncio.Task[None] | None = None

    def send(self, piece: bytes) -> None:
        self._loop.call_soon_threadsafe(self._queue, piece)

    async def written(self) -> None:
        if self._last:
            await self._last

    def _queue(self, piece: bytes) -> None:
        self._last = asyncio.create_task(self._write(self._last, piece))

    async def _write(self, before: asyncio.Task[None] | None, piece: bytes) -> None:
        if before:
            await before
        with suppress(CallerGone):
            await self._context.write(piece)


def _otlp_code(error: errors.MinutebookError) -> str:
    """`UNAVAILABLE` is the one status after which every exporter retries."""
    return "UNAVAILABLE" if is_passing(error) else ""


def _response(method: Method[Any, Any], response: Any) -> bytes:
    return bytes(protobuf.encode(response, f"{method.name}Response").SerializeToString())
