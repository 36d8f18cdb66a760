"""Turns a model context into turns that a model provider accepts, whichever agent recorded it."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from pydantic import ValidationError

from minutebook.api.sessions import Message
from minutebook.domain.errors import LimitExceeded
from minutebook.domain.history_text import from_a_caller
from minutebook.domain.messages import (
    MediaPart,
    MessageRole,
    Part,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
)
from minutebook.formats.base import Format, Record, digest
from minutebook.formats.file_reader import storable
from minutebook.formats.lines import Json, Lines

REMOVED = "[This message was removed from the record.]"
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Turn(NamedTuple):
    """A message, or as much of one as has a single role. A `tool` turn has only results."""

    message: Message
    role: MessageRole
    parts: list[Part]
    record: Json | None = None
    """The line that the agent itself wrote, if that says exactly what the message says. It also has
    what only that agent's provider needs, such as the signature of its reasoning.
    """


class Agent(NamedTuple):
    """What an agent accepts."""

    format: type[Format]
    message_types: tuple[str, ...]
    """The types of its records that hold a message as its model is sent it."""
    call_id: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,64}")


def turns_of(context: Sequence[Message], agent: Agent) -> list[Turn]:
    turns: list[Turn] = []
    for message in _paired(list(_readable(context)), agent.call_id):
        if record := _own_record(message, agent):
            turns.append(Turn(message, message.role, message.parts, record))
        else:
            turns += _by_role(message)
    return list(_without_lone_reasoning(turns))


def _readable(context: Iterable[Message]) -> Iterator[Message]:
    """Puts one notice in place of removed prompts, so that no answer seems to come unasked."""
    is_noted = False
    for message in context:
        if not message.erased:
            is_noted = False
            if message.untrusted and message.text:
                message = message.changed({"parts": [TextPart(text=from_a_caller(message.text))]})
            yield message
        elif message.role == "user" and not is_noted:
            is_noted = True
            yield message.changed({"parts": [TextPart(text=REMOVED)], "summary": False})


def _paired(context: Sequence[Message], valid_id: re.Pattern[str]) -> Iterator[Message]:
    """Drops each call or result whose other half was redacted, and makes the call ids unique."""
    waiting: dict[str, tuple[tuple[int, int], ToolCallPart]] = {}
    calls: dict[tuple[int, int], ToolCallPart] = {}
    """The call that each part belongs to, by the indexes of its message and of the part."""
    used: set[str] = set()
    for index, message in enumerate(context):
        for number, part in enumerate(message.parts):
            if isinstance(part, ToolCallPart):
                waiting[part.call_id] = (index, number), part
            elif isinstance(part, ToolResultPart) and part.call_id in waiting:
                place, call = waiting.pop(part.call_id)
                if call.call_id in used or not valid_id.fullmatch(call.call_id):
                    call = call.changed({"call_id": f"call_{digest([message.id, place])}"})
                used.add(call.call_id)
                calls[place] = calls[index, number] = call
    for index, message in enumerate(context):
        parts: list[Part] = []
        result_ids: dict[str, str | None] = {}
        for number, part in enumerate(message.parts):
            if isinstance(part, ToolCallPart | ToolResultPart):
                paired = calls.get((index, number))
                result_ids[part.call_id] = paired.call_id if paired else None
                parts += [part.changed({"call_id": paired.call_id})] if paired else []
            elif isinstance(part, MediaPart) and part.call_id:
                if (call_id := result_ids.get(part.call_id, "")) is not None:
                    parts.append(part.changed({"call_id": call_id}))
            else:
                parts.append(part)
        yield message.changed({"parts": parts})


def _own_record(message: Message, agent: Agent) -> Json | None:
    data = message.original.data if message.original and message.parts else b""
    line = next(Lines().read(io.BytesIO(data)), None)
    if not (line and line.record and line.record.get("type") in agent.message_types):
        return None
    reader = agent.format({"key": "own", "parent_key": "parent"}, "")
    said = (it.entry for it in reader.read(Record(line.record, "", False)) if "id" in it.entry)
    with suppress(ValidationError, LimitExceeded):
        if [vars(storable(entry))["parts"] for entry in said] == [message.parts]:
            return line.record
    return None


def _by_role(message: Message) -> Iterator[Turn]:
    """Splits a message, since some agents record a call and its result as one."""

    def role_of(part: Part) -> MessageRole:
        if isinstance(part, ToolCallPart):
            return "assistant"
        if isinstance(part, ToolResultPart) or (isinstance(part, MediaPart) and part.call_id):
            return "tool"
        return "user" if message.role == "tool" else message.role

    parts = list(_portable(message))
    if message.role != "assistant":
        parts.sort(key=lambda part: ("assistant", "tool", role_of(part)).index(role_of(part)))
    return (Turn(message, role, list(some)) for role, some in groupby(parts, role_of))


def _portable(message: Message) -> Iterator[Part]:
    """Leaves out reasoning, which a provider accepts only with its own signature."""
    for part in message.parts:
        if isinstance(part, MediaPart):
            is_given = part.call_id or message.role in ("user", "tool")
            if not (is_given and part.data and part.media_type in _IMAGE_TYPES):
                part = TextPart(text=f"[An attachment was left out: {part.uri or part.media_type}]")
        elif isinstance(part, ToolCallPart):
            part = part.changed({"name": re.sub(r"[^A-Za-z0-9_-]", "_", part.name)[:64] or "tool"})
        is_blank = isinstance(part, TextPart) and not part.text.strip()
        if not (is_blank or isinstance(part, ReasoningPart)):
            yield part


def _without_lone_reasoning(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Providers refuse reasoning that led to nothing, as when the version cuts a response short."""
    held: list[Turn] = []
    for turn in turns:
        if turn.role == "assistant" and all(isinstance(it, ReasoningPart) for it in turn.parts):
            held.append(turn)
            continue
        if turn.role == "assistant":
            yield from held
        held = []
        yield turn
