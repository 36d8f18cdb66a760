"""Waits for the next checkpoint, which is all that a gateway with no signing key can do."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from minutebook.domain import errors, limits

T = TypeVar("T")
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2


async def once_signed(
    call: Callable[[], Awaitable[T]], on_wait: Callable[[str], object] | None = None
) -> T:
    """Repeats a call until a checkpoint covers it. `on_wait` is given one message, if it waits."""
    most, pause = limits.SIGNATURE_SECONDS.value, _FIRST_PAUSE_SECONDS
    deadline = time.monotonic() + most
    while True:
        try:
            return await call()
        except errors.NotSignedYet:
            if time.monotonic() > deadline:
                raise
        if on_wait and pause == _FIRST_PAUSE_SECONDS:
            on_wait(f"This gateway cannot sign. Waiting up to {most} s for the next checkpoint.")
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
