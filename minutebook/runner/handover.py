"""Renders a session's briefing and history as prompt text, for an agent that lacks them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing

from minutebook.api.paging import every_page
from minutebook.api.sessions import Message
from minutebook.client.asynchronous import AsyncClient
from minutebook.domain import errors, limits
from minutebook.domain.history_text import HistoryText, from_a_caller, is_told
from minutebook.domain.runs.choices import fenced
from minutebook.runner.acp.agent_process import AgentFailed
from minutebook.runner.acp.frames import Json, blocks_of


async def briefing(book: AsyncClient, session_id: str) -> list[Json]:
    try:
        told = await book.briefing(session_id)
    except errors.ContextErased as error:
        raise AgentFailed(error.code, str(error), retryable=False) from None
    return [{"type": "text", "text": text + "\n"} for text in told.texts]


def said(message: Message) -> list[Json]:
    """Convert a message to prompt blocks. Untrusted text is fenced and labelled as such."""
    if message.untrusted and message.text:
        return [{"type": "text", "text": from_a_caller(message.text)}]
    return blocks_of(message.parts)


async def history(book: AsyncClient, session_id: str, version: int) -> list[Json]:
    """Return the model context at `version` as one prompt block. An empty context gives []."""

    async def newest_first() -> AsyncIterator[Message]:
        async for page in every_page(
            lambda token: book.transcript_page(
                session_id,
                view="context",
                at_version=version,
                backward=True,
                blobs=False,
                page_size=limits.PAGE_ROWS.value,
                page_token=token,
            )
        ):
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
    told = HistoryText()
    async for message in newest_first:
        for part in reversed(message.parts):
            first_chunk = b""
            if part.blob and is_told(part):
                async with aclosing(book.read_blob(session_id, part.blob)) as chunks:
                    first_chunk = await anext(chunks)
            told.add({"role": "summary" if message.summary else message.role}, part, first_chunk)
            if told.is_full:
                return _fenced(label, told)
    return _fenced(label, told)


def _fenced(label: str, told: HistoryText) -> list[Json]:
    text = fenced(f"{label}, one JSON object a line", told.text)
    return [{"type": "text", "text": text + "\n"}] if told.text else []
