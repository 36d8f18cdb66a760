"""Picks out of a request what the audit log records as having been asked.

It follows from the method's declaration, so a new query is recorded with no code of its own.
"""

from functools import cache
from typing import Any

import orjson

from minutebook.api.declarations import Method
from minutebook.domain import limits
from minutebook.domain.events import Json
from minutebook.domain.values import Model

_IN_THE_FACTS = {"owner", "tenant", "export"}
_PAGING = {"token", "page_size", "page_token", "after"}


def asked_in(method: Method[Any, Any], request: Model) -> Json:
    """The fields that the caller set. Every page of one query gives the same answer."""
    given = request.model_dump(mode="json", include=_recorded(method), exclude_defaults=True)
    return {name: _bounded(value) for name, value in given.items()}


@cache
def _recorded(method: Method[Any, Any]) -> set[str]:
    """A command's own events say what it did, and a read of one stream is told by its id."""
    fields = method.request.model_fields
    is_of_one_stream = method.target and fields[method.target].is_required()
    if method.access.act == "write" or is_of_one_stream or not method.audits_request:
        return set()
    shown = {name for name, field in fields.items() if field.repr}
    return shown - _IN_THE_FACTS - _PAGING - {method.target}


def _bounded(value: object) -> object:
    text, most = orjson.dumps(value).decode(), limits.ASKED_CHARS.value
    return value if len(text) <= most else {"cut_json": text[:most]}
