"""Sets and describes a tenant's minimum retention."""

import uuid
from asyncio import to_thread
from contextlib import suppress

from minutebook.api.retention import MinimumRetention
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Claim
from minutebook.domain.privacy.retention import MinimumRetentionSet, minimum_retention_of
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.committer import Committer
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups.minimum_retention import minimum_of


async def set_days(log: Log, committer: Committer, caller: Caller, days: int) -> None:
    for _ in range(limits.COMMAND_ATTEMPTS.value):
        pending = await to_thread(_setting, log, caller, days)
        if not pending.drafts:
            return await committer.confirm_replicated()
        with suppress(WriteConflict):  # Another admin has just changed it.
            await committer.commit_pending(pending)
            return None
    raise errors.Overloaded


def _setting(log: Log, caller: Caller, days: int) -> UnitOfWork:
    """Decides the change. It has no event if the tenant has this minimum already."""
    pending, before = UnitOfWork(caller), minimum_of(log, caller.tenant)
    if days == before.days:
        return pending
    stream_id, scope = str(uuid.uuid4()), minimum_retention_of(caller.tenant)
    pending.note(MinimumRetentionSet(days=days, previous_days=before.days), stream_id)
    pending.conditions.guards.append(before.unchanged)
    old, new = ({Claim(scope, str(it))} if it else set() for it in (before.days, days))
    pending.exchange_claims(stream_id, old, new)
    return pending


def described(log: Log, tenant: str) -> MinimumRetention:
    if not (minimum := minimum_of(log, tenant)).days:
        return MinimumRetention()
    [event] = log.page(minimum.stream_id, 0, 1)
    return MinimumRetention(days=minimum.days, set_by=event.actor, set_at=event.recorded_at)
