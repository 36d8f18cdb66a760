"""Retention cleanups. Plans come from a read model, so each session is rechecked in the log."""

import hmac
import time
import uuid
from asyncio import to_thread
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import orjson

from minutebook.api import retention as m
from minutebook.commands.sessions.commands import SessionCommands
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Claim, Event
from minutebook.domain.privacy import retention as rules
from minutebook.domain.privacy.retention import CleanupEnded, CleanupStarted, Policy
from minutebook.domain.session.events import EventRef, SessionDeleted
from minutebook.domain.session.state import Session
from minutebook.domain.values import from_micros
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.committer import Committer
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork

Expire = Callable[[Caller, datetime, int, int], Awaitable[list[Session]]]
"""Takes a caller, a time, a limit and an offset. Lists the tenant's sessions expired by then."""


class Cleanups:
    def __init__(
        self,
        log: Log,
        committer: Committer,
        sessions: SessionCommands,
        policy: Policy,
        expired: Expire,
    ) -> None:
        self._log = log
        self._committer = committer
        self._sessions = sessions
        self._policy = policy
        self._expired = expired

    async def plan(self, caller: Caller, at: int | None = None) -> m.CleanupPlan:
        """List what a cleanup would delete at `at` (Unix seconds, by default now)."""
        at, most = at or int(time.time()), limits.CLEANUP_SESSIONS.value
        chosen: list[m.Expired] = []
        protected, seen = {"running": 0, "held": 0, "retained": 0}, 0
        while len(chosen) <= most and (
            page := await self._expired(caller, from_micros(at * 10**6), most + 1, seen)
        ):
            seen += len(page)
            reasons = await to_thread(lambda: list(map(self._sessions.protection, page)))
            for session, reason in zip(page, reasons, strict=True):
                if reason:
                    protected[reason] += 1
                else:
                    said = session.model_dump(include={"id", "owner", "version", "updated_at"})
                    chosen.append(m.Expired(**said, kind=session.origin.kind))
        policy = {kind: keep.model_dump() for kind, keep in self._policy.items()}
        bound = [caller.tenant, at, policy, [(it.id, it.version) for it in chosen[:most]]]
        key = await to_thread(self._log.key, caller.actor)
        seal = key.digest("cleanup", orjson.dumps(bound, option=orjson.OPT_SORT_KEYS).decode())
        return m.CleanupPlan(
            sessions=chosen[:most],
            running=protected["running"],
            held=protected["held"],
            retained=protected["retained"],
            more=len(chosen) > most,
            plan_token=f"{at}.{seal}",
            no_policy=not any(keep.model_dump(exclude_none=True) for keep in self._policy.values()),
        )

    async def start(self, caller: Caller, command: m.StartCleanup) -> m.CleanupResult:
        given = command.plan_token.strip()
        digits, _, seal = given.partition(".")
        if not (digits.isascii() and digits.isdigit() and len(digits) < 12):
            raise errors.PlanStale
        listed = _listing(caller, int(digits), seal)
        if not (earlier := await to_thread(self._log.claims.holders, [listed])):
            if not 0 <= time.time() - int(digits) <= limits.PLAN_SECONDS.value:
                raise errors.PlanStale
            plan = await self.plan(caller, int(digits))
            if not hmac.compare_digest(plan.plan_token.encode(), given.encode()):
                raise errors.PlanStale
            await self._begin(caller, plan, automatic=False)
            earlier = await to_thread(self._log.claims.holders, [listed])
        return await self.get(caller, m.GetCleanup(id=earlier[listed]))

    async def get(self, caller: Caller, query: m.GetCleanup) -> m.CleanupResult:
        cleanup = await to_thread(described, self._log, query.id)
        if cleanup is None or cleanup.tenant != caller.tenant:
            raise errors.CleanupNotFound
        return m.CleanupResult(cleanup=cleanup)

    async def cancel(self, caller: Caller, command: m.CancelCleanup) -> m.CleanupResult:
        await self.get(caller, command)
        await end_cleanup(self._committer, caller, command.id, cancelled=True)
        return await self.get(caller, command)

    async def carry_on(self) -> None:
        """Finish every cleanup that has started. Several processes may do this at once."""
        for cleanup_id in await to_thread(self._log.claims.holders_in, rules.CLEANING):
            [started] = await to_thread(self._log.page, cleanup_id, 0, 1)
            caller = Caller(started.tenant, started.owner, started.actor)
            for planned in started.facts_as(rules.CleanupStarted).sessions:
                if not await self._sessions.expire(caller, planned, cleanup_id):
                    break
            await end_cleanup(self._committer, caller, cleanup_id, cancelled=False)

    async def sweep(self, operator: Caller, every_seconds: float) -> None:
        """Start a cleanup in each tenant that is due, or whose last cleanup hit the size limit."""
        for tenant in await to_thread(tenants, self._log):
            last = await to_thread(latest, self._log, tenant)
            recent = last and time.time() - last.started_at.timestamp() < every_seconds
            full = last and last.automatic and last.planned == limits.CLEANUP_SESSIONS.value
            if not last or (last.ended_at and (not recent or (full and not last.cancelled))):
                caller = replace(operator, tenant=tenant)
                await self._begin(caller, await self.plan(caller), automatic=True)

    async def _begin(self, caller: Caller, plan: m.CleanupPlan, *, automatic: bool) -> None:
        pending, cleanup_id = UnitOfWork(caller), str(uuid.uuid4())
        sessions = [EventRef(stream_id=it.id, version=it.version) for it in plan.sessions]
        pending.note(CleanupStarted(sessions=sessions, automatic=automatic), cleanup_id)
        at, _, seal = plan.plan_token.partition(".")
        for claim in (Claim(rules.CLEANING, cleanup_id), _listing(caller, int(at), seal)):
            pending.conditions.claims.append((claim, cleanup_id))
        with suppress(WriteConflict):  # This plan has already been started.
            await self._committer.commit_pending(pending)


