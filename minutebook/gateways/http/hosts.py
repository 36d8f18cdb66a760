"""Checks the `Host` header, to prevent DNS rebinding.

An attacker can point their own domain at this server's address, which gives their page the same
origin as the console. `localhost` and IP addresses cannot be rebound, so they are always allowed.
"""

import ipaddress
from collections.abc import Callable, Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from minutebook.domain import errors
from minutebook.gateways.http import probes
from minutebook.gateways.http.problems import problem

_REFUSED = "The Host header names an unknown host. Ask the operator to add it to http_hosts."


class HostCheck:
    """Rejects unknown hosts. A leading `*.` in a name matches one label, as in a certificate."""

    def __init__(self, app: ASGIApp, names: Callable[[], Collection[str]]) -> None:
        self._app = app
        self._names = names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        known = scope["path"] in probes.PATHS or self._knows(Headers(scope=scope).get("host", ""))
        await (self._app if known else problem(errors.InvalidArgument(_REFUSED)))(
            scope, receive, send
        )

    def _knows(self, host: str) -> bool:
        try:
            parts = urlsplit(f"//{host}")
            if parts.netloc != host or "@" in host or parts.port == 0:
                return False
            name = (parts.hostname or "").removesuffix(".")
            known = {"localhost", *(each.lower() for each in self._names())}
            if not known & {name, f"*.{name.partition('.')[2]}"}:
                ipaddress.ip_address(name)
        except ValueError:
            return False
        return True
