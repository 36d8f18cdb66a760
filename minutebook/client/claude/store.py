"""`MinutebookSessionStore`, which stores the Claude Agent SDK's transcripts as sessions.

The SDK drops a batch after three failures, so `append` spools to disk and survives an outage.
"""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import cast

from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
)

from minutebook.api import options as o
from minutebook.api.sessions import SessionRow
from minutebook.client.adapter_support import sessions
from minutebook.client.adapter_support.loop_bridge import AnyClient, Bridge
from minutebook.client.adapter_support.mirrors import Mirrors
from minutebook.client.asynchronous import AsyncClient
from minutebook.client.claude import keys
from minutebook.client.claude.mirror import (
    Addition,
    Summary,
    Transcript,
    line_of,
    records_of,
    summarised,
)
from minutebook.client.claude.spool_sender import SpoolSender
from minutebook.client.spool import ADAPTER_SPOOL, Spool
from minutebook.domain import errors, limits
from minutebook.domain.session.commands import CreateSession
from minutebook.domain.session.inline_subagents import without_bytes_of
from minutebook.domain.values import to_micros
from minutebook.formats import base as f
from minutebook.formats.claude_code import ClaudeCode, echoes
from minutebook.formats.lines import Json

_BATCH_LINES = 100
_BATCH_BYTES = limits.MIB


