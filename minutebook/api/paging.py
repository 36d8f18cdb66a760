"""Follows a paged method from its first page to its last."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Protocol, TypeVar


class Page(Protocol):
    @property
    def next_page_token(self) -> str: ...


P = TypeVar("P", bound=Page)


async def every_page(ask: Callable[[str | None], Awaitable[P]]) -> AsyncIterator[P]:
    """Yields every page. `ask` is called with a page token, which is None for the first page."""
    token = None
    while token != "":
        page = await ask(token)
        token = page.next_page_token
        yield page
