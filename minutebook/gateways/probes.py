"""`/healthz`, `/readyz` and `/metrics` over HTTP, for supervisors that do not speak gRPC."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from uvicorn.protocols.http.h11_impl import H11Protocol

from minutebook.gateways.tls import ServerTls


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The host owns the signals, and stops the gateways in its own order."""
        yield


class _Protocol(H11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """ASGI does not say whether the handshake verified a client's certificate."""
        super().connection_made(transport)
        self.app_state = {"certified": bool(transport.get_extra_info("peercert"))}


@asynccontextmanager
async def serving_probes(
    listener: socket.socket,
    problems: Callable[[], list[str]],
    metrics: Callable[[], bytes],
    tls: ServerTls | None = None,
) -> AsyncIterator[None]:
    async def alive(_request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def ready(_request: Request) -> JSONResponse:
        if found := problems():
            return JSONResponse({"status": "not_ready", "problems": found}, status_code=503)
        return JSONResponse({"status": "ok"})

    async def measured(request: Request) -> Response:
        if tls and tls.client_authorities and not request.state.certified:
            return Response("/metrics needs a client certificate.\n", 403, media_type="text/plain")
        return Response(await asyncio.to_thread(metrics), media_type="text/plain; version=0.0.4")

    routes = {"/healthz": alive, "/readyz": ready, "/metrics": measured}
    app = Starlette(routes=[Route(path, answer) for path, answer in routes.items()])
    config = uvicorn.Config(
        app, http=_Protocol, lifespan="off", log_config=None, timeout_graceful_shutdown=1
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
