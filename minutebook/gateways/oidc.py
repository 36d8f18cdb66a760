"""From an OIDC bearer token to a subject, a tenant and a role.

A token only chooses among the configured issuers and their published keys: no address or key in
it is ever used. No token or claim reaches a message or a log line.
"""

import asyncio
import json
import logging
import math
import ssl
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import h11
import jwt

from minutebook.client.tls import authorities
from minutebook.domain import limits
from minutebook.domain.errors import IdentityUnavailable, Unauthenticated
from minutebook.domain.events import Role
from minutebook.domain.values import is_identifier, well_formed
from minutebook.gateways.oidc_issuer import Issuer, origin

__all__ = ["Issuer", "Oidc", "Verified"]

# By key type and curve. With a symmetric algorithm, anyone could sign with the published key.
_ALGORITHMS = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA",),
    ("OKP", "Ed448"): ("EdDSA",),
}
_ASYMMETRIC = [name for names in _ALGORITHMS.values() for name in names]
_LEAST_RSA_BITS = 2048
_LAST_SECOND = 253_402_300_799  # Of the year 9999, past which a time is no `datetime`.
# PyJWT lets some of Python's own errors through when a field has the wrong type.
_MALFORMED = (jwt.PyJWTError, ValueError, TypeError, KeyError, OverflowError, RecursionError)
_logger = logging.getLogger("minutebook")


class Verified(NamedTuple):
    issuer: str
    subject: str
    tenant: str
    role: Role
    expires_at: float


class Oidc:
    """Contacts an issuer only once a token names it. For use on one event loop."""

    def __init__(
        self, issuers: Iterable[Issuer], *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._keys = {issuer.issuer: _Keys(issuer, clock) for issuer in issuers}

    async def verify(self, token: str) -> Verified:
        """Raises `Unauthenticated`, or `IdentityUnavailable` if the token cannot be judged."""
        if len(token) > limits.OIDC_TOKEN_CHARS.value:
            raise Unauthenticated
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
            keys = self._keys[unverified["payload"]["iss"]]
            algorithm, key_id = unverified["header"]["alg"], unverified["header"].get("kid")
        except _MALFORMED:
            raise Unauthenticated from None
        if algorithm not in _ASYMMETRIC:
            raise Unauthenticated
        issuer = keys.issuer
        claims = _signed_claims(token, issuer, await keys.find(key_id, algorithm), algorithm)
        return Verified(
            issuer.issuer,
            _subject(claims),
            _tenant(issuer, claims),
            _role(issuer, claims),
            _expiry(claims),
        )

    async def close(self) -> None:
        """Ends any fetch that is under way."""
        for keys in self._keys.values():
            await keys.close()


def _signed_claims(token: str, issuer: Issuer, key: Any, algorithm: str) -> dict[str, Any]:
    try:
        return jwt.decode(
            token,
            key,
            [algorithm],
            options={"require": ["exp", "iss", "aud", "sub"]},
            audience=issuer.audience,
            issuer=issuer.issuer,
            leeway=limits.OIDC_LEEWAY_SECONDS.value,
        )
    except jwt.ExpiredSignatureError:
        raise Unauthenticated("The token has expired; get a new one from its issuer.") from None
    except jwt.InvalidAudienceError:
        raise Unauthenticated("The token is meant for another audience.") from None
    except _MALFORMED:
        raise Unauthenticated from None


def _subject(claims: dict[str, Any]) -> str:
    subject = claims["sub"]
    bounded = isinstance(subject, str) and 0 < len(subject) <= limits.OIDC_SUBJECT_CHARS.value
    if not bounded or "\0" in subject or well_formed(subject) != subject:
        raise Unauthenticated("The token's subject is empty, too long or not text.")
    return str(subject)


def _tenant(issuer: Issuer, claims: dict[str, Any]) -> str:
    tenant = issuer.tenant or _claim(claims, issuer.tenant_claim)
    if not (isinstance(tenant, str) and is_identifier(tenant)):
        raise Unauthenticated("The token's tenant is missing or is not a plain identifier.")
    return tenant


def _role(issuer: Issuer, claims: dict[str, Any]) -> Role:
    claimed = _claim(claims, issuer.role_claim)
    values = claimed if isinstance(claimed, list) else [claimed]
    mapped = (role for value, role in issuer.roles.items() if value in values)
    if role := next(mapped, issuer.default_role):
        return role
    raise Unauthenticated("The token grants no role on this server; ask its administrator.")


def _expiry(claims: dict[str, Any]) -> float:
    if not isinstance(claims["exp"], int | float):
        raise Unauthenticated
    return float(min(claims["exp"], _LAST_SECOND))


def _claim(claims: dict[str, Any], name: str | None) -> object:
    """The claim of that very name, which may be a URL; failing that, dots lead into objects."""
    if name is None:
        return None
    if name in claims:
        return claims[name]
    found: object = claims
    for step in name.split("."):
        found = found.get(step) if isinstance(found, dict) else None
    return found


class _Key(NamedTuple):
    id: object
    algorithms: tuple[str, ...]
    public: Any


class _Unusable(Exception):
    """Why an issuer's answer is of no use, in words that quote nothing of it."""


class _Keys:
    """One issuer's signing keys."""

    def __init__(self, issuer: Issuer, clock: Callable[[], float]) -> None:
        self.issuer = issuer
        self._clock = clock
        trusted = authorities("oidc.ca_file", issuer.ca_file) if issuer.ca_file else None
        self._context = ssl.create_default_context(cadata=trusted)
        self._keys: list[_Key] = []
        self._fetched_at = self._tried_at = -math.inf
        self._trouble = ""
        self._fetch: asyncio.Task[None] | None = None

    async def find(self, key_id: object, algorithm: str) -> Any:
        key = self._cached(key_id, algorithm)
        if key is None or self._clock() - self._fetched_at >= limits.OIDC_KEYS_SECONDS.value:
            fetch = self._refreshing()
            # Once an outage is known, a caller whose key is at hand does not wait for each retry.
            if fetch and (key is None or not self._trouble):
                # Unlike awaiting the task, this lets a caller give up without cancelling it.
                await asyncio.wait([fetch])
                fetch.result()
                key = self._cached(key_id, algorithm)
        if key is None:
            raise IdentityUnavailable() if self._trouble else Unauthenticated()
        return key

    async def close(self) -> None:
        if self._fetch and self._fetch.cancel():
            await asyncio.wait([self._fetch])

    def _cached(self, key_id: object, algorithm: str) -> Any:
        if self._clock() - self._fetched_at >= limits.OIDC_OUTAGE_SECONDS.value:
            return None
        fitting = [k for k in self._keys if algorithm in k.algorithms and key_id in (None, k.id)]
        # A token may leave out its key's id only while there is no choice.
        return fitting[0].public if fitting and (key_id or len(fitting) == 1) else None

    def _refreshing(self) -> asyncio.Task[None] | None:
        if self._fetch is None or self._fetch.done():
            if self._clock() - self._tried_at < limits.OIDC_REFETCH_SECONDS.value:
                return None
            self._fetch = asyncio.create_task(self._refresh(), name="oidc")
        return self._fetch

    async def _refresh(self) -> None:
        try:
            async with asyncio.timeout(limits.OIDC_FETCH_SECONDS.value):
                published = await self._get(self.issuer.jwks_url or await self._discover())
            if not isinstance(entries := published.get("keys"), list):
                raise _Unusable("its key set has no list of keys")
            if len(entries) > limits.OIDC_KEYS.value:
                raise _Unusable(f"its key set is past the limit {limits.OIDC_KEYS.name}")
            # An issuer that has withdrawn every key must not leave the old ones working.
            self._keys = [key for entry in entries if (key := _signing_key(entry))]
            self._fetched_at = self._clock()
            trouble = "" if self._keys else "it publishes no usable signing key"
        except _Unusable as error:
            trouble = str(error)
        except ssl.SSLCertVerificationError as error:
            trouble = f"its certificate is refused ({error.verify_message}); see ca_file"
        except (OSError, ValueError, h11.ProtocolError) as error:
            trouble = f"it cannot be reached ({type(error).__name__})"
        finally:
            self._tried_at = self._clock()
        if trouble and trouble != self._trouble:
            _logger.warning(
                "issuer unavailable", extra={"issuer": self.issuer.issuer, "cause": trouble}
            )
        elif self._trouble and not trouble:
            _logger.info("issuer available", extra={"issuer": self.issuer.issuer})
        self._trouble = trouble

    async def _discover(self) -> str:
        url = self.issuer.issuer
        found = await self._get(f"{url.rstrip('/')}/.well-known/openid-configuration")
        if found.get("issuer") != url:
            raise _Unusable("its discovery document names another issuer")
        with suppress(ValueError):
            if isinstance(keys := found.get("jwks_uri"), str) and origin(keys) == origin(url):
                return keys
        raise _Unusable("its jwks_uri is missing or on another host; set jwks_url")

    async def _get(self, url: str) -> dict[str, Any]:
        """`urllib` would follow proxies and redirects, and has no deadline for a whole answer."""
        (scheme, host, port), parts = origin(url), urlsplit(url)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        headers = [
            ("host", parts.netloc),
            ("accept", "application/json, application/jwk-set+json"),
            ("accept-encoding", "identity"),
            ("user-agent", "minutebook"),
            ("connection", "close"),
        ]
        http = h11.Connection(h11.CLIENT)
        reader, writer = await asyncio.open_connection(
            host, port, ssl=self._context if scheme == "https" else None
        )
        try:
            writer.write(http.send(h11.Request(method="GET", target=target, headers=headers)))
            body = await _body(http, reader)
        finally:
            writer.transport.abort()
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(body), dict):
                return document
        raise _Unusable("its answer is not a JSON object")


