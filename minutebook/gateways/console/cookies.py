"""Console sign-in cookies, encrypted with a key in the store so that any gateway can read them."""

import asyncio
import hmac
import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, NoReturn
from urllib.parse import urlsplit

import orjson
from starlette.requests import Request
from starlette.responses import Response

from minutebook.commands.identity.sign_ins import SignIns
from minutebook.connections.server_file import is_loopback
from minutebook.domain import errors, limits
from minutebook.domain.events import OIDC_CREDENTIAL, Caller
from minutebook.gateways.auth.authenticator import Authenticator
from minutebook.gateways.auth.oidc import Verified
from minutebook.gateways.console import sign_in_links
from minutebook.gateways.http.requests import credentials_of

_SIGN_IN = "sign-in"
_METHOD = "Console"
_CROSS_SITE = "This form was not sent from the console's own page. Reload the page and try again."
_SIGNED_OUT = "You are signed out."
_LINK_USED = "This link has already been used; 'minutebook console' prints a new one."


class SignedInUser(NamedTuple):
    caller: Caller
    csrf: str


class _SignIn(NamedTuple):
    id: str
    expires_at: datetime


class CookieAuth:
    """Authenticates browsers. Each request is checked for a sign-out and for a valid token.

    An identity from an OIDC issuer is trusted for `oidc_visit_seconds`.
    """

    def __init__(
        self, authenticator: Authenticator, sign_ins: SignIns, home_owner: str, encrypted: bool
    ) -> None:
        self.authenticator = authenticator
        self._sign_ins = sign_ins
        self._key = sign_ins.cookie_key(home_owner)
        self._encrypted = encrypted

    async def unused_link(self, request: Request, proof: str) -> sign_in_links.Link:
        with self.authenticator.rate_limiter.signing_in(credentials_of(request, _METHOD).peer):
            link = sign_in_links.checked(proof, self.authenticator.trusted.home_token)
            if await self._sign_ins.has_ended(*link):
                raise errors.Unauthenticated(_LINK_USED)
        return link

    async def with_link(self, request: Request, response: Response, proof: str) -> None:
        token, link = self.authenticator.trusted.home_token, await self.unused_link(request, proof)
        operator = await self.authenticator.admit(
            credentials_of(request, _METHOD, f"Bearer {token}")
        )
        if not await self._sign_ins.use_link(operator, *link):
            raise errors.Unauthenticated(_LINK_USED)
        await self._begin(request, response, {"token": token}, limits.VISIT_SECONDS.value)

    async def with_token(self, request: Request, response: Response, token: str) -> None:
        caller = await self.authenticator.admit(credentials_of(request, _METHOD, f"Bearer {token}"))
        if caller.run:
            raise errors.Unauthenticated("A run's credential cannot sign in to the console.")
        if caller.credential == OIDC_CREDENTIAL:  # An OIDC token may not fit in a cookie.
            who = await self.authenticator.trusted.oidc.verify(token)
            return await self.as_verified(request, response, who, who.expires_at - time.time())
        await self._begin(request, response, {"token": token}, limits.VISIT_SECONDS.value)

    async def as_verified(
        self, request: Request, response: Response, who: Verified, seconds: float | None = None
    ) -> None:
        """Sign in an OIDC user. The cookie omits their name, so it cannot undo their erasure."""
        caller, most = await self.authenticator.caller_of(who), limits.OIDC_VISIT_SECONDS.value
        kept = {"issuer": who.issuer, "tenant": who.tenant, "actor": caller.actor, "role": who.role}
        await self._begin(request, response, kept, min(int(seconds or most), most))

    async def sign_out(self, request: Request, response: Response) -> None:
        """End the sign-in. If the sign-out cannot be stored, raise and keep the cookie."""
        await self._end(request)
        self.keep(request, response, _SIGN_IN, {}, seconds=0)

    async def user(self, request: Request) -> SignedInUser:
        return (await self._sign_in_of(request))[0]

    async def raise_when_invalid(self, request: Request) -> NoReturn:
        """Keep re-checking a live stream's cookie, and raise once the user is signed out."""
        while True:
            await asyncio.sleep(limits.CREDENTIAL_SECONDS.value)
            # Ignore a log outage. A sign-out may go unseen, but no updates are sent meanwhile.
            with suppress(errors.Unavailable, errors.Overloaded):
                await self.user(request)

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
            samesite="lax",  # "strict" would omit the cookie on links from an issuer or a chat.
        )

    def kept(self, request: Request, name: str) -> dict[str, Any] | None:
        try:
            sealed = urlsafe_b64decode(request.cookies.get(self._cookie(name), "") + "==")
            kept: dict[str, Any] = orjson.loads(self._key.open(sealed, name))
        except (ValueError, errors.StoreCorrupt):
            return None
        return kept if time.time() < kept["until"] else None

    async def _sign_in_of(self, request: Request) -> tuple[SignedInUser, _SignIn]:
        if not (kept := self.kept(request, _SIGN_IN)):
            raise errors.Unauthenticated(_SIGNED_OUT)
        sign_in = _SignIn(kept["id"], datetime.fromtimestamp(int(kept["until"]), UTC))
        if await self._sign_ins.has_ended(*sign_in):
            raise errors.Unauthenticated(_SIGNED_OUT)
        return SignedInUser(await self._caller(request, kept), kept["csrf"]), sign_in

    async def _caller(self, request: Request, kept: Mapping[str, Any]) -> Caller:
        if token := kept.get("token"):
            return await self.authenticator.identify(
                credentials_of(request, _METHOD, f"Bearer {token}")
            )
        if kept["issuer"] not in (it.issuer for it in self.authenticator.trusted.issuers):
            raise errors.Unauthenticated("This server no longer trusts your issuer.")
        actor = kept["actor"]
        caller = Caller(kept["tenant"], actor, actor, role=kept["role"], credential=OIDC_CREDENTIAL)
        if not await self._sign_ins.is_registered(caller):
            raise errors.Unauthenticated(_SIGNED_OUT)
        address = self.authenticator.address_of(credentials_of(request, _METHOD))
        return replace(caller, address=address)

    async def _begin(
        self, request: Request, response: Response, who: Mapping[str, Any], seconds: int
    ) -> None:
        # End any earlier sign-in first. Once its cookie is replaced, the browser cannot end it.
        await self._end(request)
        own = {"id": secrets.token_hex(16), "csrf": secrets.token_urlsafe(16)}
        self.keep(request, response, _SIGN_IN, {**who, **own}, seconds)

    async def _end(self, request: Request) -> None:
        with suppress(errors.Unauthenticated):  # There is no sign-in to end.
            user, sign_in = await self._sign_in_of(request)
            await self._sign_ins.sign_out(user.caller, *sign_in)

    def _cookie(self, name: str) -> str:
        """Return a cookie name unique to this store, since cookies are shared across ports."""
        return f"minutebook-{name}-{self._key.digest('cookie', name)[:8]}"

    def _is_secure(self, request: Request) -> bool:
        local = is_loopback(request.url.hostname or "")
        return request.url.scheme == "https" or (self._encrypted and not local)


def check_same_origin(request: Request) -> None:
    """Refuse cross-origin requests. `SameSite` alone would allow other ports and subdomains."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    try:
        foreign = origin is not None and urlsplit(origin).netloc != request.headers["host"]
    except ValueError:
        foreign = True
    if site not in (None, "same-origin") or (site is None and foreign):
        raise errors.PermissionDenied(_CROSS_SITE)


def check_form(user: SignedInUser, sent: str) -> None:
    if not hmac.compare_digest(sent.encode(), user.csrf.encode()):
        raise errors.PermissionDenied(_CROSS_SITE)
