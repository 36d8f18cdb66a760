"""The server's side of one append stream."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from types import TracebackType
from typing import Any, Self

import grpc

from minutebook.domain import limits
from minutebook.domain.session.commands import Append
from minutebook.gateways.failures import reported
from minutebook.wire import protobuf
from minutebook.wire.models import Receipt

_FRAME_BYTES = 256 * limits.KIB

CallerGone = grpc.aio.InternalError
"""What a write raises once its call has been cancelled or its connection lost."""


class AppendStream:
    """Runs appends side by side, and sends their outcomes in as few frames as it can.

    An append keeps its slot until its outcome is sent, so a client that does not read stops being
    read. Leaving the block waits for the appends under way.
    """

    def __init__(
        self,
        append: Callable[[Append], Awaitable[Receipt]],
        write: Callable[[bytes], Awaitable[None]],
    ) -> None:
        self._append = append
        self._write = write
        self._slots = asyncio.Semaphore(limits.FRAME_APPENDS.value)
        self._outcomes: asyncio.Queue[Any] = asyncio.Queue()
        self._appending: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._sending = asyncio.create_task(self._send())
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        try:
            if self._appending:
                await asyncio.wait(self._appending)
            if not isinstance(error, asyncio.CancelledError):
                await self._outcomes.join()
        finally:
            self._sending.cancel()

    async def receive(self, frames: AsyncIterator[bytes]) -> None:
        async for data in frames:
            limits.REQUEST_BYTES.check(len(data))
            appends = protobuf.parse(data, "AppendStreamRequest").appends
            limits.FRAME_APPENDS.check(len(appends))
            for numbered in appends:
                await self._slots.acquire()
                self._appending.add(task := asyncio.create_task(self._run(numbered)))
                task.add_done_callback(self._appending.discard)

    async def _run(self, numbered: Any) -> None:
        result: dict[str, Any]
        try:
            receipt = await self._append(protobuf.decode(numbered.append, Append))
            result = {"receipt": protobuf.encode(receipt, "AppendResponse")}
        except Exception as failure:
            error = reported(failure)
            body = {"code": error.code, "message": str(error), "details": error.details}
            result = {"error": body}
        outcome = protobuf.message_class("AppendOutcome")(number=numbered.number, **result)
        self._outcomes.put_nowait(outcome)

    async def _send(self) -> None:
        while True:
            outcomes = [await self._outcomes.get()]
            size = outcomes[0].ByteSize()
            while size < _FRAME_BYTES and not self._outcomes.empty():
                outcomes.append(self._outcomes.get_nowait())
                size += outcomes[-1].ByteSize()
            frame = protobuf.message_class("AppendStreamResponse")(outcomes=outcomes)
            with suppress(CallerGone):
                await self._write(frame.SerializeToString())
            for _ in outcomes:
                self._slots.release()
                self._outcomes.task_done()
