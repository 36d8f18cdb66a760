"""A session's history as text, for an agent that does not have it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing

from minutebook.client.asynchronous import AsyncClient
from minutebook.domain import limits
from minutebook.domain.bodies import body_of
from minutebook.domain.messages import MediaPart, Part, TextPart, ToolCallPart, ToolResultPart
from minutebook.domain.running import fenced
from minutebook.runner.frames import Json, canonical
from minutebook.wire.models import Message

_LEFT_OUT = canonical({"note": "Earlier messages are left out."})


async def history(book: AsyncClient, session_id: str, version: int) -> list[Json]:
    """The model context as of `version`, as prompt blocks: one, or none if it is empty."""

    async def newest_first() -> AsyncIterator[Message]:
        token = None
        while token != "":
            page = await book.transcript_page(
                session_id,
                view="context",
                at_version=version,
                backward=True,
                blobs=False,
                page_size=limits.PAGE_ROWS.value,
                page_token=token,
            )
            token = page.next_page_token
            for message in reversed(page.messages):
                yield message

    return await _block(book, session_id, newest_first(), "this conversation so far")


async def missed(book: AsyncClient, session_id: str, messages: Sequence[Message]) -> list[Json]:
    async def newest_first() -> AsyncIterator[Message]:
        for message in reversed(messages):
            yield message

    label = "what was added to this conversation since your last answer"
    return await _block(book, session_id, newest_first(), label)


async def _block(
    book: AsyncClient, session_id: str, newest_first: AsyncIterator[Message], label: str
) -> list[Json]:
    """Each line is JSON, so that no text can pose as another speaker's."""
    lines: list[str] = []
    room = limits.HANDOVER_CHARS.value
    async for message in newest_first:
        role = "summary" if message.summary else message.role
        for part in reversed(message.parts):
            if said := await _said(book, session_id, part):
                lines.append(canonical({"role": role, **said}))
                if (room := room - len(lines[-1])) < 0:
                    lines[-1] = _LEFT_OUT
                    return _fenced(label, lines)
    return _fenced(label, lines)


def _fenced(label: str, lines: list[str]) -> list[Json]:
    said = fenced(f"{label}, one JSON object a line", "\n".join(reversed(lines)))
    return [{"type": "text", "text": said + "\n"}] if lines else []


async def _said(book: AsyncClient, session_id: str, part: Part) -> Json | None:
    if isinstance(part, MediaPart):
        return {"attachment_left_out": part.uri or part.media_type}
    if not isinstance(part, TextPart | ToolCallPart | ToolResultPart):
        return None
    body, most = str(body_of(part)), limits.HANDOVER_CHARS.value // 5
    if part.blob:
        async with aclosing(book.read_blob(session_id, part.blob)) as chunks:
            body = (await anext(chunks)).decode(errors="replace")
    body = body if len(body) <= most else body[:most] + " [the rest is left out]"
    if isinstance(part, ToolCallPart):
        return {"call": part.call_id, "tool": part.name, "arguments": body}
    if isinstance(part, ToolResultPart):
        return {"call": part.call_id, "failed" if part.failed else "result": body}
    return {"text": body}
