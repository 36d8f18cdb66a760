"""Asking an OIDC issuer for JSON, within bounds of time and size."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal
from urllib.parse import urlencode, urlsplit

import h11

from minutebook.client.tls import authorities
from minutebook.domain import limits
from minutebook.gateways.oidc_issuer import Issuer, origin

_DISCOVERED = {"jwks": "jwks_uri", "token": "token_endpoint"}


class Unusable(Exception):
    """Why an issuer's answer is of no use, in words that quote nothing of it."""


@asynccontextmanager
async def fetching() -> AsyncIterator[None]:
    """One deadline for all that is fetched inside it, and `Unusable` for every failure."""
    try:
        async with asyncio.timeout(limits.OIDC_FETCH_SECONDS.value):
            yield
    except ssl.SSLCertVerificationError as error:
        raise Unusable(
            f"its certificate is refused ({error.verify_message}); see ca_file"
        ) from None
    except (OSError, ValueError, h11.ProtocolError) as error:
        raise Unusable(f"it cannot be reached ({type(error).__name__})") from None


class Fetcher:
    def __init__(self, issuer: Issuer) -> None:
        self._issuer = issuer
        trusted = authorities("oidc.ca_file", issuer.ca_file) if issuer.ca_file else None
        self._context = ssl.create_default_context(cadata=trusted)

    async def discovery(self) -> dict[str, Any]:
        url = self._issuer.issuer
        found = await self.json(f"{url.rstrip('/')}/.well-known/openid-configuration")
        if found.get("issuer") != url:
            raise Unusable("its discovery document names another issuer")
        return found

    async def endpoint(self, which: Literal["jwks", "token"]) -> str:
        """The server contacts another host than the issuer's only if its own settings name it."""
        if configured := getattr(self._issuer, f"{which}_url"):
            return str(configured)
        url = (await self.discovery()).get(_DISCOVERED[which])
        with suppress(ValueError):
            if isinstance(url, str) and origin(url) == origin(self._issuer.issuer):
                return url
        raise Unusable(f"its {_DISCOVERED[which]} is missing or on another host; set {which}_url")

    async def json(
        self, url: str, form: Mapping[str, str] | None = None, authorization: str = ""
    ) -> dict[str, Any]:
        """`urllib` would follow proxies and redirects, and has no deadline for a whole answer."""
        (scheme, host, port), parts = origin(url), urlsplit(url)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        headers = [
            ("host", parts.netloc),
            ("accept", "application/json, application/jwk-set+json"),
            ("accept-encoding", "identity"),
            ("user-agent", "minutebook"),
            ("connection", "close"),
            *[("authorization", authorization)] * bool(authorization),
        ]
        if sent := urlencode(form or {}).encode():
            headers.append(("content-type", "application/x-www-form-urlencoded"))
            headers.append(("content-length", str(len(sent))))
        http = h11.Connection(h11.CLIENT)
        request = h11.Request(method="POST" if sent else "GET", target=target, headers=headers)
        reader, writer = await asyncio.open_connection(
            host, port, ssl=self._context if scheme == "https" else None
        )
        try:
            writer.write(http.send(request) + sent)
            body = await _body(http, reader)
        finally:
            writer.transport.abort()
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(body), dict):
                return document
        raise Unusable("its answer is not a JSON object")


async def _body(http: h11.Connection, reader: asyncio.StreamReader) -> bytearray:
    body, received = bytearray(), 0
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            data = await reader.read(64 * limits.KIB)
            if (received := received + len(data)) > limits.OIDC_ANSWER_BYTES.value:
                raise Unusable(f"its answer is past the limit {limits.OIDC_ANSWER_BYTES.name}")
            http.receive_data(data)
        elif isinstance(event, h11.Data):
            body += event.data
        elif not isinstance(event, h11.Response | h11.InformationalResponse):
            raise Unusable("it hung up")
        elif event.status_code > 200:
            raise Unusable(f"it answered with the HTTP status {event.status_code}")
    return body
