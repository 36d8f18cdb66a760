"""A service's webhook. The raw body is the message, whatever content type the sender gives."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from minutebook.api.options import request as validated
from minutebook.dispatch.context import Backend
from minutebook.dispatch.error_reporting import reported
from minutebook.dispatch.handlers.services import answer
from minutebook.domain import errors, limits
from minutebook.domain.services.commands import GetReply, SendMessage
from minutebook.gateways.auth.rate_limits import RateLimiter
from minutebook.gateways.http.problems import problem
from minutebook.gateways.http.requests import credentials_of, idempotency_key, text_of
from minutebook.gateways.http.routes import PREFIX

_HOOK = "/hooks/{service_id}"


class Webhook:
    def __init__(self, backend: Backend, rate_limiter: RateLimiter) -> None:
        self._backend = backend
        self._rate_limiter = rate_limiter

    def routes(self) -> list[Route]:
        return [
            Route(_HOOK, partial(self._respond, _message), methods=["POST"]),
            Route(_HOOK + "/requests/{request_id:path}", partial(self._respond, _poll)),
        ]

    async def _respond(
        self, read: Callable[[Request], Awaitable[GetReply]], request: Request
    ) -> Response:
        """Handle a webhook request. The secret is verified before the body is read."""
        service_id = request.path_params["service_id"]
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        secret = secret.strip() if scheme.lower() == "bearer" else ""
        admit = partial(self._backend.channels.through_webhook, secret, service_id)
        try:
            peer = credentials_of(request, "").peer
            try:
                await asyncio.to_thread(admit)
            except errors.Unauthenticated:
                # Throttle only failed attempts. Behind a proxy all callers share one address, so a
                # stranger could otherwise lock everyone out.
                with self._rate_limiter.signing_in(peer):
                    raise
            self._rate_limiter.call(service_id)
            reply = await answer(self._backend, admit, await read(request))
        except Exception as error:
            return problem(reported(error))
        where = f"{PREFIX}/hooks/{service_id}/requests/{quote(reply.request_id, safe='')}"
        headers = {"Location": where, "Cache-Control": "no-store"}
        return JSONResponse(reply.model_dump(), 200 if reply.is_final else 202, headers)


async def _poll(request: Request) -> GetReply:
    return validated(GetReply, **request.path_params, **_parameters(request))


async def _message(request: Request) -> SendMessage:
    given = _parameters(request, "request_id", "session_key")
    ids = {*filter(None, (given.pop("request_id"), idempotency_key(request)))}
    if len(ids) > 1:
        raise errors.InvalidArgument("request_id: it differs from the Idempotency-Key.")
    request_id = ids.pop() if ids else str(uuid.uuid4())
    text = await text_of(request, limits.MESSAGE_BYTES)
    return validated(SendMessage, **request.path_params, **given, request_id=request_id, text=text)


def _parameters(request: Request, *names: str) -> dict[str, str | None]:
    known = ("wait_seconds", *names)
    if not request.query_params.keys() <= {*known}:
        raise errors.InvalidArgument(f"The query takes only {', '.join(known)}.")
    return {name: request.query_params.get(name) for name in known}
