"""The server's side of one Converse stream: a prompt, its controls and its events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from minutebook.api.declarations import Method
from minutebook.api.events import Frames
from minutebook.api.runs import (
    ANSWER,
    CANCEL_RUN,
    CLOSE_SESSION,
    CONFIGURE_SESSION,
    PROMPT,
    RETRACT_STEER,
    STEER,
    RunReceipt,
)
from minutebook.dispatch.error_reporting import reported
from minutebook.domain import errors
from minutebook.gateways.grpc.requests import descriptor_of, elements_in, error_fields
from minutebook.gateways.request_limits.decoder import Decoder
from minutebook.wire import protobuf

_METHODS: dict[str, Method[Any, RunReceipt]] = {
    "prompt": PROMPT,
    "steer": STEER,
    "retract_steer": RETRACT_STEER,
    "cancel": CANCEL_RUN,
    "configure": CONFIGURE_SESSION,
    "answer": ANSWER,
    "close": CLOSE_SESSION,
}


class Conversation:
    """Serves one stream. It holds no run state, so the run continues if the stream drops."""

    def __init__(
        self,
        call: Callable[[Method[Any, RunReceipt], Any], Awaitable[RunReceipt]],
        follow: Callable[[RunReceipt], AsyncGenerator[Frames, None]],
        write: Callable[[bytes], Awaitable[None]],
        decoder: Decoder,
    ) -> None:
        self._decoder = decoder
        self._call = call
        self._follow = follow
        self._write = write
        self._writing = asyncio.Lock()
        self._answering = asyncio.Lock()

    async def hold(self, requests: AsyncIterator[bytes]) -> None:
        """Start the prompt's run and stream all of its events, even if `requests` ends first."""
        receipt = await self._carry_out(await anext(requests, b""), None)
        await self._send(receipt=protobuf.encode(receipt, "PromptResponse"))
        controlling = asyncio.create_task(self._control(requests, receipt))
        try:
            async with aclosing(self._follow(receipt)) as run:
                async for batch in run:
                    await self._send(events=protobuf.encode(batch, "WatchResponse"))
            # Let the control request that ended the run get its receipt first.
            await self._answering.acquire()
        finally:
            controlling.cancel()
            await asyncio.gather(controlling, return_exceptions=True)

    async def _control(self, requests: AsyncIterator[bytes], run: RunReceipt) -> None:
        """Answer control requests in order. Each applies to this run unless it names another."""
        async for data in requests:
            async with self._answering:
                await self._answer(data, run)

    async def _answer(self, data: bytes, run: RunReceipt) -> None:
        try:
            receipt = await self._carry_out(data, run)
        except Exception as failure:
            await self._send(error=error_fields(reported(failure)))
        else:
            await self._send(receipt=protobuf.encode(receipt, "PromptResponse"))

    async def _carry_out(self, data: bytes, run: RunReceipt | None) -> RunReceipt:
        elements = await elements_in(data, descriptor_of("ConverseRequest"))
        decode = partial(_decode, data, run)
        return await self._decoder.run(elements, decode, lambda it: self._call(*it))

    async def _send(self, **member: object) -> None:
        async with self._writing:
            await self._write(
                protobuf.message_class("ConverseResponse")(**member).SerializeToString()
            )


def _decode(data: bytes, run: RunReceipt | None) -> tuple[Method[Any, RunReceipt], Any]:
    """Decode a request: the prompt if `run` is None, and otherwise a control for that run."""
    request = protobuf.parse(data, "ConverseRequest")
    if not (name := request.WhichOneof("request")):
        raise errors.InvalidArgument("The request holds neither a prompt nor a control.")
    method, message = _METHODS[name], getattr(request, name)
    if run:
        if method is PROMPT:
            raise errors.InvalidArgument(
                "A conversation has one prompt. To add to its run, send a steer."
            )
        if message.session_id not in ("", run.session_id):
            raise errors.InvalidArgument(
                "session_id: it must be the conversation's own session, or empty.",
                field="session_id",
            )
        message.session_id = run.session_id
        message.run_id = message.run_id or run.run_id
    elif method is not PROMPT:
        raise errors.InvalidArgument("The first request of a conversation must be its prompt.")
    return method, protobuf.decode(message, method.request)
