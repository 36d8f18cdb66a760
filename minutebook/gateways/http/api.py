"""The API as JSON and Server-Sent Events. It takes a bearer token, and never a cookie."""

from asyncio import to_thread
from collections import defaultdict
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, unquote_to_bytes

from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match, Mount, Route, Router
from starlette.types import Scope

from minutebook.api.events import WATCH, Frames, WatchEvents
from minutebook.api.runs import PROMPT
from minutebook.dispatch.dispatcher import Dispatcher
from minutebook.dispatch.error_reporting import reported
from minutebook.domain.events import Caller
from minutebook.domain.runs.commands import Prompt
from minutebook.gateways.auth.authenticator import Authenticator
from minutebook.gateways.http import openapi, streams
from minutebook.gateways.http.problems import problem
from minutebook.gateways.http.requests import body_for, credentials_of, request_for
from minutebook.gateways.http.routes import ENDPOINTS, PREFIX, Endpoint
from minutebook.gateways.http.server import UNROUTED
from minutebook.gateways.request_limits import in_json
from minutebook.gateways.request_limits.decoder import counted, is_short

_BYTES_AS_SLOW_AS_AN_ELEMENT = 100
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_CORS_HEADERS = ("Authorization", "Content-Type", "Idempotency-Key", "Last-Event-ID", "traceparent")


class _EncodedRoute(Route):
    """Takes `%2F` for part of a value. Starlette would decode it first, and divide the path."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        if b"%" not in (sent := scope.get("raw_path") or b""):
            return super().matches(scope)
        path = "/".join(quote(unquote_to_bytes(it), safe="") for it in sent.split(b"/"))
        match, found = super().matches({**scope, "path": path})
        if found:
            found["path_params"] = {name: unquote(it) for name, it in found["path_params"].items()}
        return match, found


class HttpApi:
    def __init__(self, api: Dispatcher, authenticator: Authenticator) -> None:
        self._api = api
        self._authenticator = authenticator

    def mount(self, others: Sequence[Route], cors_origins: Sequence[str]) -> Mount:
        by_path: dict[str, dict[str, Endpoint]] = defaultdict(dict)
        for endpoint in ENDPOINTS:
            by_path[endpoint.path][endpoint.verb] = endpoint
        routes = [Route("/openapi.json", _document), *others]
        for path, by_verb in by_path.items():
            routes.append(_EncodedRoute(path, partial(self._answer, by_verb)))
            # Starlette would otherwise answer HEAD too, even for a stream.
            routes[-1].methods = set(by_verb)
        cors = Middleware(
            CORSMiddleware,
            allow_origins=cors_origins,
            allow_methods=sorted({endpoint.verb for endpoint in ENDPOINTS}),
            allow_headers=_CORS_HEADERS,
            expose_headers=["Location", "Retry-After"],
        )
        unrouted = Middleware(ExceptionMiddleware, handlers=UNROUTED)
        layers = [cors, unrouted] if cors_origins else [unrouted]
        return Mount(PREFIX, Router(routes, redirect_slashes=False), middleware=layers)

    async def _answer(self, by_verb: dict[str, Endpoint], request: Request) -> Response:
        """Handle one API request. The caller is authenticated before the body is read."""
        endpoint = by_verb[request.method]
        method = endpoint.method

        async def respond(asked: Any) -> Response:
            streamed = streams.MEDIA_TYPE in request.headers.get("accept", "")
            if method is WATCH or (method is PROMPT and streamed):
                events = (self._watch if method is WATCH else self._run)(caller, asked)
                return streams.EventStream(
                    events, partial(self._authenticator.raise_when_invalid, raw_credentials)
                )
            answer = await self._api.call(caller, method, asked)
            return Response(answer.model_dump_json(), 200, _HEADERS, "application/json")

        try:
            raw_credentials = credentials_of(request, method.name)
            caller = await self._authenticator.admit(raw_credentials)
            body = await body_for(endpoint, request)
            elements = 0 if is_short(body) else await counted(in_json.count(body))
            decode = partial(request_for, endpoint, request, body)
            weight = max(elements, len(body) // _BYTES_AS_SLOW_AS_AN_ELEMENT)
            return await self._authenticator.decoder.run(weight, decode, respond)
        except Exception as error:
            return problem(reported(error))

    async def _watch(self, caller: Caller, query: WatchEvents) -> AsyncGenerator[bytes, None]:
        with self._authenticator.rate_limiter.watching(caller.actor):
            async with aclosing(self._api.watch(caller, query)) as watch:
                async for batch in watch:
                    yield _events(batch)

    async def _run(self, caller: Caller, prompt: Prompt) -> AsyncGenerator[bytes, None]:
        with self._authenticator.rate_limiter.watching(caller.actor):
            receipt = await self._api.call(caller, PROMPT, prompt)
            yield streams.event(receipt.model_dump_json(), name="receipt", cursor=receipt.cursor)
            async with aclosing(self._api.follow(caller, receipt)) as run:
                async for batch in run:
                    yield _events(batch)


def _events(batch: Frames) -> bytes:
    return b"".join(streams.event(it.model_dump_json(), cursor=it.cursor) for it in batch.frames)


async def _document(_request: Request) -> Response:
    return Response(await to_thread(openapi.encoded), media_type="application/json")
