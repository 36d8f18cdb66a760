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


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The host owns the signals, and stops the gateways in its own order."""
        yield


@asynccontextmanager
async def serving_probes(
    listener: socket.socket, problems: Callable[[], list[str]], metrics: Callable[[], bytes]
) -> AsyncIterator[None]:
    async def alive(_request: Request) -> JSONResponse:
        return JSONResponse({"status": "ok"})

    async def ready(_request: Request) -> JSONResponse:
        if found := problems():
            return JSONResponse({"status": "not_ready", "problems": found}, status_code=503)
        return JSONResponse({"status": "ok"})

    async def measured(_request: Request) -> Response:
        return Response(await asyncio.to_thread(metrics), media_type="text/plain; version=0.0.4")

    routes = {"/healthz": alive, "/readyz": ready, "/metrics": measured}
    app = Starlette(routes=[Route(path, answer) for path, answer in routes.items()])
    config = uvicorn.Config(app, lifespan="off", log_config=None, timeout_graceful_shutdown=1)
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await task
