"""Resolves a session reference, as a person or a model would type it, to the session's id."""

from typing import Any

from minutebook.client.blocking import Client
from minutebook.domain import errors

_ID_LENGTH = 36


def session_id(book: Client, given: str) -> str:
    """Accepts a full id, an id prefix, or a key with a colon in it, such as `langgraph:ada`."""
    if ":" in given:
        return book.get_session(key=given.strip()).id
    if len(prefix := given.strip().lower()) >= _ID_LENGTH:
        return prefix
    query: dict[str, Any] = {"id_prefix": prefix or "?", "archived": "include", "page_size": 1}
    page = book.list_sessions(**query)
    if not page.total and book.identity().role in ("admin", "auditor"):
        page = book.list_sessions(**query, owner="*")
    if page.total > 1:
        raise errors.AmbiguousId(count=page.total)
    if not page.sessions:
        raise errors.SessionNotFound
    return page.sessions[0].id
