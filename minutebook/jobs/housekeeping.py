"""Background loops that finish erasures, purges, deletes and cleanups, and remove expired data."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Protocol

from minutebook.commands.privacy.cleanups import Cleanups
from minutebook.domain.errors import MinutebookError
from minutebook.domain.events import Caller
from minutebook.domain.failures import failure_log_fields
from minutebook.store.log.event_log import Log

_FIRST_AFTER_SECONDS = 1
_FINISH_EVERY_SECONDS, _SWEEP_EVERY_SECONDS = 30, 600
_FORGET_EVERY_SECONDS = 5
_CLEAN_EVERY_SECONDS = 1
_logger = logging.getLogger("minutebook")


class Deleter(Protocol):
    async def finish_deletes(self) -> None: ...


class Eraser(Protocol):
    async def finish_all(self) -> None: ...


async def run_housekeeping(
    log: Log, deleters: Sequence[Deleter], erasers: Sequence[Eraser]
) -> None:
    await asyncio.sleep(_FIRST_AFTER_SECONDS)
    for round_ in count():
        try:
            for eraser in erasers:
                await eraser.finish_all()
            if round_ % (_SWEEP_EVERY_SECONDS // _FINISH_EVERY_SECONDS) == 0:
                for deleter in deleters:
                    await deleter.finish_deletes()
                await asyncio.to_thread(log.blobs.sweep)
                await asyncio.to_thread(log.forget_expired_keys)
        except Exception as error:
            _logger.warning("housekeeping_postponed", extra=failure_log_fields(error))
        await asyncio.sleep(_FINISH_EVERY_SECONDS)


async def forget_destroyed_keys(log: Log) -> None:
    """Evict destroyed keys from the key cache. Every process runs this, whatever its roles."""
    while True:
        await asyncio.sleep(_FORGET_EVERY_SECONDS)
        with suppress(MinutebookError):
            await asyncio.to_thread(log.keys.forget_destroyed)


async def clean_up(cleanups: Cleanups, operator: Caller, every_hours: int) -> None:
    """Carry out started cleanups, and start a new cleanup every `every_hours` (0 means never)."""
    for round_ in count():
        await asyncio.sleep(_CLEAN_EVERY_SECONDS)
        try:
            if every_hours and round_ % (_SWEEP_EVERY_SECONDS // _CLEAN_EVERY_SECONDS) == 0:
                await cleanups.sweep(operator, every_hours * 3600)
            await cleanups.carry_on()
        except Exception as error:
            _logger.warning("cleanup_postponed", extra=failure_log_fields(error))
            await asyncio.sleep(_FINISH_EVERY_SECONDS)
