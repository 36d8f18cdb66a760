"""Which names the HTTP port answers to.

A stranger can point a name of their own at this address, and their page is then of the same
origin as the console. They cannot do that with `localhost` or with an address.
"""

import ipaddress
from collections.abc import Callable, Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from minutebook.domain import errors
from minutebook.gateways.http import probes
from minutebook.gateways.http.problems import problem

_REFUSED = "This server does not answer to that Host; its operator can add the name to http_hosts."


class HostCheck:
    """A name that begins with `*.` stands for any one label there, as in a certificate."""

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
