"""Waits on a condition, with a deadline."""

import asyncio
import inspect
import time
from collections.abc import Callable

_LOOK_EVERY_SECONDS = 0.1


async def comes_true(condition: Callable[[], object], seconds: float) -> bool:
    """`condition` may return an awaitable."""
    deadline = time.monotonic() + seconds
    while True:
        result = condition()
        if await result if inspect.isawaitable(result) else result:
            return True
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_LOOK_EVERY_SECONDS)