async def _body(http: h11.Connection, reader: asyncio.StreamReader) -> bytearray:
    body, received = bytearray(), 0
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            data = await reader.read(64 * limits.KIB)
            if (received := received + len(data)) > limits.OIDC_ANSWER_BYTES.value:
                raise _Unusable(f"its answer is past the limit {limits.OIDC_ANSWER_BYTES.name}")
            http.receive_data(data)
        elif isinstance(event, h11.Data):
            body += event.data
        elif not isinstance(event, h11.Response | h11.InformationalResponse):
            raise _Unusable("it hung up")
        elif event.status_code > 200:
            raise _Unusable(f"it answered with the HTTP status {event.status_code}")
    return body


def _signing_key(entry: object) -> _Key | None:
    """None for a key of another kind or use, which must not spoil the rest of the set."""
    # A key whose private half, `d`, is published proves nothing.
    if not isinstance(entry, dict) or entry.get("use", "sig") != "sig" or "d" in entry:
        return None
    try:
        possible = _ALGORITHMS[entry["kty"], entry.get("crv")]
        algorithms = tuple(name for name in possible if entry.get("alg") in (None, name))
        if not algorithms or "verify" not in entry.get("key_ops", ["verify"]):
            return None
        public = jwt.PyJWK(entry, algorithms[0]).key
    except _MALFORMED:
        return None
    if entry["kty"] == "RSA" and public.key_size < _LEAST_RSA_BITS:
        return None
    return _Key(entry.get("kid"), algorithms, public)
