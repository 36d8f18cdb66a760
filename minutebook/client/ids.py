"""Resolves a session reference, as a person or a model would type it, to what the server takes."""

import re
from contextlib import suppress
from typing import Any

from minutebook.client.blocking import Client
from minutebook.domain import errors

_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PREFIX = re.compile(r"[0-9a-f-]{1,35}")


def session_id(book: Client, given: str) -> str:
    """Accepts our id or an agent's own, a prefix of either, or a key such as `langgraph:ada`.

    A UUID is returned without a call, since the server takes an agent's as it does its own.
    """
    if not (given := given.strip()):
        raise errors.SessionNotFound
    if _ID.fullmatch(lower := given.lower()):
        return lower
    exact = None
    with suppress(errors.SessionNotFound):
        exact = book.get_session(given).id
    count, first = _starting_with(book, lower) if _PREFIX.fullmatch(lower) else (0, "")
    if exact and count == 1 and first != exact:
        raise errors.AmbiguousId(
            f"This is the agent's own id of {exact} and the start of {first}; give one of those.",
            count=2,
        )
    if count > 1 and not exact:
        raise errors.AmbiguousId(count=count)
    return exact or first or book.get_session(f"{given}*").id


def _starting_with(book: Client, prefix: str) -> tuple[int, str]:
    """How many sessions have an id with this prefix, and the first of those ids."""
    query: dict[str, Any] = {"id_prefix": prefix, "archived": "include", "page_size": 1}
    page = book.list_sessions(**query)
    if not page.total and book.identity().role in ("admin", "auditor"):
        page = book.list_sessions(**query, owner="*")
    return page.total, page.sessions[0].id if page.sessions else ""
