"""Streaming a model's output into one message."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import groupby
from types import TracebackType
from typing import Self

from minutebook import process_forks
from minutebook.api.options import EntryLike
from minutebook.domain import limits

_COALESCE_SECONDS = 0.1
_CHUNK_CHARS = 16_000


class AsyncOutput:
    """Streams one assistant message. Pieces are batched, and sent within 100 ms.

    Leaving the block closes the message with `stop_reason`, or as `interrupted` on an exception.
    """

    def __init__(
        self,
        append: Callable[[Sequence[EntryLike]], Awaitable[object]],
        message_id: str | None,
        model: str | None,
    ) -> None:
        self.message_id = message_id or str(uuid.uuid4())
        self.stop_reason: str | None = None
        self._append = append
        self._model = model or ""
        self._written_bytes = 0
        self._begin()
        process_forks.in_child(self._begin)

    def _begin(self) -> None:
        """Empties the queue. A forked child does this too, as its parent sends what is queued."""
        self._pieces: list[tuple[bool, str]] = []
        self._sending: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    async def write(self, text: str, *, reasoning: bool = False) -> None:
        """Queues a piece of text. Raises if sending an earlier piece failed."""
        size = self._written_bytes + len(text.encode(errors="surrogatepass"))
        limits.OUTPUT_BYTES.check(size)
        self._written_bytes = size
        if self._sending and self._sending.done():
            self._sending.result()
            self._sending = None
        self._pieces.append((reasoning, text))
        self._sending = self._sending or asyncio.create_task(self._send())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._closing.set()
        if self._sending:
            await self._sending
            stop_reason = self.stop_reason or ("interrupted" if error else None)
            end = {"type": "output_end", "message_id": self.message_id, "stop_reason": stop_reason}
            await self._append([end])

    async def _send(self) -> None:
        chunk = {"type": "output_chunk", "message_id": self.message_id, "model": self._model}
        while self._pieces:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _COALESCE_SECONDS)
            pieces, self._pieces = self._pieces, []
            for reasoning, run in groupby(pieces, key=lambda piece: piece[0]):
                text = "".join(piece for _, piece in run)
                await self._append(
                    [
                        {**chunk, "reasoning": reasoning, "text": text[at : at + _CHUNK_CHARS]}
                        for at in range(0, len(text) or 1, _CHUNK_CHARS)
                    ]
                )
