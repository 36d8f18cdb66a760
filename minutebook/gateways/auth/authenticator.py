"""Verifies a bearer token and returns its `Caller`. Every gateway uses this."""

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
from typing import Literal, NamedTuple, NoReturn

from cachetools import LRUCache

from minutebook.commands.audit.access_log import AccessLog
from minutebook.commands.identity.tokens import PREFIX, Tokens
from minutebook.connections.oauth import offer_details
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.domain.runs import credentials
from minutebook.gateways.auth.oidc import Oidc, Verified
from minutebook.gateways.auth.oidc_issuer import Issuer
from minutebook.gateways.auth.rate_limits import RateLimiter
from minutebook.gateways.auth.source_address import source_address
from minutebook.gateways.request_limits.decoder import Decoder
from minutebook.stream.single_flight import SingleFlight

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_REMEMBERED = 10_000


class RawCredentials(NamedTuple):
    """A request's unverified credentials, with its method name, trace header and peer address."""

    method: str
    authorization: str
    traceparent: str
    peer: str
    forwarded_for: str = ""


class VerifiedCaller(NamedTuple):
    caller: Caller
    expires_at: float = math.inf


class Credentials(NamedTuple):
    """The home token, OIDC issuers and proxies, which a gateway trusts without asking the log."""

    home_token: str
    issuers: Sequence[Issuer]
    oidc: Oidc
    proxies: tuple[str, ...] = ()


class Authenticator:
    """Verifies the home token, API tokens, run credentials and OIDC tokens."""

    def __init__(
        self,
        trusted: Credentials,
        operator: Caller,
        tokens: Tokens,
        access_log: AccessLog,
        rate_limiter: RateLimiter,
        caller_of: Callable[[Verified], Awaitable[Caller]],
        agent_of: Callable[[str], Caller],
    ) -> None:
        self.rate_limiter = rate_limiter
        self.decoder = Decoder()
        self.trusted = trusted
        """Replaced when the settings are reloaded."""
        self.caller_of = caller_of
        self._operator = operator
        self._tokens = tokens
        self._access_log = access_log
        self._agent_of = agent_of
        self._known: LRUCache[bytes, tuple[VerifiedCaller, float]] = LRUCache(_REMEMBERED)
        self._renewals: SingleFlight[VerifiedCaller] = SingleFlight()

    async def admit(self, raw_credentials: RawCredentials) -> Caller:
        """Identify the caller, and count one call against the rate limits."""
        caller = await self.identify(raw_credentials)
        self.rate_limiter.call(caller.actor)
        return caller

    async def identify(self, raw_credentials: RawCredentials) -> Caller:
        scheme, _, token = raw_credentials.authorization.partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        digest = hashlib.sha256(token.encode()).digest()
        proven, good_until = self._known.get(digest, (None, 0.0))
        call = (raw_credentials.method, address := self.address_of(raw_credentials))
        if proven is None:
            with self.rate_limiter.signing_in(raw_credentials.peer):
                proven = await self._prove_and_cache(digest, token, *call)
        elif time.monotonic() >= good_until or time.time() >= proven.expires_at:
            # Re-verifying a known token is not throttled. Behind a proxy all callers share one
            # address, and a stranger's failures must not lock out callers who signed in earlier.
            again = partial(self._prove_and_cache, digest, token, *call)
            proven = await self._renewals.result((digest, *call), again)
        trace = _TRACEPARENT.match(raw_credentials.traceparent)
        return replace(proven.caller, address=address, trace_id=trace[1] if trace else None)

    def address_of(self, raw_credentials: RawCredentials) -> str:
        hops = (raw_credentials.peer, raw_credentials.forwarded_for)
        return source_address(*hops, self.trusted.proxies)

    async def raise_when_invalid(self, raw_credentials: RawCredentials) -> NoReturn:
        """Keep re-checking a long call's credential, and raise once it is no longer valid."""
        while True:
            await asyncio.sleep(limits.CREDENTIAL_SECONDS.value / 2)
            # Ignore a log outage. A revocation may go unseen, but no events are sent meanwhile.
            with suppress(errors.Unavailable, errors.Overloaded, errors.LogWentBack):
                await self.identify(raw_credentials)

    async def _prove_and_cache(
        self, digest: bytes, token: str, method: str, address: str
    ) -> VerifiedCaller:
        good_until = time.monotonic() + limits.CREDENTIAL_SECONDS.value
        try:
            proven = await self._prove(token, method, address)
        except errors.Unauthenticated:
            self._known.pop(digest, None)
            raise
        self._known[digest] = proven, good_until
        return proven

    async def _prove(self, token: str, method: str, address: str) -> VerifiedCaller:
        if hmac.compare_digest(token.encode(), self.trusted.home_token.encode()):
            return VerifiedCaller(self._operator)
        if not token:  # The refusal tells `minutebook login` where to get one.
            offers = [offer for it in self.trusted.issuers if (offer := it.sign_in_offer())]
            raise errors.Unauthenticated(None, **offer_details(offers))
        if token.count(".") == 2:
            who = await self.trusted.oidc.verify(token)
            return VerifiedCaller(await self.caller_of(who), who.expires_at)
        if token.startswith(credentials.PREFIX):
            return VerifiedCaller(await asyncio.to_thread(self._agent_of, token))
        if not token.startswith(PREFIX):
            raise errors.Unauthenticated
        if not (found := await asyncio.to_thread(self._tokens.presented, token)):
            raise errors.Unauthenticated
        expires_at = found.expires_at.timestamp() if found.expires_at else math.inf
        if found.revoked or time.time() >= expires_at:
            reason: Literal["revoked", "expired"] = "revoked" if found.revoked else "expired"
            await self._access_log.denied(replace(found.caller, address=address), method, reason)
            ended = "was revoked" if found.revoked else "has expired"
            raise errors.Unauthenticated(
                f"The token {ended}; ask an admin for another.", reason=reason
            )
        self._tokens.uses.note(found.id, found.created.owner)
        return VerifiedCaller(found.caller, expires_at)
