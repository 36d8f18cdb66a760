"""Finishes deletes and erasures, and removes orphaned blobs and expired idempotency keys."""

import asyncio
import logging
from contextlib import suppress
from itertools import count

from minutebook.commands.erasures import Erasures
from minutebook.commands.sessions import SessionCommands
from minutebook.domain.errors import MinutebookError, whereabouts
from minutebook.store.log import Log

_FIRST_AFTER_SECONDS = 1
_FINISH_EVERY_SECONDS, _SWEEP_EVERY_SECONDS = 30, 600
_FORGET_EVERY_SECONDS = 5
_logger = logging.getLogger("minutebook")


async def keep_house(log: Log, commands: SessionCommands, erasures: Erasures) -> None:
    await asyncio.sleep(_FIRST_AFTER_SECONDS)
    for round_ in count():
        try:
            await erasures.finish_all()
            if round_ % (_SWEEP_EVERY_SECONDS // _FINISH_EVERY_SECONDS) == 0:
                await commands.finish_deletes()
                await asyncio.to_thread(log.blobs.sweep)
                await asyncio.to_thread(log.recorder.forget_expired_keys)
        except Exception as error:
            _logger.warning("housekeeping_postponed", extra=whereabouts(error))
        await asyncio.sleep(_FINISH_EVERY_SECONDS)


async def forget_destroyed_keys(log: Log) -> None:
    """Every process runs this, whatever its roles."""
    while True:
        await asyncio.sleep(_FORGET_EVERY_SECONDS)
        with suppress(MinutebookError):
            await asyncio.to_thread(log.keys.forget_destroyed)
