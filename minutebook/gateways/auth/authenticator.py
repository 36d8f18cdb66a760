"""From a bearer token to who is calling, whichever way the call arrived."""

import asyncio
import hashlib
import hmac
import math
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

from cachetools import LRUCache

from minutebook.commands.audit.access_log import Journal
from minutebook.commands.identity.tokens import PREFIX, Tokens
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.domain.runs import credentials
from minutebook.gateways.auth.oidc import Oidc, Verified
from minutebook.gateways.auth.oidc_issuer import Issuer
from minutebook.gateways.auth.rate_limits import Throttle
from minutebook.gateways.element_counts.decoder import Decoder
from minutebook.stream.single_flight import Shared

OIDC_CREDENTIAL = "oidc"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_REMEMBERED = 10_000


class Presented(NamedTuple):
    """What a call came with."""

    method: str
    authorization: str
    traceparent: str
    peer: str


class Proven(NamedTuple):
    caller: Caller
    expires_at: float = math.inf


class Credentials(NamedTuple):
    """Whom a gateway believes without asking the log."""

    home_token: str
    issuers: Sequence[Issuer]
    oidc: Oidc


class Door:
    """Takes the home's token, API tokens, runs' credentials and OIDC issuers' tokens."""

    def __init__(
        self,
        trusted: Credentials,
        operator: Caller,
        tokens: Tokens,
        journal: Journal,
        throttle: Throttle,
        caller_of: Callable[[Verified], Awaitable[Caller]],
        agent_of: Callable[[str], Caller],
    ) -> None:
        self.throttle = throttle
        self.decoder = Decoder()
        self.trusted = trusted
        """A reload replaces it."""
        self.caller_of = caller_of
        self._operator = operator
        self._tokens = tokens
        self._journal = journal
        self._agent_of = agent_of
        self._known: LRUCache[bytes, tuple[Proven, float]] = LRUCache(_REMEMBERED)
        self._renewals: Shared[Proven] = Shared()

    async def admit(self, presented: Presented) -> Caller:
        """Counts as one call against the rate limits."""
        caller = await self.identify(presented)
        self.throttle.call(caller.actor)
        return caller

    async def identify(self, presented: Presented) -> Caller:
        scheme, _, token = presented.authorization.partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        digest = hashlib.sha256(token.encode()).digest()
        proven, good_until = self._known.get(digest, (None, 0.0))
        if proven is None:
            with self.throttle.signing_in(presented.peer):
                proven = await self._remembered(digest, token, presented.method)
        elif time.monotonic() >= good_until or time.time() >= proven.expires_at:
            # Not throttled: behind a proxy all callers have one address, and a stranger's
            # failures must not shut out those who have signed in before.
            again = partial(self._remembered, digest, token, presented.method)
            proven = await self._renewals.result((digest, presented.method), again)
        trace = _TRACEPARENT.match(presented.traceparent)
        return replace(proven.caller, trace_id=trace[1]) if trace else proven.caller

    async def outlive(self, presented: Presented) -> NoReturn:
        """Raises once the credential of a long call no longer holds."""
        while True:
            await asyncio.sleep(limits.CREDENTIAL_SECONDS.value / 2)
            # While the log cannot be read, neither can a revocation, and no event flows either.
            with suppress(errors.Unavailable, errors.Overloaded, errors.LogWentBack):
                await self.identify(presented)

    async def _remembered(self, digest: bytes, token: str, method: str) -> Proven:
        good_until = time.monotonic() + limits.CREDENTIAL_SECONDS.value
        try:
            proven = await self._prove(token, method)
        except errors.Unauthenticated:
            self._known.pop(digest, None)
            raise
        self._known[digest] = proven, good_until
        return proven

    async def _prove(self, token: str, method: str) -> Proven:
        if hmac.compare_digest(token.encode(), self.trusted.home_token.encode()):
            return Proven(self._operator)
        if token.count(".") == 2:
            who = await self.trusted.oidc.verify(token)
            return Proven(await self.caller_of(who), who.expires_at)
        if token.startswith(credentials.PREFIX):
            return Proven(await asyncio.to_thread(self._agent_of, token))
        if not token.startswith(PREFIX):
            raise errors.Unauthenticated
        if not (found := await asyncio.to_thread(self._tokens.presented, token)):
            raise errors.Unauthenticated
        expires_at = found.facts.expires_at.timestamp() if found.facts.expires_at else math.inf
        if found.revoked or time.time() >= expires_at:
            await self._journal.denied(
                found.caller, method, "revoked" if found.revoked else "expired"
            )
            ended = "was revoked" if found.revoked else "has expired"
            raise errors.Unauthenticated(f"The token {ended}; ask an admin for another.")
        return Proven(found.caller, expires_at)
