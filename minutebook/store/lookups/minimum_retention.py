"""Finds a tenant's minimum retention, and the keys that it still keeps, from the log alone."""

from datetime import datetime, timedelta
from typing import NamedTuple

from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.domain.privacy.retention import minimum_retention_of
from minutebook.domain.values import from_micros
from minutebook.store.log.commit_conditions import ScopeEmpty
from minutebook.store.log.event_log import Log

# The recorded time is the server's. A writer could backdate the time at which a message occurred.
_LAST_WRITTEN = """
    SELECT recorded_at FROM events
    WHERE stream_id = ? AND (content_digest IS NOT NULL OR version = 1)
    ORDER BY version DESC LIMIT 1
"""
_OF_OWNER = """
    SELECT (SELECT 1 FROM claims WHERE scope = ? || tenant LIMIT 1) FROM directory WHERE id = ?
"""


class Minimum(NamedTuple):
    """A tenant's minimum retention. Without one, `days` is 0 and `stream_id` is empty."""

    tenant: str
    days: int = 0
    stream_id: str = ""
    """The stream of the event that set it."""

    @property
    def unchanged(self) -> ScopeEmpty:
        """A guard that fails if another minimum is set before the commit."""
        return ScopeEmpty(minimum_retention_of(self.tenant), but=frozenset({self.stream_id} - {""}))

    def keeps_until(self, log: Log, stream_id: str) -> datetime | None:
        """When the stream's key may be destroyed, or None if it may be now."""
        if not self.days:
            return None
        [(micros,)] = log.database.rows(_LAST_WRITTEN, [stream_id])
        until = from_micros(micros) + timedelta(days=self.days)
        return until if until > log.now() else None


def minimum_of(log: Log, tenant: str) -> Minimum:
    for claim, stream_id in log.claims.in_scope(minimum_retention_of(tenant), limit=1):
        return Minimum(tenant, int(claim.digest), stream_id)
    return Minimum(tenant)


def applies_to(log: Log, owner: str) -> bool:
    """Whether the owner's tenant has a minimum retention."""
    return any(it for (it,) in log.database.rows(_OF_OWNER, [minimum_retention_of(""), owner]))


def guards_for_delete(log: Log, tenant: str, stream_id: str) -> list[ScopeEmpty] | None:
    """The guards for destroying a deleted stream's key, or None if the key must be kept."""
    minimum = minimum_of(log, tenant)
    return None if minimum.keeps_until(log, stream_id) else [minimum.unchanged]


def guards_for_erasure(log: Log, caller: Caller, stream_id: str) -> list[ScopeEmpty]:
    """The guards for erasing any of a stream's content. Raises if this caller may not do so yet."""
    if caller.overrides_retention:
        return []
    minimum = minimum_of(log, caller.tenant)
    if until := minimum.keeps_until(log, stream_id):
        raise errors.UnderRetention(until=until.isoformat(timespec="seconds"))
    return [minimum.unchanged]


def check_wide_erasure(log: Log, caller: Caller) -> None:
    """Refuses an erasure of many sessions, such as a person's, that lacks a required reason."""
    if not caller.overrides_retention and (days := minimum_of(log, caller.tenant).days):
        raise errors.UnderRetention(
            f"The tenant has a minimum retention of {days:,} days, so this erasure needs a reason."
        )
