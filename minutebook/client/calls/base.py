"""What each group of the client's methods may use of the client."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from minutebook.api.methods import Method, Request, Response
from minutebook.client.items import Items
from minutebook.domain import limits
from minutebook.domain.large_bodies import Blobs
from minutebook.domain.messages import Part

T = TypeVar("T")


class Calls(ABC):
    @abstractmethod
    async def _call(self, method: Method[Request, Response], /, **fields: Any) -> Response: ...

    @abstractmethod
    async def _query(self, method: Method[Request, Response], /, **fields: Any) -> Response:
        """A call that sees this client's own writes."""

    @abstractmethod
    def _saw(self, token: str) -> None: ...

    async def _write(self, method: Method[Request, Response], /, **fields: Any) -> Response:
        """A call whose answer has a token for later queries."""
        response = await self._call(method, **fields)
        if token := vars(response)["token"]:
            self._saw(token)
        return response

    @abstractmethod
    async def _upload(self, session_id: str, blobs: Blobs) -> None: ...

    @abstractmethod
    async def _filled(self, session_id: str, parts: Sequence[Part]) -> list[Part]:
        """With the bodies that are in blobs put back."""


def with_key(options: Mapping[str, Any]) -> dict[str, Any]:
    return {**options, "idempotency_key": options.get("idempotency_key") or secrets.token_hex(16)}


def every_page(
    ask: Callable[..., Awaitable[Any]], items_of: Callable[[Any], Sequence[T]]
) -> Items[T]:
    async def pages() -> AsyncGenerator[Sequence[T], None]:
        token = None
        while token != "":
            page = await ask(page_size=limits.PAGE_ROWS.value, page_token=token)
            token = page.next_page_token
            yield items_of(page)

    return Items(pages())
