"""Verifies an OIDC bearer token, and maps its claims to a subject, a tenant and a role.

A token only selects among the configured issuers and their published keys. URLs and keys inside a
token are never used. Tokens and claims never appear in error messages or logs.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from minutebook.connections.oauth import Unusable, fetching
from minutebook.domain import limits
from minutebook.domain.errors import IdentityUnavailable, Unauthenticated
from minutebook.domain.events import AccessRole
from minutebook.domain.identity.profile import Profile
from minutebook.domain.values import check_token_length, is_identifier, well_formed
from minutebook.gateways.auth.oidc_claims import claim, is_left_out, profile
from minutebook.gateways.auth.oidc_fetch import Fetcher
from minutebook.gateways.auth.oidc_issuer import Issuer

__all__ = ["Issuer", "Oidc", "Verified"]

# The accepted algorithms, by key type and curve. All are asymmetric, because a symmetric algorithm
# would let anyone sign with the public key.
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
_LAST_SECOND = 253_402_300_799  # The end of the year 9999, the most that `datetime` can hold.
# PyJWT lets some of Python's own errors through when a field has the wrong type.
_MISTYPED = (ValueError, TypeError, KeyError, OverflowError, RecursionError)
_NO_PROFILE = Profile()
_logger = logging.getLogger("minutebook")


class Verified(NamedTuple):
    issuer: str
    subject: str
    tenant: str
    role: AccessRole
    expires_at: float
    sub: str | None = None
    """The `sub` claim, if `subject_claim` names another. The person may be known by either."""
    profile: Profile = _NO_PROFILE


class Oidc:
    """Verifies tokens on one event loop. An issuer is contacted only once a token names it."""

    def __init__(
        self, issuers: Iterable[Issuer], *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._keys = {issuer.issuer: _Keys(issuer, clock) for issuer in issuers}

    def fetcher(self, issuer: Issuer) -> Fetcher:
        return self._keys[issuer.issuer].fetcher

    async def verify(self, token: str, *, nonce: str | None = None) -> Verified:
        """Verify a token. Raises `Unauthenticated`, or `IdentityUnavailable` if its issuer is down.

        Give `nonce` for a console sign-in's ID token. Its audience must then be `client_id`.
        """
        import jwt  # Slow to import, and unused without an issuer.

        check_token_length(token)
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
            keys = self._keys[unverified["payload"]["iss"]]
            algorithm, key_id = unverified["header"]["alg"], unverified["header"].get("kid")
        except (jwt.PyJWTError, *_MISTYPED):
            raise Unauthenticated from None
        if algorithm not in _ASYMMETRIC:
            raise Unauthenticated
        issuer = keys.issuer
        audience = issuer.audience if nonce is None else issuer.client_id
        key = await keys.find(key_id, algorithm)
        claims = _signed_claims(token, issuer.issuer, key, algorithm)
        if audience not in _audiences(claims, is_id_token=nonce is not None):
            raise Unauthenticated(f"The token's audience (aud) does not include {audience}.")
        if nonce is not None and (claims.get("nonce"), claims.get("azp", audience)) != (
            nonce,
            audience,
        ):
            raise Unauthenticated("The issuer's answer belongs to another sign-in. Sign in again.")
        return Verified(
            issuer.issuer,
            _subject(claims, issuer.subject_claim),
            _tenant(issuer, claims),
            _role(issuer, claims),
            _expiry(claims),
            None if issuer.subject_claim == ["sub"] else _subject(claims, ["sub"]),
            profile(issuer, claims),
        )

    async def close(self) -> None:
        for keys in self._keys.values():
            await keys.close()


def _signed_claims(token: str, issuer: str, key: Any, algorithm: str) -> dict[str, Any]:
    import jwt

    try:
        return jwt.decode(
            token,
            key,
            [algorithm],
            options={"require": ["exp", "iss", "sub"], "verify_aud": False},
            issuer=issuer,
            leeway=limits.OIDC_LEEWAY_SECONDS.value,
        )
    except jwt.ExpiredSignatureError:
        raise Unauthenticated("The token has expired; get a new one from its issuer.") from None
    except (jwt.PyJWTError, *_MISTYPED):
        raise Unauthenticated from None


def _audiences(claims: dict[str, Any], *, is_id_token: bool) -> list[str]:
    named = claims.get("aud")
    # Amazon Cognito's access tokens have no `aud`, and name the app client that they are for.
    if "aud" not in claims and claims.get("token_use") == "access" and not is_id_token:
        named = claims.get("client_id")
    return [it for it in (named if isinstance(named, list) else [named]) if isinstance(it, str)]


def _subject(claims: dict[str, Any], names: list[str]) -> str:
    subject = next((it for name in names if (it := claim(claims, name)) is not None), None)
    if subject is None:
        raise Unauthenticated(
            f"The token has no claim {' or '.join(names)}, which identifies people on this server. "
            "Ask the server's administrator to check subject_claim and scopes."
        )
    text = subject if isinstance(subject, str) else ""
    bounded = 0 < len(text) <= limits.OIDC_SUBJECT_CHARS.value
    if not bounded or "\0" in text or well_formed(text) != text:
        raise Unauthenticated("The token's subject is empty, too long or not text.")
    return text


def _tenant(issuer: Issuer, claims: dict[str, Any]) -> str:
    tenant = issuer.tenant or claim(claims, issuer.tenant_claim)
    if not (isinstance(tenant, str) and is_identifier(tenant)):
        raise Unauthenticated("The token's tenant is missing or is not a plain identifier.")
    return tenant


def _role(issuer: Issuer, claims: dict[str, Any]) -> AccessRole:
    claimed = claim(claims, issuer.role_claim)
    # With `default_role`, a read-only auditor whose claim is left out could act as a member.
    if issuer.role_claim and is_left_out(claims, issuer.role_claim):
        raise Unauthenticated(
            f"The issuer left the claim {issuer.role_claim} out of the token, as Entra does for a "
            "member of too many groups (groups overage), so the role is unknown. Ask the issuer's "
            "administrator to use app roles, or to send only this application's assigned groups."
        )
    values = claimed if isinstance(claimed, list) else [claimed]
    mapped = (role for value, role in issuer.roles.items() if value in values)
    if role := next(mapped, issuer.default_role):
        return role
    if claimed is None:
        raise Unauthenticated(
            f"The token has no claim {issuer.role_claim}, so it grants no role on this server. "
            "Ask the server's administrator for access."
        )
    raise Unauthenticated(
        "The token grants no role on this server. Ask the server's administrator for access."
    )


def _expiry(claims: dict[str, Any]) -> float:
    if not isinstance(claims["exp"], int | float):
        raise Unauthenticated
    return float(min(claims["exp"], _LAST_SECOND))


class _Key(NamedTuple):
    id: object
    algorithms: tuple[str, ...]
    public: Any


class _Keys:
    def __init__(self, issuer: Issuer, clock: Callable[[], float]) -> None:
        self.issuer = issuer
        self._clock = clock
        self.fetcher = Fetcher(issuer)
        self._keys: list[_Key] = []
        self._fetched_at = self._tried_at = -math.inf
        self._trouble = ""
        self._fetch: asyncio.Task[None] | None = None

    async def find(self, key_id: object, algorithm: str) -> Any:
        key = self._cached(key_id, algorithm)
        if key is None or self._clock() - self._fetched_at >= limits.OIDC_KEYS_SECONDS.value:
            fetch = self._refreshing()
            # While the issuer is down, use a cached key instead of waiting for another retry.
            if fetch and (key is None or not self._trouble):
                # Unlike a plain await, this leaves the fetch running if the caller is cancelled.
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
        # A token may omit its key id only if exactly one key fits.
        return fitting[0].public if fitting and (key_id or len(fitting) == 1) else None

    def _refreshing(self) -> asyncio.Task[None] | None:
        if self._fetch is None or self._fetch.done():
            if self._clock() - self._tried_at < limits.OIDC_REFETCH_SECONDS.value:
                return None
            self._fetch = asyncio.create_task(self._refresh(), name="oidc")
        return self._fetch

    async def _refresh(self) -> None:
        try:
            async with fetching():
                published = await self.fetcher.key_set()
            if not isinstance(entries := published.get("keys"), list):
                raise Unusable("its key set has no list of keys")
            if len(entries) > limits.OIDC_KEYS.value:
                raise Unusable(f"its key set is past the limit {limits.OIDC_KEYS.name}")
            # Accept an empty key set too, or keys that the issuer has withdrawn would keep working.
            self._keys = [key for entry in entries if (key := _signing_key(entry))]
            self._fetched_at = self._clock()
            trouble = "" if self._keys else "it publishes no usable signing key"
        except Unusable as error:
            trouble = str(error)
        finally:
            self._tried_at = self._clock()
        if trouble and trouble != self._trouble:
            _logger.warning(
                "issuer unavailable", extra={"issuer": self.issuer.issuer, "cause": trouble}
            )
        elif self._trouble and not trouble:
            _logger.info("issuer available", extra={"issuer": self.issuer.issuer})
        self._trouble = trouble


def _signing_key(entry: object) -> _Key | None:
    """Parse a JWK. Return None for an unusable key, so that the rest of the set still works."""
    import jwt

    # Anyone could sign with a key whose private part, `d`, is published.
    if not isinstance(entry, dict) or entry.get("use", "sig") != "sig" or "d" in entry:
        return None
    try:
        possible = _ALGORITHMS[entry["kty"], entry.get("crv")]
        algorithms = tuple(name for name in possible if entry.get("alg") in (None, name))
        if not algorithms or "verify" not in entry.get("key_ops", ["verify"]):
            return None
        public = jwt.PyJWK(entry, algorithms[0]).key
    except (jwt.PyJWTError, *_MISTYPED):
        return None
    if entry["kty"] == "RSA" and public.key_size < _LEAST_RSA_BITS:
        return None
    return _Key(entry.get("kid"), algorithms, public)
