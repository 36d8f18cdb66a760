"""Records console sign-outs and used sign-in links.

Cookies and links are verified without stored state. Ending one early records an event, and a claim
that every gateway checks. The claim is needed only until the cookie or link would have expired.
"""

import hmac
from asyncio import to_thread
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.domain.identity.events import ENDED_SIGN_INS, LinkUsed, SignedOut, claim_of_ended
from minutebook.store import owner_directory
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.committer import Committer
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork

# A gateway whose clock is behind this one's still accepts a cookie that has expired here.
_KEPT_PAST_EXPIRY = timedelta(hours=1)
_SWEPT_CLAIMS = 100


class SignIns:
    def __init__(self, log: Log, committer: Committer) -> None:
        self._log = log
        self._committer = committer

    def cookie_key(self, home_owner: str) -> Key:
        """Derive the cookie key. All gateways share it, so they accept each other's cookies."""
        key = self._log.key(home_owner)
        return Key(key.id, hmac.digest(key.secret, b"minutebook/v1/console", "sha256"))

    async def has_ended(self, id_: str, expires_at: datetime) -> bool:
        """Whether the sign-in was ended, or the link used. The answer is never from a cache."""
        return bool(await to_thread(self._log.claims.holders, [claim_of_ended(id_, expires_at)]))

    async def is_registered(self, caller: Caller) -> bool:
        """False once the person is erased, or if a restore has lost their registration."""
        with suppress(errors.OwnerNotFound):
            await to_thread(owner_directory.principal, self._log, caller.tenant, caller.actor)
            return True
        return False

    async def sign_out(self, caller: Caller, sign_in_id: str, expires_at: datetime) -> None:
        await self.record(caller, SignedOut(id=sign_in_id, expires_at=expires_at))

    async def use_link(self, caller: Caller, link_id: str, expires_at: datetime) -> bool:
        """Mark a link as used. Returns True for exactly one caller, across all gateways."""
        return await self.record(caller, LinkUsed(id=link_id, expires_at=expires_at))

    async def record(self, caller: Caller, facts: SignedOut | LinkUsed) -> bool:
        """Record a sign-out or a used link. Returns False, storing nothing, if already recorded.

        A restore also calls this, to repeat a lost event. Each commit adds one claim and drops up
        to a hundred expired claims, so that they never pile up.
        """
        claim = claim_of_ended(facts.id, facts.expires_at)
        expired = await to_thread(
            self._log.claims.in_scope,
            ENDED_SIGN_INS,
            _SWEPT_CLAIMS,
            before=claim_of_ended("", self._log.now() - _KEPT_PAST_EXPIRY).digest,
        )
        pending = UnitOfWork(replace(caller, owner=caller.actor))
        pending.note(facts)
        pending.conditions.claims.append((claim, pending.drafts[0].event.stream_id))
        pending.conditions.drops += [it for it, _ in expired]
        try:
            await self._committer.commit_pending(pending)
        except WriteConflict:
            return False
        return True
