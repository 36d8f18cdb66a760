"""Builds an API request from an HTTP request's path, query, headers and body."""

import asyncio
import codecs
import json
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from typing import Any, NoReturn, get_args, get_origin

from pydantic import AwareDatetime
from starlette.requests import ClientDisconnect, Request

from minutebook.api.events import WATCH
from minutebook.api.options import request as validated
from minutebook.api.services import SEND_MESSAGE
from minutebook.domain import errors, limits, time_parser
from minutebook.domain.messages import Blob
from minutebook.domain.values import Model, headline, models_in
from minutebook.gateways.auth.authenticator import RawCredentials
from minutebook.gateways.http.routes import Endpoint
from minutebook.stream import cursors

_NAMED_CHARS = 40


def credentials_of(
    request: Request, method: str, authorization: str | None = None
) -> RawCredentials:
    if request.state.lacks_certificate:
        raise errors.Unauthenticated("This server needs a client certificate.")
    if authorization is None:
        authorization = request.headers.get("authorization", "")
    peer = request.client.host if request.client else ""
    hops = ",".join(request.headers.getlist("x-forwarded-for"))
    return RawCredentials(method, authorization, request.headers.get("traceparent", ""), peer, hops)


def key_field(model: type[Model]) -> str | None:
    """Return the field that the `Idempotency-Key` header sets."""
    if model is SEND_MESSAGE.request:
        return "request_id"
    return "idempotency_key" if "idempotency_key" in model.model_fields else None


def idempotency_key(request: Request) -> str:
    """Return the `Idempotency-Key` header, without the quotes of a structured field."""
    key = request.headers.get("idempotency-key", "").encode("latin-1").decode(errors="replace")
    return key[1:-1] if len(key) > 1 and key[0] == key[-1] == '"' else key


async def body_for(endpoint: Endpoint, request: Request) -> bytes:
    if not endpoint.has_body:
        return b""
    if request.query_params:
        raise errors.InvalidArgument(
            f"A {endpoint.verb} takes its fields in a JSON body, not in the query."
        )
    return (await body_of(request, limits.REQUEST_BYTES)).removeprefix(codecs.BOM_UTF8)


def request_for(endpoint: Endpoint, request: Request, body: bytes) -> Any:
    model = endpoint.method.request
    if endpoint.has_body:
        given = _as_object(_as_text(body, "utf-8"))
    else:
        given = from_query(model, request.query_params.multi_items())
    fixed = dict(request.path_params)
    if "blob" in model.model_fields:
        fixed["blob"] = {name: fixed.pop(name) for name in Blob.model_fields}
    if (field := key_field(model)) and (key := idempotency_key(request)):
        fixed[field] = key
    for name, value in fixed.items():
        if given.get(name) not in (None, "", value):
            said = f"{name}: it differs from the value in the path or the Idempotency-Key header."
            raise errors.InvalidArgument(said, field=name)
    # A reconnecting browser repeats its original URL, so Last-Event-ID overrides the query.
    if endpoint.method is WATCH and (cursor := request.headers.get("last-event-id")):
        fixed["after"] = cursor
    usual = {"token": cursors.LATEST} if "token" in model.model_fields else {}
    try:
        return validated(model, **usual | given | fixed)
    except errors.InvalidArgument as refusal:
        if not (known := _fields_instead(model, str(refusal.details.get("field", "")))):
            raise
        raise errors.InvalidArgument(
            f"{refusal} The fields are {', '.join(known)}.", **refusal.details
        ) from None


def from_query(
    model: type[Model], pairs: Iterable[tuple[str, str]], zone: tzinfo = UTC
) -> dict[str, Any]:
    """Convert query parameters to the fields of `model`.

    A list is repeated or comma-separated, a map repeats `KEY=VALUE`, and a time may be relative.
    """
    given: dict[str, Any] = {}
    for name, typed in pairs:
        field = model.model_fields.get(name)
        kind = field and field.annotation
        if get_origin(kind) is list:
            given.setdefault(name, []).extend(filter(None, typed.split(",")))
        elif get_origin(kind) is dict:
            key, _, value = typed.partition("=")
            given.setdefault(name, {})[key] = value
        elif name in given:
            raise errors.InvalidArgument(f"{headline(name, _NAMED_CHARS)}: it is given twice.")
        else:
            given[name] = _moment(name, typed, zone) if _is_time(kind) else typed
    return given


async def text_of(request: Request, most: limits.Limit) -> str:
    return _as_text(await body_of(request, most), "utf-8-sig")


async def body_of(request: Request, most: limits.Limit) -> bytes:
    body = bytearray()
    most.check(int(request.headers.get("content-length", 0)))
    try:
        async with asyncio.timeout(limits.BODY_SECONDS.value):
            async for chunk in request.stream():
                body += chunk
                most.check(len(body))
        return bytes(body)
    except ClientDisconnect:
        raise errors.InvalidArgument("The body was cut short.") from None
    except TimeoutError:
        raise errors.InvalidArgument("The body did not arrive in time.") from None


def _as_text(body: bytes, encoding: str) -> str:
    try:
        return body.decode(encoding)
    except UnicodeDecodeError:
        raise errors.InvalidArgument("The body is not UTF-8 text.") from None


def _fields_instead(model: type[Model], path: str) -> list[str]:
    """If an error's dotted path names an unknown field, return the valid fields at that level."""
    choices = [model]
    for step in path.split(".") if path and path != model.__name__ else ():
        tagged = [it for it in choices if "type" in it.model_fields]
        if tagged := [it for it in tagged if it.model_fields["type"].default == step]:
            choices = tagged
        elif len(choices) == 1 and not step.isdigit():
            if step not in (fields := choices[0].model_fields):
                return sorted(fields)
            choices = list(models_in(fields[step].annotation))
    return []


def _is_time(kind: object) -> bool:
    return kind is AwareDatetime or any(map(_is_time, get_args(kind)))


def _moment(name: str, typed: str, zone: tzinfo) -> datetime:
    try:
        return time_parser.parse(typed, datetime.now(UTC), zone)
    except errors.InvalidArgument as refusal:
        raise errors.InvalidArgument(f"{name}: {refusal}", field=name) from None


def _as_object(body: str) -> dict[str, Any]:
    """Parse with `json`, since `orjson` rejects the lone surrogates that JavaScript can send."""

    def refuse(constant: str) -> NoReturn:
        raise errors.InvalidArgument(f"The body is not JSON: {constant} is not a JSON value.")

    try:
        # The no-op hook lets other threads run. Without it, the C parser never releases the GIL.
        given = json.loads(
            body if body.strip() else "{}", parse_constant=refuse, object_hook=lambda it: it
        )
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise errors.InvalidArgument(f"The body is not JSON: {error.msg} ({where}).") from None
    except (ValueError, RecursionError):
        raise errors.InvalidArgument("The body nests too deeply, or has a huge number.") from None
    if not isinstance(given, dict):
        raise errors.InvalidArgument("The body is not a JSON object.")
    return given
