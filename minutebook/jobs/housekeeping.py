"""Finishes interrupted deletes, and removes orphaned blobs and expired idempotency keys."""

import asyncio
import logging

from minutebook.commands.sessions import SessionCommands
from minutebook.domain.errors import whereabouts
from minutebook.store.log import Log

_FIRST_AFTER_SECONDS = 1
_EVERY_SECONDS = 600
_logger = logging.getLogger("minutebook")


async def keep_house(log: Log, commands: SessionCommands) -> None:
    await asyncio.sleep(_FIRST_AFTER_SECONDS)
    while True:
        try:
            await commands.finish_deletes()
            await asyncio.to_thread(log.blobs.sweep)
            await asyncio.to_thread(log.recorder.forget_expired_keys)
        except Exception as error:
            _logger.warning("housekeeping_postponed", extra=whereabouts(error))
        await asyncio.sleep(_EVERY_SECONDS)
