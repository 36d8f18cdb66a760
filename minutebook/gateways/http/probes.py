"""`/healthz`, `/readyz` and `/metrics`, for supervisors that do not speak gRPC."""

import asyncio
from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from minutebook.connections.server_file import WELL_KNOWN_PATH

PATHS = ("/healthz", "/readyz", "/metrics")


def routes(
    problems: Callable[[], list[str]],
    metrics: Callable[[], bytes],
    unhealthy: Callable[[], dict[str, str]] = dict,
    alarms: Callable[[], list[dict[str, object]]] = list,
) -> list[Route]:
    """An alarm needs an operator, but fails no probe: the process must go on recording events."""

    def health() -> dict[str, object]:
        return {"status": "degraded", "alarms": found} if (found := alarms()) else {"status": "ok"}

    async def alive(_request: Request) -> JSONResponse:
        return JSONResponse(health())

    async def ready(_request: Request) -> JSONResponse:
        parts = {"components": states} if (states := unhealthy()) else {}
        if found := problems():
            return JSONResponse(health() | {"status": "not_ready", "problems": found, **parts}, 503)
        return JSONResponse(health() | parts)

    async def measured(request: Request) -> Response:
        if request.state.lacks_certificate:
            return Response("/metrics needs a client certificate.\n", 403, media_type="text/plain")
        return Response(await asyncio.to_thread(metrics), media_type="text/plain; version=0.0.4")

    return list(map(Route, PATHS, (alive, ready, measured)))


def grpc_port_route(grpc_address: Callable[[], str]) -> Route:
    """Lets `minutebook login` find the gRPC port when it is given the console's address."""

    async def answer(_request: Request) -> JSONResponse:
        return JSONResponse({"grpc_port": int(grpc_address().rpartition(":")[2])})

    return Route(WELL_KNOWN_PATH, answer)
