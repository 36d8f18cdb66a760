"""Decodes large requests one at a time in a thread, so that they do not block other calls."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from minutebook.domain import limits
from minutebook.gateways.request_limits import bounds

T = TypeVar("T")
R = TypeVar("R")


async def counted(counts: Iterator[int]) -> int:
    """Run a counter to its end, yielding to the event loop as it goes, and return the total."""
    elements = 0
    for elements in counts:
        if elements >= bounds.STRIDE:
            await asyncio.sleep(0)
    return elements


def is_short(data: bytes) -> bool:
    return len(data) <= bounds.UNCOUNTED_BYTES


def is_large(elements: int) -> bool:
    return elements > limits.LARGE_REQUEST_ELEMENTS.value


class Decoder:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def run(
        self, elements: int, decode: Callable[[], T], use: Callable[[T], Awaitable[R]]
    ) -> R:
        """Decode a request and pass it to `use`. A large one is decoded in a thread.

        Large requests hold a lock until `use` returns, so that only one is in memory at a time.
        """
        if not is_large(elements):
            return await use(decode())
        async with self._turn:
            decoding = asyncio.ensure_future(asyncio.to_thread(decode))
            try:
                return await use(await asyncio.shield(decoding))
            finally:
                # Hold the lock until the thread ends, even if the caller has disconnected.
                await asyncio.gather(decoding, return_exceptions=True)
