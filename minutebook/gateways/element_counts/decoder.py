"""Keeps a request with very many elements from holding up the others."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from minutebook.domain import limits
from minutebook.gateways.element_counts import bounds

T = TypeVar("T")
R = TypeVar("R")


async def counted(counts: Iterator[int]) -> int:
    """The last of the counts. Other calls run between them."""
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
        """A large request is decoded in a thread, and the next waits until it has been used.

        So the memory of several never adds up.
        """
        if not is_large(elements):
            return await use(decode())
        async with self._turn:
            decoding = asyncio.ensure_future(asyncio.to_thread(decode))
            try:
                return await use(await asyncio.shield(decoding))
            finally:
                # The thread goes on when its caller hangs up, so it keeps the turn.
                await asyncio.gather(decoding, return_exceptions=True)
