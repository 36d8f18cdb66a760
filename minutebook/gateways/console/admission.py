"""Who a browser is. Its cookie is sealed under a key of the store's, so any gateway can open it."""

import asyncio
import hmac
import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

import orjson
from starlette.requests import Request
from starlette.responses import Response

from minutebook.client.discovery import is_loopback
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.gateways.auth import OIDC_CREDENTIAL, Door
from minutebook.gateways.http.reading import presented_by
from minutebook.gateways.oidc import Verified
from minutebook.store.sealing import Key

_VISIT = "visit"
_METHOD = "Console"
_CROSS_SITE = "This form was not sent from the console's own page; reload that and try again."


class Visitor(NamedTuple):
    caller: Caller
    csrf: str


class Admission:
    """A token is checked on every request, so revoking it signs its browsers out.

    What an OIDC issuer said is believed for `oidc_visit_seconds`.
    """

    def __init__(self, door: Door, key: Key, encrypted: bool) -> None:
        self.door = door
        self._key = Key(key.id, hmac.digest(key.secret, b"minutebook/v1/console", "sha256"))
        self._encrypted = encrypted

    async def with_token(self, request: Request, response: Response, token: str) -> None:
        caller = await self.door.admit(presented_by(request, _METHOD, f"Bearer {token}"))
        if caller.credential == OIDC_CREDENTIAL:  # Such a token may not fit in a cookie.
            who = await self.door.trusted.oidc.verify(token)
            return self.as_verified(request, response, who, who.expires_at - time.time())
        self._begin(request, response, {"token": token}, limits.VISIT_SECONDS.value)

    def as_verified(
        self, request: Request, response: Response, who: Verified, seconds: float | None = None
    ) -> None:
        most = limits.OIDC_VISIT_SECONDS.value
        self._begin(request, response, {"who": [*who]}, min(int(seconds or most), most))

    def sign_out(self, request: Request, response: Response) -> None:
        self.keep(request, response, _VISIT, {}, seconds=0)

    async def visitor(self, request: Request) -> Visitor:
        if not (kept := self.kept(request, _VISIT)):
            raise errors.Unauthenticated("You are signed out.")
        presented = presented_by(request, _METHOD, f"Bearer {kept.get('token')}")
        if "token" in kept:
            return Visitor(await self.door.identify(presented), kept["csrf"])
        who = Verified(*kept["who"])
        if who.issuer not in (it.issuer for it in self.door.trusted.issuers):
            raise errors.Unauthenticated("This server no longer trusts your issuer.")
        return Visitor(await self.door.caller_of(who), kept["csrf"])

    async def outlive(self, request: Request) -> NoReturn:
        """Raises once the visitor is signed out."""
        while True:
            await asyncio.sleep(limits.CREDENTIAL_SECONDS.value)
            await self.visitor(request)

    def origin(self, request: Request) -> str:
        return f"{'https' if self._is_secure(request) else 'http'}://{request.headers['host']}"

    def keep(
        self, request: Request, response: Response, name: str, kept: Mapping[str, Any], seconds: int
    ) -> None:
        sealed = self._key.seal(orjson.dumps({**kept, "until": time.time() + seconds}), name)
        response.set_cookie(
            self._cookie(name),
            urlsafe_b64encode(sealed).decode().rstrip("="),
            max_age=seconds,
            secure=self._is_secure(request),
            httponly=True,
            samesite="lax",  # Strict would drop it on the way back from an issuer or from a chat.
        )

    def kept(self, request: Request, name: str) -> dict[str, Any] | None:
        try:
            sealed = urlsafe_b64decode(request.cookies.get(self._cookie(name), "") + "==")
            kept: dict[str, Any] = orjson.loads(self._key.open(sealed, name))
        except (ValueError, errors.StoreCorrupt):
            return None
        return kept if time.time() < kept["until"] else None

    def _begin(
        self, request: Request, response: Response, who: Mapping[str, Any], seconds: int
    ) -> None:
        self.keep(request, response, _VISIT, {**who, "csrf": secrets.token_urlsafe(16)}, seconds)

    def _cookie(self, name: str) -> str:
        """Cookies know no ports, and one machine may serve several stores."""
        return f"minutebook-{name}-{self._key.digest('cookie', name)[:8]}"

    def _is_secure(self, request: Request) -> bool:
        local = is_loopback(request.url.hostname or "")
        return request.url.scheme == "https" or (self._encrypted and not local)


def check_same_origin(request: Request) -> None:
    """`SameSite` does not tell this port from another on the host, nor from a sibling domain."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    try:
        foreign = origin is not None and urlsplit(origin).netloc != request.headers["host"]
    except ValueError:
        foreign = True
    if site not in (None, "same-origin") or (site is None and foreign):
        raise errors.PermissionDenied(_CROSS_SITE)


def check_form(visitor: Visitor, sent: str) -> None:
    if not hmac.compare_digest(sent.encode(), visitor.csrf.encode()):
        raise errors.PermissionDenied(_CROSS_SITE)
