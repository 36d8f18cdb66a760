"""The HTTP server, inside the host's own event loop."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.routing import BaseRoute
from uvicorn.protocols.http.h11_impl import H11Protocol

from minutebook.gateways.tls import ServerTls


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The host owns the signals, and stops the gateways in its own order."""
        yield


@asynccontextmanager
async def serving_http(
    listener: socket.socket, routes: Sequence[BaseRoute], tls: ServerTls | None = None
) -> AsyncIterator[None]:
    """A route learns from `request.state.lacks_certificate` whether mutual TLS would refuse."""

    class Protocol(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            """ASGI does not say whether the handshake verified a client's certificate."""
            super().connection_made(transport)
            demanded = bool(tls and tls.client_authorities)
            self.app_state = {
                "lacks_certificate": demanded and not transport.get_extra_info("peercert")
            }

    config = uvicorn.Config(
        Starlette(routes=routes),
        http=Protocol,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    config.load()
    config.ssl = tls.for_http() if tls else None
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await task
