"""The access log: records privileged reads and commands, exports, denials and reloads as events."""

import secrets
import time
from asyncio import to_thread
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import orjson
from cachetools import LRUCache

from minutebook.api.server import ReportReload
from minutebook.commands.audit.masked_questions import masked
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Change, Claim, Json
from minutebook.domain.identity.events import (
    Access,
    AccessContent,
    AccessDenied,
    CommandIssued,
    Exported,
    PrivilegedRead,
    questions_of,
)
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.store_events import Reloaded
from minutebook.domain.token_bucket import Bucket
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_conditions import KeyAlive, WriteConflict
from minutebook.store.log.committer import Committer
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork

_REMEMBERED = 10_000


@dataclass(slots=True)
class _Refusals:
    bucket: Bucket
    unrecorded: int = 0


class AccessLog:
    def __init__(self, log: Log, committer: Committer) -> None:
        self._log = log
        self._committer = committer
        self._recorded_at: LRUCache[tuple[str, str, Access, int], float] = LRUCache(_REMEMBERED)
        self._refusals: LRUCache[str, _Refusals] = LRUCache(_REMEMBERED)

    async def read(
        self,
        caller: Caller,
        scope: OwnerScope,
        method: str,
        session_id: str | None,
        asked: Json,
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
        # A hash, so that the text of a search does not stay in memory after an erasure.
        read = (caller.actor, caller.address, facts, hash(orjson.dumps(asked)))
        now, last = time.monotonic(), self._recorded_at.get(read)
        if last is not None and now - last < limits.LIKE_READS_SECONDS.value:
            return
        await self._record(caller, facts, asked)
        self._recorded_at[read] = now

    async def command(
        self, caller: Caller, of_owner: str | None, method: str, session_id: str | None, asked: Json
    ) -> Caller:
        """Record what a command's own events cannot hold, such as the address that it came from.

        Returns the caller to run it as, whose trace id ties the command's events to this record.
        """
        if caller.address or asked:
            caller = replace(caller, trace_id=caller.trace_id or secrets.token_hex(16))
            facts = CommandIssued(
                method=method,
                role=caller.role,
                credential=caller.credential,
                session_id=session_id,
                of_owner=of_owner,
            )
            await self._record(caller, facts, asked)
        return caller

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
            await self._record(caller, facts, {})
        except errors.MinutebookError:
            refusals.unrecorded += earlier + 1

    async def reloaded(self, caller: Caller, report: ReportReload) -> None:
        await self._note(caller, Reloaded(**vars(report)))

    async def _record(self, caller: Caller, facts: Access, asked: Json) -> None:
        """Seals the address and the question under a key of their own, so each can be erased.

        The facts are recorded even if the actor was just erased, or the key provider is down.
        """
        if caller.address or asked:
            with suppress(WriteConflict, errors.MasterKeyUnavailable):
                sealed = await to_thread(self._sealed, caller, facts, asked)
                await self._committer.commit_pending(sealed)
                return
            facts = facts.changed({"content_lost": True})
        await self._note(caller, facts)

    def _sealed(self, caller: Caller, facts: Access, asked: Json) -> UnitOfWork:
        """It blocks, because a key provider may have to wrap the new key."""
        question = masked(self._log, caller, asked) if asked else None
        content = AccessContent(source_address=caller.address or None, asked=question)
        pending, key = UnitOfWork(replace(caller, owner=caller.actor)), Key.generate()
        claims = (Claim(questions_of(caller.tenant), key.id),) if asked else ()
        pending.start(key, self._log.keys.master, Change(facts, content, claims=claims))
        pending.conditions.guards.append(KeyAlive(caller.actor))
        return pending

    async def _note(self, caller: Caller, facts: Access | Reloaded) -> None:
        # Each record starts its own stream, so gateways never contend for a version.
        pending = UnitOfWork(replace(caller, owner=caller.actor))
        pending.note(facts)
        await self._committer.commit_pending(pending)
