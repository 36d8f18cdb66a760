"""Connects retention cleanups to the API, and to the inventory that finds expired sessions."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from minutebook.api.declarations import Method
from minutebook.api.retention import CANCEL_CLEANUP, GET_CLEANUP, PLAN_CLEANUP, START_CLEANUP
from minutebook.commands.privacy.cleanups import Cleanups
from minutebook.domain.events import Caller
from minutebook.domain.identity.events import EVERY_OWNER
from minutebook.domain.privacy.retention import Policy
from minutebook.domain.session.state import Session
from minutebook.projections.engine.read_model import ReadModel
from minutebook.projections.inventory import expired_sessions
from minutebook.store.log.event_log import Log


async def expired(
    log: Log,
    models: Mapping[str, ReadModel],
    policy: Policy,
    caller: Caller,
    now: datetime,
    limit: int,
    offset: int,
) -> list[Session]:
    head = await to_thread(log.rows.last_position)
    inventory = await models["inventory"].at(head, replace(caller, owner=EVERY_OWNER))
    return await to_thread(
        expired_sessions.expired, inventory, caller.tenant, policy, now, limit, offset
    )


def handlers(cleanups: Cleanups) -> dict[Method[Any, Any], Callable[[Caller, Any], Awaitable[Any]]]:
    return {
        PLAN_CLEANUP: lambda caller, _: cleanups.plan(caller),
        START_CLEANUP: cleanups.start,
        GET_CLEANUP: cleanups.get,
        CANCEL_CLEANUP: cleanups.cancel,
    }
