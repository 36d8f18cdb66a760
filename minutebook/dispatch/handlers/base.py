"""What answers a method, once its caller has been admitted."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable
from typing import Any

from minutebook.api.declarations import Method
from minutebook.domain.events import Caller

Handler = Callable[[Caller, Any], Awaitable[Any]]
Handlers = dict[Method[Any, Any], Handler]


def threaded(read: Callable[..., Any], *first: Any) -> Handler:
    return lambda caller, request: to_thread(read, *first, caller, request)
