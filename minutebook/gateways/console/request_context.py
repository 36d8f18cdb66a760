"""One request of someone who is signed in: what it says, and the API as they may call it."""

import hashlib
import re
import secrets
from collections.abc import Callable, Mapping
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
from minutebook.api.identity import GET_IDENTITY, LIST_PRINCIPALS
from minutebook.api.options import request as validated
from minutebook.api.runs import LIST_INTERACTIONS
from minutebook.dispatch.dispatcher import Dispatcher
from minutebook.domain import errors, limits
from minutebook.domain.identity.events import EVERY_OWNER
from minutebook.gateways.console.cookies import SignedInUser
from minutebook.gateways.console.formats import short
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
        """Of the log before anything was read. The page is live from here."""
        self.query = {name: it for name, it in request.query_params.items() if it.strip()}
        self.path: Mapping[str, Any] = request.path_params
        self.key = secrets.token_hex(16)
        """For the forms on this page, so that a second click does nothing more."""
        self.oversees = self.caller.role in OVERSEERS
        self.owner = self.query.get("owner")
        self.problem = ""
        """What was wrong with something typed, which the page is shown without."""
        self._api = api
        self._names = {self.caller.actor: "you"}

    async def call(self, method: Method[Asked, Answer], /, **fields: Any) -> Answer:
        """A query sees all that has been committed, and a command has its form's key."""
        usual = {"token": cursors.LATEST, "idempotency_key": self._key_of(method)}
        usual = {name: it for name, it in usual.items() if name in method.request.model_fields}
        return await self._api.call(
            self.caller, method, validated(method.request, **usual | fields)
        )

    def may(self, method: Method[Any, Any], owner: str | None = None) -> bool:
        """Whether to offer it. The access table decides again when it is called."""
        rule = method.access
        roles = rule.own if owner in (None, self.caller.owner) else rule.others
        return self.caller.role in roles and (self.caller.is_operator or not rule.operator)

    def filters(self, method: Method[Any, Any], *names: str) -> dict[str, Any]:
        """Those of the query's parameters, as the method's fields. Times are the browser's.

        A mistyped one is left out and becomes the `problem`, so that its form is still there.
        """
        fields: dict[str, Any] = {}
        for pair in ((name, self.query[name].strip()) for name in names if name in self.query):
            try:
                fields |= requests.from_query(method.request, [pair], self._zone())
            except errors.InvalidArgument as refusal:
                self.problem = self.problem or str(refusal)
        return fields

    def version(self, name: str) -> int | None:
        """Also as `v19`, which is how the command prints it."""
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
        """This page's address with other parameters, of which None removes one."""
        query = {name: it for name, it in (self.query | changes).items() if it is not None}
        return self.request.url.path + (f"?{urlencode(query)}" if query else "")

    def came_from(self, otherwise: str) -> str:
        """The page that the form was on."""
        return own_page(self.form.get("back", ""), otherwise)

    async def naming(self) -> Callable[[str], str]:
        """What to call a principal. Only those who oversee the tenant may learn its subjects."""
        if self.oversees:
            page = await self.call(LIST_PRINCIPALS, page_size=limits.PAGE_ROWS.value)
            self._names = {it.id: it.subject for it in page.principals} | self._names
        return lambda id_: self._names.get(id_) or short(id_)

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
        """All of a page's forms have one key, so it is made particular to what this one says."""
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
    """An address to send someone on to, which is never another site's."""
    return address if _OWN_PAGE.fullmatch(address) else otherwise


def see(address: str) -> Response:
    return RedirectResponse(address, 303)


async def form_of(request: Request) -> dict[str, str]:
    """Without its empty fields. A browser sends each line break of a text area as CRLF."""
    body = await requests.text_of(request, limits.FORM_BYTES)
    limits.REQUEST_FIELDS.check(body.count("&") + 1)
    return {name: value.replace("\r\n", "\n") for name, value in parse_qsl(body)}