async def end_cleanup(
    committer: Committer, caller: Caller, cleanup_id: str, *, cancelled: bool
) -> None:
    pending = UnitOfWork(caller)
    pending.note(CleanupEnded(cancelled=cancelled), cleanup_id, 2)
    pending.conditions.releases = [(rules.CLEANING, cleanup_id)]
    with suppress(WriteConflict):  # It had ended already.
        await committer.commit_pending(pending)


def tenants(log: Log) -> list[str]:
    return [name for (name,) in log.database.rows("SELECT DISTINCT tenant FROM directory")]


def latest(log: Log, tenant: str) -> m.Cleanup | None:
    found = log.claims.holders_in(rules.cleanups_of(tenant), limit=1)
    return described(log, found[0]) if found else None


def described(log: Log, cleanup_id: str) -> m.Cleanup | None:
    events = log.page(cleanup_id, 0, 2)
    if not (events and isinstance(facts := events[0].facts, CleanupStarted)):
        return None
    started, ended = events[0], events[1] if events[1:] else None
    return m.Cleanup(
        id=cleanup_id,
        tenant=started.tenant,
        automatic=facts.automatic,
        started_at=started.recorded_at,
        ended_at=ended.recorded_at if ended else None,
        cancelled=bool(ended and ended.facts_as(rules.CleanupEnded).cancelled),
        planned=len(facts.sessions),
        deleted=_deleted(log, started, ended, len(facts.sessions)),
    )


def _deleted(log: Log, started: Event, ended: Event | None, most: int) -> int:
    stop, naming = ended.position if ended else 2**62, [started.stream_id]
    types = [SessionDeleted.type]
    return len(log.rows.headers(started.position, stop, most + 1, None, types, naming))


def _listing(caller: Caller, at: int, seal: str) -> Claim:
    return Claim(rules.cleanups_of(caller.tenant), f"{10**12 - at}.{seal}")
