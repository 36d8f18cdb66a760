"""The access log: records privileged reads, exports, denied calls and reloads as events."""

import time
from dataclasses import dataclass, replace
from typing import Literal

from cachetools import LRUCache

from minutebook.api.server import ReportReload
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.domain.identity.events import Access, AccessDenied, Exported, PrivilegedRead
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.store_events import Reloaded
from minutebook.domain.token_bucket import Bucket
from minutebook.store.log.committer import Committer
from minutebook.store.log.unit_of_work import UnitOfWork

_REMEMBERED = 10_000


@dataclass(slots=True)
class _Refusals:
    bucket: Bucket
    unrecorded: int = 0


class AccessLog:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._recorded_at: LRUCache[tuple[str, Access], float] = LRUCache(_REMEMBERED)
        self._refusals: LRUCache[str, _Refusals] = LRUCache(_REMEMBERED)

    async def read(
        self,
        caller: Caller,
        scope: OwnerScope,
        method: str,
        session_id: str | None,
        *,
        export: bool,
    ) -> None:
        """Record a privileged read or an export. If this raises, the read must not go ahead."""
        facts = (Exported if export else PrivilegedRead)(
            method=method,
            role=caller.role,
            credential=caller.credential,
            session_id=session_id,
            of_owner=scope.name,
        )
        now = time.monotonic()
        last = self._recorded_at.get((caller.actor, facts))
        if last is not None and now - last < limits.LIKE_READS_SECONDS.value:
            return
        await self._record(caller, facts)
        self._recorded_at[caller.actor, facts] = now

    async def denied(
        self, caller: Caller, method: str, reason: Literal["role", "revoked", "expired"]
    ) -> None:
        """Record a denial, rate-limited. Never raises: the call is refused even if this fails."""
        now, most = time.monotonic(), limits.RECORDED_DENIALS.value
        refusals = self._refusals.setdefault(caller.actor, _Refusals(Bucket(most / 60, most, now)))
        if not refusals.bucket.take(now):
            refusals.unrecorded += 1
            return
        earlier, refusals.unrecorded = refusals.unrecorded, 0
        who = {"role": caller.role, "credential": caller.credential}
        facts = AccessDenied.model_validate(
            {"method": method, "reason": reason, "unrecorded": earlier, **who}
        )
        try:
            await self._record(caller, facts)
        except errors.MinutebookError:
            refusals.unrecorded += earlier + 1

    async def reloaded(self, caller: Caller, report: ReportReload) -> None:
        await self._record(caller, Reloaded(**vars(report)))

    async def _record(self, caller: Caller, facts: Access | Reloaded) -> None:
        # Each record starts its own stream, so gateways never contend for a version.
        pending = UnitOfWork(replace(caller, owner=caller.actor))
        pending.note(facts)
        await self._committer.commit_pending(pending)
