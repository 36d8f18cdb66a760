"""Reads a session's messages, and takes from them what both a recording and a new run need."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress
from typing import Any

from minutebook.api.sessions import Message, SessionRow
from minutebook.cases.portable import Folders, with_texts
from minutebook.client.asynchronous import AsyncClient
from minutebook.domain import bounded_json, errors
from minutebook.domain.messages import Part, TextPart, ToolCallPart, ToolResultPart
from minutebook.domain.name_hasher import is_alias
from minutebook.domain.values import well_formed
from minutebook.formats.actions.records import folder_in
from minutebook.formats.derived import embedded


async def read_messages(book: AsyncClient, row: SessionRow, *, export: bool) -> list[Message]:
    """The whole transcript. A redacted message keeps the names of the tools it called."""
    if row.erased:
        raise errors.SessionErased
    messages = book.transcript(row.id, at_version=row.version, export=export)
    return [
        await _from_facts(book, it) if it.erased and it.session_id == row.id else it
        async for it in messages
    ]


async def _from_facts(book: AsyncClient, message: Message) -> Message:
    events = book.events(message.session_id, after_version=message.version - 1, page_size=1)
    async with aclosing(events):
        facts = (await anext(events)).facts
    parts: list[Part] = [
        ToolResultPart(call_id=it["id"], text="[redacted]", failed=it.get("failed", False))
        for it in facts.get("results", ())
    ]
    for call in facts.get("calls", ()):
        name = call.get("tool") or ""
        parts.append(ToolCallPart(call_id=call["id"], name="" if is_alias(name) else name))
    return message.changed({"parts": parts})


async def subagents_of(
    book: AsyncClient, row: SessionRow, earlier: Collection[str] = ()
) -> list[SessionRow]:
    """The session's subagents at any depth, apart from those that an `earlier` call started."""
    found = {row.id: row}
    for parent in (waiting := [row]):
        children = book.sessions(
            parent_id=parent.id, owner=row.owner, kinds=["subagent"], archived="include"
        )
        async for child in children:
            if child.id not in found and child.spawn_call_id not in earlier:
                waiting.append(found.setdefault(child.id, child))
    return waiting[1:]


def calls_in(message: Message) -> Iterator[ToolCallPart]:
    return (it for it in message.parts if isinstance(it, ToolCallPart))


def spoken(message: Message) -> str:
    """The message's text, without reasoning and tool results."""
    return "\n".join(it.text for it in message.parts if isinstance(it, TextPart) and it.text)


def is_response(message: Message) -> bool:
    """Whether the model wrote the message. A harness's notice of an error is not a response."""
    return message.role == "assistant" and not message.injected


def arguments_of(call: ToolCallPart) -> dict[str, Any]:
    """A call's arguments by name. Anything but a JSON object is the one argument `input`.

    Free-form arguments are plain text in an imported file, but a JSON string over ACP.
    """
    given: Any = call.arguments.strip() or {}
    with suppress(ValueError):
        given = with_texts(bounded_json.loads(call.arguments, parse_constant=str), well_formed)
    return given if isinstance(given, dict) else {"input": given}


def folders_of(
    rows: Sequence[SessionRow], messages: Iterable[Message], given: Iterable[str]
) -> Folders:
    """The `given` folders, those that imports recorded, and those that a runner made."""
    stated = (folder_in(embedded(it.meta)) for it in rows)
    session_ids = {it.id for it in rows} | {it.session_id for it in messages}
    return Folders(paths=[*given, *filter(None, stated)], session_ids=sorted(session_ids))
