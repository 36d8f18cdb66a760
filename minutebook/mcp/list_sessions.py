from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from pydantic import Field

from minutebook.api.sessions import Archived, SessionRow
from minutebook.client.blocking import Client
from minutebook.domain import limits
from minutebook.domain.session.events import Kind
from minutebook.domain.session.state import State
from minutebook.domain.values import Name, from_micros, to_micros
from minutebook.mcp import times
from minutebook.mcp.cursors import Paged, Place, place_of
from minutebook.mcp.paging import by_token, cut, filled
from minutebook.mcp.server import Json, Tool

_TEXT_CHARS = 200
_FACTS = {"id", "kind", "state", "parent_id", "harness", "stop_reason", "message_count"}
_FACTS |= {"updated_at", "archived", "erased", "deleted"}


class ListSessions(Paged):
    """Your owner's sessions that match every filter, most recently active first, and their total.
    To find one by what was said in it, use search."""

    since: Annotated[Name, Field(description=f"Last active at or after: {times.FORMS}.")] = ""
    until: Annotated[Name, Field(description="Last active before.")] = ""
    project: Name = ""
    kinds: list[Kind] = []
    states: list[State] = []
    harness: Name = ""
    model: Name = ""
    tool: Annotated[Name, Field(description="It called this tool.")] = ""
    failed_tool: Annotated[Name, Field(description="Only if this tool failed; * for any.")] = ""
    stop_reason: Annotated[Name, Field(description="A run's stop reason, like time_limit.")] = ""
    labels: dict[Name, Name] = {}
    scores: Annotated[list[Name], Field(description="Such as quality<3 or verdict=bad.")] = []
    parent_id: Annotated[Name, Field(description="Its subagents and forks.")] = ""
    id_prefix: Annotated[Name, Field(description="Only ids that start with this prefix.")] = ""
    archived: Archived = "exclude"
    limit: Annotated[int, Field(ge=1, le=limits.PAGE_ROWS.value)] = 20


def tools(book: Client) -> list[Tool]:
    return [Tool("list_sessions", ListSessions, partial(_sessions, book))]


def _sessions(book: Client, asked: ListSessions) -> Json:
    # The cursor pins "now": if "2h ago" moved between pages, the gateway would reject its token.
    place = place_of(asked) or Place(to_micros(datetime.now(UTC)))
    filters = asked.model_dump(exclude={"cursor", "limit"})
    for field in "since", "until":
        filters[field] = times.instant(field, filters[field], now=from_micros(place.anchor))
    total = 0

    def fetch(token: str, size: int) -> tuple[list[Json], str]:
        nonlocal total
        page = book.list_sessions(**filters, page_size=size, page_token=token)
        total = page.total
        return [*map(_row, page.sessions)], page.next_page_token

    return by_token("sessions", asked, place, fetch, asked.limit) | {"total": total}


def _row(row: SessionRow) -> Json:
    texts = {"title": row.title, "project": row.project, "model": row.model}
    texts["last_preview"] = row.last_preview
    shown = {name: cut(text or "", _TEXT_CHARS) for name, text in texts.items()}
    return filled(row.model_dump(mode="json", include=_FACTS) | shown)
