"""Results that arrive in pages."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import TypeVar

T = TypeVar("T")


class Items(AsyncIterator[T]):
    """Iterates over items, fetching a page when it needs one. `pages` gives them in bulk."""

    def __init__(self, pages: AsyncGenerator[Sequence[T], None]) -> None:
        self.pages = pages
        self._ready: deque[T] = deque()

    async def __anext__(self) -> T:
        while not self._ready:
            self._ready.extend(await anext(self.pages))
        return self._ready.popleft()

    async def aclose(self) -> None:
        await self.pages.aclose()
