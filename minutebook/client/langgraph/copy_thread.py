"""Copies a thread's records into another session, whose messages are marked as inherited."""

from collections.abc import AsyncIterator

from langgraph.checkpoint.serde.base import SerializerProtocol

from minutebook.api.sessions import SessionRow
from minutebook.client.adapter_support import sessions
from minutebook.client.adapter_support.mirrors import original_of
from minutebook.client.asynchronous import AsyncClient
from minutebook.client.langgraph import messages
from minutebook.client.langgraph.thread import unpacked
from minutebook.domain import limits
from minutebook.domain.entries import Entry, FrameworkState, Rewind
from minutebook.domain.messages import Original
from minutebook.domain.session import events as e


async def copy(
    book: AsyncClient, source: SessionRow, target_id: str, serde: SerializerProtocol
) -> None:
    """Copies the records. Each batch keeps one run's trace id, which `delete_for_runs` needs."""
    batch: list[Entry] = []
    run: str | None = None
    async for trace_id, entry in _entries(book, source, serde):
        if len(batch) == limits.BATCH_ENTRIES.value or (trace_id and run not in (None, trace_id)):
            await sessions.append(book, target_id, batch, trace_id=run)
            batch, run = [], None
        batch.append(entry)
        run = run or trace_id
    if batch:
        await sessions.append(book, target_id, batch, trace_id=run)


async def _entries(
    book: AsyncClient, source: SessionRow, serde: SerializerProtocol
) -> AsyncIterator[tuple[str | None, Entry]]:
    tip, stands_for = "", dict[str, str]()
    async for event in book.events(source.id):
        if event.version > source.version:
            return
        facts, original = event.facts, await original_of(book, event)
        if event.type == e.StateRecorded.type and original:
            about = {"namespace": facts["namespace"], "tags": facts["tags"]}
            yield event.trace_id, FrameworkState(**about, original=Original(data=original))
        elif event.type == e.Rewound.type:
            tip = stands_for.get(facts.get("to", ""), "")
            yield event.trace_id, Rewind(to=tip)
        elif event.type == e.MessageAppended.type:
            said = original and messages.as_message(serde.loads_typed(unpacked(original)[0]))
            if original and said:
                tip = facts["message_id"]
                more = {"id": tip, "repeats": facts["repeats"], "occurred_at": event.occurred_at}
                copied = sessions.message(
                    messages.fields_of(said), original, inherited=True, **more
                )
                yield event.trace_id, copied
            stands_for[facts["message_id"]] = tip  # A redacted message is not copied.
