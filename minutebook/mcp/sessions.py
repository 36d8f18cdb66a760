"""The tools that describe a session, list its events and search."""

from functools import partial
from typing import Annotated

from pydantic import Field

from minutebook.api.events import EventRecord
from minutebook.api.search import SearchHit
from minutebook.client.blocking import Client
from minutebook.domain import errors
from minutebook.domain.values import Count, Model, Name, Text
from minutebook.mcp.cursors import Paged, Place, place_of
from minutebook.mcp.paging import Offset, by_token, cut, filled, fitting, whole
from minutebook.mcp.server import Json, Tool, as_text

_EVENT_CHARS, _TITLE_CHARS, _SNIPPET_CHARS = 600, 200, 600
_HITS = 20
# About how many of the smallest events fill one answer.
_EVENTS = 150


class OfSession(Model):
    session_id: Name


class GetSession(OfSession):
    """A session's title, state, counts, usage, labels and plan: now, or as of a version."""

    at_version: Count | None = None
    offset: Offset = 0


class ListEvents(OfSession):
    """A session's raw events, oldest first, with long ones cut: runs, stop reasons, errors,
    approvals and usage as well as messages. `types` narrows them, as in session.run_ended or
    session.interaction_answered. Give `version` instead for one event, uncut."""

    after_version: Annotated[
        Count, Field(description="To continue, the last answer's next_after_version.")
    ] = 0
    types: list[Name] = []
    version: Annotated[Count, Field(ge=1)] | None = None
    offset: Offset = 0


class Search(Paged):
    """Find all of these words in messages, tool calls and titles, best hit first. There are no
    search operators. Pass a hit's version or position to read_message."""

    text: Text
    session_id: Annotated[Name, Field(description="Only in this session.")] = ""


def tools(book: Client) -> list[Tool]:
    return [
        Tool("get_session", GetSession, partial(_session, book)),
        Tool("list_events", ListEvents, partial(_events, book)),
        Tool("search", Search, partial(_search, book)),
    ]


def _session(book: Client, asked: GetSession) -> Json:
    row = book.get_session(asked.session_id, at_version=asked.at_version)
    bulky = {"actions", "meta", "plan", "open_call_ids"}
    shown = row.model_dump(mode="json", exclude_defaults=True, exclude=bulky)
    steps = "\n".join(f"[{step.status}] {step.text}" for step in row.plan)
    return whole(shown | {"plan": steps, "open_calls": len(row.open_call_ids)}, asked.offset)


def _events(book: Client, asked: ListEvents) -> Json:
    if asked.version:
        events = book.events(asked.session_id, after_version=asked.version - 1, page_size=1)
        if (event := next(events, None)) is None:
            raise errors.VersionNotFound("The session has no event with that version.")
        return whole(_header(event) | _bodies(event), asked.offset)
    events = book.events(
        asked.session_id, after_version=asked.after_version, types=asked.types, page_size=_EVENTS
    )
    rows, more = fitting(map(_event, events))
    return {"events": rows, "next_after_version": rows[-1]["version"] if more else None}


def _search(book: Client, asked: Search) -> Json:
    def fetch(token: str, size: int) -> tuple[list[Json], str]:
        page = book.search_page(
            asked.text, session_id=asked.session_id, page_size=size, page_token=token
        )
        return [*map(_hit, page.hits)], page.next_page_token

    return by_token("hits", asked, place_of(asked) or Place(), fetch, _HITS)


def _hit(hit: SearchHit) -> Json:
    facts = {"session_id", "version", "kind", "occurred_at", "deleted"}
    row = hit.model_dump(mode="json", include=facts)
    if hit.inherited_by:  # The agent may be allowed to read only the fork.
        row |= {"session_id": hit.inherited_by, "version": None, "position": hit.position}
    words = {"title": cut(hit.title, _TITLE_CHARS), "snippet": cut(hit.snippet, _SNIPPET_CHARS)}
    return filled(row | words)


def _event(event: EventRecord) -> Json:
    bodies = {name: cut(as_text(body), _EVENT_CHARS) for name, body in _bodies(event).items()}
    return _header(event) | bodies


def _header(event: EventRecord) -> Json:
    return event.model_dump(mode="json", include={"version", "type", "occurred_at", "actor"})


def _bodies(event: EventRecord) -> Json:
    both = {"facts": event.facts, "content": event.content or {}}
    return filled({name: filled(body | {"source": None}) for name, body in both.items()})
