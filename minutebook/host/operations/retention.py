"""Finds the sessions that a retention policy has expired, for a cleanup to delete."""

from asyncio import to_thread
from collections.abc import Mapping
from datetime import datetime

from minutebook.domain.events import Caller
from minutebook.domain.owner_scope import OwnerScope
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
    inventory = await models["inventory"].at(head, OwnerScope(caller.tenant, owners=None))
    return await to_thread(
        expired_sessions.expired, inventory, caller.tenant, policy, now, limit, offset
    )
