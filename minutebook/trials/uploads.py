"""Copies a finished try to the server of someone whose role may not drive runs there."""

from pathlib import PurePath

from minutebook.api.sessions import SessionRow
from minutebook.cases.messages import subagents_of
from minutebook.client.asynchronous import AsyncClient
from minutebook.formats import minutebook_jsonl
from minutebook.formats.exported_session import EVENT_TYPES, ExportedSession
from minutebook.formats.lines import Json

BATCH_ENTRIES = 48


async def upload(book: AsyncClient, session_id: str, server: AsyncClient) -> str:
    """Copy what an export holds of the session and its subagents. Return the copy's id."""
    top = await book.get_session(session_id)
    copies: dict[str | None, str] = {}
    for row in (top, *await subagents_of(book, top)):
        copy = await server.create_session(
            row.title,
            kind=row.kind,
            parent_id=copies.get(row.parent_id),
            spawn_call_id=row.spawn_call_id,
            project=row.project,
            runtime=row.runtime,
            harness=row.harness,
            labels=row.labels,
            occurred_at=row.created_at,
        )
        copies[row.id], entries = copy.id, await _entries(book, row)
        for start in range(0, len(entries), BATCH_ENTRIES):
            await server.append(copy.id, entries[start : start + BATCH_ENTRIES])
    return copies[top.id]


async def _entries(book: AsyncClient, row: SessionRow) -> list[Json]:
    session = ExportedSession(row, [it async for it in book.events(row.id, types=EVENT_TYPES)])
    lines = [*minutebook_jsonl.lines(session, [it async for it in book.transcript(row.id)])]
    read = minutebook_jsonl.MinutebookJsonl.read(PurePath(), lines).entries if lines else ()
    # The entries come from no file, and the copy has its title and only one branch.
    entries = [it.entry | {"source": None} for it in read]
    entries = [it for it in entries if it["type"] not in ("title", "rewind")]
    checkout = {"type": "workspace", "branch": row.branch or "", "revision": row.revision}
    return [*entries, checkout] if row.revision else entries
