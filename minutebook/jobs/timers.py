"""The polling loop for time-based jobs. Any number of processes may run it at once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from minutebook.domain.failures import failure_log_fields

TICK_SECONDS = 0.25
_AFTER_FAILURE_SECONDS = 1
_logger = logging.getLogger("minutebook")


async def keep_ticking(
    name: str, tick: Callable[[], Awaitable[Sequence[BaseException] | None]]
) -> None:
    """Call `tick` forever. Failed work stays due for the next tick; an outage is logged once."""
    failing = False
    while True:
        try:
            failures = await tick()
        except Exception as error:
            failures = [error]
        if failures and not failing:
            _logger.warning(f"{name}_postponed", extra=failure_log_fields(failures[0]))
        failing = bool(failures)
        await asyncio.sleep(_AFTER_FAILURE_SECONDS if failing else TICK_SECONDS)
