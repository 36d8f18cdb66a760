"""`RequestContext`: a signed-in user's request, with helpers that call the API as that user."""

import hashlib
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, tzinfo
from typing import Any
from urllib.parse import parse_qsl, urlencode
from zoneinfo import ZoneInfo

import orjson
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from minutebook.api.access import OVERSEERS
from minutebook.api.declarations import Method
from minutebook.api.declarations import Request as Asked
from minutebook.api.declarations import Response as Answer
from minutebook.api.identity import GET_IDENTITY
from minutebook.api.options import request as validated
from minutebook.api.runs import LIST_INTERACTIONS
from minutebook.dispatch.dispatcher import Dispatcher
from minutebook.domain import errors, limits
from minutebook.domain.owner_scope import EVERY_OWNER
from minutebook.gateways.console.cookies import SignedInUser
from minutebook.gateways.console.rendering import rendered
from minutebook.gateways.http import requests
from minutebook.stream import cursors

_INBOX_COUNTED = 20
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]{0,2000}")


class RequestContext:
    def __init__(
        self,
        api: Dispatcher,
        request: Request,
        user: SignedInUser,
        form: dict[str, str],
        position: int,
    ) -> None:
        self.request = request
        self.caller, self.csrf = user
        self.form = form
        self.position = position
        """The log's head before the page read anything. Live updates start from here."""
        self.query = {name: it for name, it in request.query_params.items() if it.strip()}
        self.path: Mapping[str, Any] = request.path_params
        self.key = secrets.token_hex(16)
        """The idempotency key for this page's forms, which makes a double click harmless."""
        self.oversees = self.caller.role in OVERSEERS
        self.owner = self.query.get("owner")
        self.problem = ""
        """An error in the user's input. The page shows it, and ignores that input."""
        self._api = api

    async def call(self, method: Method[Asked, Answer], /, **fields: Any) -> Answer:
        """Call the API as the user. A query sees every commit; a command carries the form's key."""
        usual = {"token": cursors.LATEST, "idempotency_key": self._key_of(method)}
        usual = {name: it for name, it in usual.items() if name in method.request.model_fields}
        return await self._api.call(
            self.caller, method, validated(method.request, **usual | fields)
        )

    def may(self, method: Method[Any, Any], owner: str | None = None) -> bool:
        """Whether to offer an action in the page. The dispatcher still authorises each call."""
        rule = method.access
        roles = rule.own if owner in (None, self.caller.owner) else rule.others
        return self.caller.role in roles and (self.caller.is_operator or not rule.operator)

    def filters(self, method: Method[Any, Any], *names: str) -> dict[str, Any]:
        """Parse the named query parameters as fields of `method`, in the browser's time zone.

        An invalid parameter is left out and reported in `problem`, so that the page still shows.
        """
        fields: dict[str, Any] = {}
        for pair in ((name, self.query[name].strip()) for name in names if name in self.query):
            try:
                fields |= requests.from_query(method.request, [pair], self._zone())
            except errors.InvalidArgument as refusal:
                self.problem = self.problem or str(refusal)
        return fields

    def version(self, name: str) -> int | None:
        """Parse a version parameter, given as `19` or as the CLI prints it, `v19`."""
        if name in self.query:
            self.query[name] = self.query[name].strip().removeprefix("v")
        return self.number(name)

    def number(self, name: str) -> int | None:
        if (typed := self.query.get(name, "").strip()) and not (
            typed.isascii() and typed.isdigit() and len(typed) < 13
        ):
            raise errors.InvalidArgument(f"{name}: give a whole number.", field=name)
        return int(typed) if typed else None

    def here(self, **changes: object) -> str:
        """Return this page's URL with changed query parameters. None removes a parameter."""
        query = {name: it for name, it in (self.query | changes).items() if it is not None}
        return self.request.url.path + (f"?{urlencode(query)}" if query else "")

    def came_from(self, otherwise: str) -> str:
        """Return the URL of the page that the form was on, or else `otherwise`."""
        return own_page(self.form.get("back", ""), otherwise)

    async def page(self, template: str, /, **shown: Any) -> Response:
        waiting = 0
        if self.may(LIST_INTERACTIONS):
            inbox = await self.call(LIST_INTERACTIONS, page_size=_INBOX_COUNTED + 1)
            waiting = len(inbox.interactions)
        me = await self.call(GET_IDENTITY)
        shown |= {"me": me, "everyone": self.owner == EVERY_OWNER}
        shown["waiting"] = waiting if waiting <= _INBOX_COUNTED else f"{_INBOX_COUNTED}+"
        return await rendered(template, 400 if self.problem else 200, ctx=self, **shown)

    def _key_of(self, method: Method[Any, Any]) -> str | None:
        """Derive an idempotency key from the form's fields, as a page's forms share one key."""
        if "key" not in self.form:
            return None
        return hashlib.sha256(
            orjson.dumps([method.name, self.request.url.path, self.form])
        ).hexdigest()

    def _zone(self) -> tzinfo:
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(self.query["zone"])
        return UTC


def own_page(address: str, otherwise: str = "/") -> str:
    """Return `address` only if it is a path on this site, to prevent open redirects."""
    return address if _OWN_PAGE.fullmatch(address) else otherwise


def see(address: str) -> Response:
    return RedirectResponse(address, 303)


async def form_of(request: Request) -> dict[str, str]:
    """Parse a form, dropping empty fields and converting a text area's CRLF line breaks to LF."""
    body = await requests.text_of(request, limits.FORM_BYTES)
    limits.REQUEST_FIELDS.check(body.count("&") + 1)
    return {name: value.replace("\r\n", "\n") for name, value in parse_qsl(body)}
