"""Writes a selected matter, a session at a time and a page of messages at a time."""

import secrets
import shutil
from asyncio import to_thread
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from datetime import tzinfo
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from minutebook.api import matter_files as files
from minutebook.api.audit import BegunBundle
from minutebook.api.matter_files import Criteria, Manifest, Totals
from minutebook.api.matters import Matter, MatterSession
from minutebook.api.paging import every_page
from minutebook.api.sessions import Message
from minutebook.client.matters import side_files
from minutebook.client.matters.folder import created
from minutebook.client.matters.pages import Pages
from minutebook.client.matters.records import SessionRecord, Shown, Withheld
from minutebook.client.matters.replaced_messages import ReplacedMessages
from minutebook.client.signing_wait import once_signed
from minutebook.domain import errors, limits
from minutebook.domain.privacy.matters import Period
from minutebook.domain.values import headline

if TYPE_CHECKING:
    from minutebook.client.asynchronous import AsyncClient

_PAGES = "sessions"


class MatterExport:
    def __init__(self, book: "AsyncClient", folder: Path, criteria: Criteria, zone: tzinfo) -> None:
        self._book = book
        self._folder = folder
        self._criteria = criteria
        self._period = Period(criteria.since, criteria.until)
        self._pages = Pages(criteria, zone)
        self._begun: dict[str, BegunBundle] = {}
        self._unanchored_bundles = 0

    async def write(self, matter: Matter, progress: Callable[[int, int], object]) -> Manifest:
        for name in (_PAGES, files.BUNDLES, side_files.FOLDER):
            (self._folder / name).mkdir(mode=0o700)
        await self._begin_bundles(matter)
        records = []
        with ExitStack() as exits:
            self._messages = exits.enter_context(created(self._folder / "messages.jsonl"))
            self._withheld = exits.enter_context(created(self._folder / "withheld.jsonl"))
            for done, selected in enumerate(matter.sessions, start=1):
                if record := await self._session(selected):
                    records.append(record)
                progress(done, len(matter.sessions))
        destroyed = sum(it.status == "destroyed" for it in records)
        totals = Totals(
            sessions=len(records) - destroyed,
            messages=sum(it.messages for it in records),
            withheld_messages=sum(it.withheld_messages for it in records),
            destroyed_sessions=destroyed,
            unanchored_bundles=self._unanchored_bundles,
        )
        me = (await self._book.identity()).principal
        with created(self._folder / "sessions.jsonl") as file:
            file.writelines(map(_line, records))
        with created(self._folder / "index.html") as file:
            file.writelines(self._pages.index(records, totals, me.name, matter.position))
        manifest = Manifest(
            exported_by=me.id,
            exported_by_name=me.name,
            position=matter.position,
            criteria=self._criteria,
            totals=totals,
            nonce=secrets.token_hex(16),
            files=await to_thread(self._hashes),
        )
        await self._sign(manifest)
        return manifest

    async def _begin_bundles(self, matter: Matter) -> None:
        """Has every statement recorded first, so that one checkpoint can cover them all."""
        since, until = self._period
        for it in (it for it in matter.sessions if it.readable):
            with suppress(errors.SessionNotFound):  # It was deleted after it was selected.
                self._begun[it.id] = await self._book.begin_bundle(
                    it.id, at_version=it.version, since=since, until=until, subagents=False
                )

    def _hashes(self) -> dict[str, str]:
        return {
            it: files.sha256_of(self._folder / it) for it in sorted(files.files_in(self._folder))
        }

    async def _sign(self, manifest: Manifest) -> None:
        data = manifest.model_dump_json(indent=2).encode() + b"\n"
        signature = await once_signed(partial(self._book.sign_matter, sha256(data).hexdigest()))
        with created(self._folder / files.MANIFEST) as file:
            file.write(data)
        with created(self._folder / files.SIGNATURE) as file:
            file.write(signature.model_dump_json(exclude_none=True).encode() + b"\n")

    async def _session(self, selected: MatterSession) -> SessionRecord | None:
        """Writes one session. Returns None if it turns out to have no message between the dates."""
        blank = partial(
            SessionRecord, selected.id, **selected.model_dump(exclude={"id", "readable"})
        )
        page = self._folder / _PAGES / f"{selected.id}.html"
        bundle = self._folder / files.BUNDLES / f"{selected.id}.bundle"
        ends = [(file, file.tell()) for file in (self._messages, self._withheld)]
        is_gone = not selected.readable
        if selected.readable:
            try:
                await self._read_into(record := blank(), page, bundle)
                if record.first_message_at or not self._period.is_bounded:
                    return record
            except errors.SessionNotFound:  # It was deleted after it was selected.
                is_gone = True
        page.unlink(missing_ok=True)
        bundle.unlink(missing_ok=True)
        if (copied := self._folder / side_files.FOLDER / selected.id).exists():
            shutil.rmtree(copied)
        for file, end in ends:
            file.seek(end)
            file.truncate()
        if not is_gone:
            return None
        self._withheld.write(_line({"session_id": selected.id, "withheld": "deleted"}))
        return blank()

    async def _read_into(self, record: SessionRecord, page: Path, bundle: Path) -> None:
        id_, version, (since, until) = record.session_id, record.version, self._period
        proven = await self._book.export_bundle(
            id_,
            bundle,
            at_version=version,
            since=since,
            until=until,
            subagents=False,  # A subagent that meets the criteria has a bundle of its own.
            begun=self._begun.pop(id_, None),
        )
        self._unanchored_bundles += bool(proven.missing_anchors)
        row = await self._book.get_session(id_, at_version=version)
        record.status = "erased" if row.erased else "hidden" if row.deleted else "present"
        record.labels, record.project, record.harness = row.labels, row.project, row.harness
        # A title that nobody typed repeats or sums up a message, which may be outside the dates.
        has_gaps = bool(self._period.is_bounded and proven.withheld)
        if row.title_source == "user" or not has_gaps:
            record.title = row.title
        purged = set(proven.purged)
        stored = side_files.SideFiles(self._book, self._folder, record, purged)
        with created(page) as file:
            async for message, is_replaced in self._between_the_dates(record, bundle):
                if not record.first_message_at:
                    record.title = record.title or _title_from(message)
                    file.write(self._pages.session_head(record))
                withheld = _why_withheld(message, proven.erased_streams, purged)
                shown = Shown(message, withheld, await stored.copy_those_of(message), is_replaced)
                record.count(shown)
                file.write(self._pages.message(record, shown))
                self._write_lines(record, shown)
                has_gaps |= message.erased
            if not record.first_message_at:
                file.write(self._pages.session_head(record))
            if has_gaps:  # Any other file may belong to a message that is not shown.
                record.files_left_out = len(await stored.others())
            others = [] if has_gaps else await stored.copy_others()
            file.write(self._pages.session_foot(record, others))

    async def _between_the_dates(
        self, record: SessionRecord, bundle: Path
    ) -> AsyncIterator[tuple[Message, bool]]:
        """Yields each message, and whether it is a replaced one. Those come last.

        Blobs are fetched one message at a time, to save memory.
        """
        id_, replaced = record.session_id, ReplacedMessages()
        ask = partial(
            self._book.transcript_page,
            id_,
            at_version=record.version,
            blobs=False,
            export=True,
            page_size=limits.PAGE_MESSAGES.value,
        )
        async for page in every_page(lambda token: ask(page_token=token)):
            for message in page.messages:
                replaced.note(message)
                if self._period.includes(message.occurred_at):
                    yield (await self._book.whole_messages(id_, [message]))[0], False
                else:
                    record.messages_outside_dates += 1
        for message in replaced.of(bundle):
            if self._period.includes(message.occurred_at):
                yield (await self._book.whole_messages(id_, [message]))[0], True

    def _write_lines(self, of: SessionRecord, shown: Shown) -> None:
        place = {"session_id": of.session_id, "stored_in": shown.message.session_id}
        about = {"owner": of.owner, "owner_name": of.owner_name, "withheld": shown.withheld}
        fields = shown.message.model_dump(mode="json", exclude={"session_id", "original"})
        more = {"replaced": shown.replaced, "files": [it.path for it in shown.files if it.path]}
        self._messages.write(_line(place | about | fields | more))
        if shown.withheld:
            listed = {name: fields[name] for name in ("version", "role", "occurred_at")}
            self._withheld.write(_line(place | about | listed))


def _why_withheld(message: Message, erased_streams: list[str], purged: set[str]) -> Withheld | None:
    if not message.erased:
        return "purged" if f"{message.session_id}@{message.version}" in purged else None
    return "erased" if message.session_id in erased_streams else "redacted"


def _title_from(first: Message) -> str:
    return headline(first.text, limits.DERIVED_TITLE_CHARS.value)


def _line(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)
