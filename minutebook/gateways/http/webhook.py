"""A service's webhook. The body is the message, whatever its type, since senders choose that."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import quote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from minutebook.client.options import request as validated
from minutebook.domain import errors, limits
from minutebook.domain.service.commands import GetReply, SendMessage
from minutebook.gateways.failures import reported
from minutebook.gateways.http.problems import problem
from minutebook.gateways.serving import Serving
from minutebook.gateways.throttle import Throttle

_HOOK = "/v1/hooks/{service_id}"


class Webhook:
    def __init__(self, serving: Serving, throttle: Throttle) -> None:
        self._serving = serving
        self._throttle = throttle

    def routes(self) -> list[Route]:
        return [
            Route(_HOOK, partial(self._respond, _message), methods=["POST"]),
            Route(_HOOK + "/requests/{request_id:path}", partial(self._respond, _poll)),
        ]

    async def _respond(
        self, read: Callable[[Request], Awaitable[GetReply]], request: Request
    ) -> Response:
        """The body is read only once the secret is known to be right."""
        service_id = request.path_params["service_id"]
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        secret = secret.strip() if scheme.lower() == "bearer" else ""
        admit = partial(self._serving.channels.through_webhook, secret, service_id)
        try:
            if request.state.lacks_certificate:
                raise errors.Unauthenticated("This server needs a client certificate.")
            try:
                await asyncio.to_thread(admit)
            except errors.Unauthenticated:
                # Counted afterwards, or behind a proxy a stranger's failures would shut all out.
                with self._throttle.signing_in(request.client.host if request.client else ""):
                    raise
            self._throttle.call(service_id)
            reply = await self._serving.answer(admit, await read(request))
        except ClientDisconnect:
            return problem(errors.InvalidArgument("The body was cut short."))
        except Exception as error:
            return problem(reported(error))
        where = f"{_HOOK.format(service_id=service_id)}/requests/{quote(reply.request_id, safe='')}"
        headers = {"Location": where, "Cache-Control": "no-store"}
        return JSONResponse(reply.model_dump(), 200 if reply.is_final else 202, headers)


async def _poll(request: Request) -> GetReply:
    return validated(GetReply, **request.path_params, **_parameters(request))


async def _message(request: Request) -> SendMessage:
    given = _parameters(request, "request_id", "session_key")
    ids = {*filter(None, (given.pop("request_id"), request.headers.get("idempotency-key")))}
    if len(ids) > 1:
        raise errors.InvalidArgument("request_id: it differs from the Idempotency-Key.")
    request_id, text = ids.pop() if ids else str(uuid.uuid4()), await _body(request)
    return validated(SendMessage, **request.path_params, **given, request_id=request_id, text=text)


def _parameters(request: Request, *names: str) -> dict[str, str | None]:
    known = ("wait_seconds", *names)
    if not request.query_params.keys() <= {*known}:
        raise errors.InvalidArgument(f"The query takes only {', '.join(known)}.")
    return {name: request.query_params.get(name) for name in known}


async def _body(request: Request) -> str:
    body = bytearray()
    limits.MESSAGE_BYTES.check(int(request.headers.get("content-length", 0)))
    try:
        async with asyncio.timeout(limits.BODY_SECONDS.value):
            async for chunk in request.stream():
                body += chunk
                limits.MESSAGE_BYTES.check(len(body))
        return body.decode("utf-8-sig")
    except TimeoutError:
        raise errors.InvalidArgument("The body did not arrive in time.") from None
    except UnicodeDecodeError:
        raise errors.InvalidArgument("The body is not UTF-8 text.") from None