class MinutebookSessionStore:
    """Every method but `append` first delivers what is spooled, and fails if it cannot."""

    def __init__(
        self,
        client: AnyClient | None = None,
        *,
        project: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """A session's project is its working folder's name, unless one is given."""
        self._bridge = Bridge(client)
        self._defaults = sessions.SessionDefaults(ClaudeCode.harness, project, labels)
        self._spool = Spool(self._bridge.settings, ADAPTER_SPOOL)
        self._sender = SpoolSender(self._spool, self._write)
        self._transcripts = Mirrors(Transcript)
        self._summaries = Mirrors(Summary)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Stores entries durably, skipping any whose `uuid` the transcript already has."""
        # Validate first: a batch that the server will always refuse must not enter the spool.
        o.request(CreateSession, **self._new_session(key, []), key=keys.session_keys(key)[1])
        batches = [(_spool_name(key), it) for it in _batches(key, cast("list[Json]", entries))]
        if batches:
            await self._bridge.write(lambda book: self._sender.send(book, batches))

    async def flush(self, *, adopt: bool = False) -> None:
        """Delivers what this or any earlier process has spooled, and raises if it cannot.

        With `adopt`, batches spooled for this server under other tokens are sent under this token.
        """
        if adopt:
            self._spool.adopt()
        for refusal in (await self._bridge.write(self._sender.flush)).values():
            raise refusal

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        async def read(book: AsyncClient) -> list[Json] | None:
            await self._flush_transcript(book, key)
            return await self._records(book, key)

        return cast("list[SessionStoreEntry] | None", await self._bridge.read(read))

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        rows = await self._bridge.read(lambda book: self._rows(book, {keys.PROJECT: project_key}))
        return [{"session_id": it.labels[keys.SESSION], "mtime": _mtime(it)} for it in rows]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        async def summary(book: AsyncClient, row: SessionRow) -> SessionSummaryEntry:
            key: SessionKey = {"project_key": project_key, "session_id": row.labels[keys.SESSION]}
            async with self._summaries.turn(row.id):
                data = (await self._summaries.at(book, row.id, row)).data
            if data is None:
                data = summarised(None, key, await self._records(book, key) or [])["data"]
            return {"session_id": key["session_id"], "mtime": _mtime(row), "data": dict(data)}

        async def read(book: AsyncClient) -> list[SessionSummaryEntry]:
            found = []
            for row in await self._rows(book, {keys.PROJECT: project_key}):
                with suppress(errors.SessionNotFound):
                    found.append(await summary(book, row))
            return found

        return await self._bridge.read(read)

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        labels = {keys.PROJECT: key["project_key"], keys.SESSION: key["session_id"]}
        rows = await self._bridge.read(lambda book: self._rows(book, labels, below=True))
        return sorted(row.labels[keys.SUBPATH] for row in rows)

    async def delete(self, key: SessionKey) -> None:
        async def delete(book: AsyncClient) -> None:
            await self._flush_transcript(book, key)
            name, row = await keys.locate(book, key)
            below = [] if key.get("subpath") else await self._rows(book, keys.labels_of(key), True)
            for doomed in [*below, *filter(None, [row])]:
                await book.delete_session(doomed.id)
            self._transcripts.forget(name)

        await self._bridge.write(delete)

    async def _flush_transcript(self, book: AsyncClient, key: SessionKey) -> None:
        if refusal := (await self._sender.flush(book)).get(_spool_name(key)):
            raise refusal

    async def _rows(
        self, book: AsyncClient, labels: dict[str, str], below: bool = False
    ) -> list[SessionRow]:
        await self._sender.flush(book)
        rows = await sessions.every(book, kinds=["subagent" if below else "main"], labels=labels)
        return [row for row in rows if labels.items() <= keys.own_labels(row).items()]

    async def _records(self, book: AsyncClient, key: SessionKey) -> list[Json] | None:
        name, row = await keys.locate(book, key)
        async with self._transcripts.turn(name):
            mirror = await self._transcripts.read(book, name) if row else None
            return records_of(mirror.lines, mirror.redacted) if mirror and mirror.begun else None

    async def _write(self, book: AsyncClient, spooled: str) -> None:
        batch = json.loads(spooled)
        key, records = batch["key"], batch["records"]
        for _ in range(limits.COMMAND_ATTEMPTS.value):
            name, row = await keys.locate(book, key)
            session = self._new_session(key, records) | {"key": name}
            if key.get("subpath"):
                parent = SessionKey(project_key=key["project_key"], session_id=key["session_id"])
                session["parent_key"] = (await keys.locate(book, parent))[0]
            row = row or await book.create_session(**session)
            if not (keys.own_labels(row) or row.erased):
                row = await book.update_session(row.id, add_labels=session["labels"])
            elif keys.own_labels(row) != keys.labels_of(key) and not row.erased:
                continue  # Another project's transcript has just taken the key.
            async with self._transcripts.turn(name):
                mirror = await self._transcripts.at(book, name, row)
                keep = False
                try:
                    added = mirror.add(key, session, records)
                    is_whole = await _add(book, mirror, added, batch["id"])
                    # The server drops records that quote a redacted message, so reload the mirror.
                    is_in_doubt = mirror.redacted and any(map(echoes, records))
                    keep = is_whole and mirror.knows_its_source and not is_in_doubt
                    return
                except errors.IdempotencyConflict:
                    return  # The batch was delivered by a process that then died.
                except errors.VersionConflict:
                    continue
                finally:
                    if not keep:
                        self._transcripts.forget(name)
        raise errors.Overloaded

    def _new_session(self, key: SessionKey, records: list[Json]) -> o.NewSession:
        placed = next((record for record in records if "cwd" in record), {})
        times = (f.instant(record.get("timestamp")) for record in records)
        session = self._defaults.session(keys.labels_of(key))
        found = f.placed(placed.get("cwd"), git_branch=placed.get("gitBranch"))
        return session | {
            "project": session["project"] or found["project"],
            "meta": found["meta"],
            "harness_session_id": keys.agent_of(key) or key["session_id"],
            "occurred_at": next(filter(None, times), datetime.now(UTC)),
        }


async def _add(book: AsyncClient, mirror: Transcript, added: Addition, batch_id: str) -> bool:
    """Returns False if it left out some lines, because their subagent was erased."""
    own = added.own
    for child, entry in added.children:
        # Given the parent's id, the server refuses the child if the parent has gone since.
        named: o.NewSession = {**child, "labels": None, "parent_id": mirror.session_id}
        try:
            await book.append((await book.create_session(**named)).id, entry)
        except errors.SessionErased:
            own = [*without_bytes_of([entry], own)]
    if own:
        checked: o.Checked = {"expected_version": mirror.version, "idempotency_key": batch_id}
        mirror.version = await sessions.append(book, mirror.session_id, own, **checked)
    return own is added.own


def _spool_name(key: SessionKey) -> str:
    return json.dumps([key["project_key"], key["session_id"], key.get("subpath")])


def _batches(key: SessionKey, records: list[Json]) -> Iterator[str]:
    """Splits records into batches that fit one commit. Each has its own idempotency key."""
    start = size = 0
    for index, record in enumerate(records, start=1):
        if not isinstance(record, dict):
            raise errors.InvalidArgument(f"Entry {index - 1} is not a JSON object.")
        limits.LINE_BYTES.check(length := len(line_of(record)))
        size += length
        if index == len(records) or index - start == _BATCH_LINES or size >= _BATCH_BYTES:
            batch = {"id": secrets.token_hex(16), "key": key, "records": records[start:index]}
            yield json.dumps(batch)
            start, size = index, 0


def _mtime(row: SessionRow) -> int:
    return to_micros(row.updated_at) // 1000
