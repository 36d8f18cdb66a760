"""The tools that read one session."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Annotated

from pydantic import Field

from minutebook.client.blocking import Client
from minutebook.domain import errors, limits
from minutebook.domain.bodies import body_of
from minutebook.domain.messages import MediaPart, Part, ToolCallPart, ToolResultPart
from minutebook.domain.session.views import View
from minutebook.domain.values import Count, Model, Name
from minutebook.mcp.paging import cut, fitting, window
from minutebook.mcp.server import Json, Tool
from minutebook.wire.models import EventRecord, Message

_MESSAGE_CHARS, _EVENT_CHARS = 2000, 600
_MARKS = ("injected", "inherited", "abandoned", "compacted", "summary", "erased")
Offset = Annotated[Count, Field(description="The next_offset of the last answer.")]


class OfSession(Model):
    session_id: Name


class GetSession(OfSession):
    """A session's title, state, counts, usage and plan: now, or as of a version."""

    at_version: Count | None = None


class ReadTranscript(OfSession):
    """A session's messages, oldest first, with long ones cut. The view `context` is what its
    model saw, `branch` adds what was compacted, and `transcript` what was rewound."""

    view: View = "transcript"
    at_version: Count | None = None
    offset: Offset = 0


class ReadMessage(OfSession):
    """All of one message, a piece at a time, by the position that read_transcript gave."""

    position: Count
    offset: Offset = 0


class ListEvents(OfSession):
    """A session's raw events: runs, stop reasons, errors, approvals and usage as well as
    messages. `types` narrows them, as in session.run_ended or session.interaction_answered."""

    after_version: Count = 0
    types: list[Name] = []


class Search(Model):
    """Where words occur in messages and tool calls, best first."""

    text: str
    session_id: Name = ""
    offset: Offset = 0


def tools(book: Client) -> list[Tool]:
    return [
        Tool("get_session", GetSession, partial(_session, book)),
        Tool("read_transcript", ReadTranscript, partial(_transcript, book)),
        Tool("read_message", ReadMessage, partial(_message, book)),
        Tool("list_events", ListEvents, partial(_events, book)),
        Tool("search", Search, partial(_search, book)),
    ]


def _session(book: Client, asked: GetSession) -> Json:
    row = book.get_session(asked.session_id, at_version=asked.at_version)
    bulky = {"actions", "meta", "plan", "labels", "open_call_ids"}
    shown = row.model_dump(mode="json", exclude_defaults=True, exclude=bulky)
    steps = "\n".join(f"[{step.status}] {step.text}" for step in row.plan)
    return shown | {"plan": cut(steps, _MESSAGE_CHARS), "open_calls": len(row.open_call_ids)}


def _transcript(book: Client, asked: ReadTranscript) -> Json:
    every = _messages(book, asked.session_id, asked.view, asked.at_version)
    rows, more = fitting(map(_row, islice(every, asked.offset, None)))
    return {"messages": rows, "next_offset": asked.offset + len(rows) if more else None}


def _message(book: Client, asked: ReadMessage) -> Json:
    views: tuple[View, ...] = ("transcript", "context")
    for message in (it for view in views for it in _messages(book, asked.session_id, view, None)):
        if message.position == asked.position:
            [whole] = book.whole_messages(asked.session_id, [message])
            return window("\n".join(map(_told, whole.parts)), asked.offset)
    raise errors.MessageNotFound("The session has no message at that position.")


def _events(book: Client, asked: ListEvents) -> Json:
    events = book.events(asked.session_id, after_version=asked.after_version, types=asked.types)
    rows, more = fitting(map(_event, events))
    return {"events": rows, "next_after_version": rows[-1]["version"] if more else None}


def _search(book: Client, asked: Search) -> Json:
    hits = islice(book.search(asked.text, session_id=asked.session_id or None), asked.offset, None)
    rows, more = fitting(hit.model_dump(mode="json", exclude={"fragments"}) for hit in hits)
    return {"hits": rows, "next_offset": asked.offset + len(rows) if more else None}


def _messages(book: Client, session_id: str, view: View, version: int | None) -> Iterator[Message]:
    """With large bodies left in their blobs."""
    token, size = None, limits.PAGE_ROWS.value
    while token != "":
        page = book.transcript_page(
            session_id, view=view, at_version=version, blobs=False, page_size=size, page_token=token
        )
        yield from page.messages
        token = page.next_page_token


def _row(message: Message) -> Json:
    about = {"position": message.position, "version": message.version, "role": message.role}
    marks = {mark: True for mark in _MARKS if getattr(message, mark)}
    return about | marks | {"text": cut("\n".join(map(_told, message.parts)), _MESSAGE_CHARS)}


def _told(part: Part) -> str:
    if isinstance(part, MediaPart):
        return f"[{part.media_type or 'media'} {part.uri}]"
    body = f"[{part.blob.size:,} bytes; see read_message]" if part.blob else str(body_of(part))
    if isinstance(part, ToolCallPart):
        return f"[call {part.call_id} of {part.name}] {body}"
    if isinstance(part, ToolResultPart):
        return f"[{'failure' if part.failed else 'result'} of {part.call_id}] {body}"
    return body if part.type == "text" else f"[{part.type}] {body}"


def _event(event: EventRecord) -> Json:
    row = event.model_dump(mode="json", include={"version", "type", "occurred_at", "actor"})
    for name, value in ("facts", event.facts), ("content", event.content):
        if value := {key: it for key, it in (value or {}).items() if it and key != "source"}:
            row[name] = cut(json.dumps(value, ensure_ascii=False), _EVENT_CHARS)
    return row
