"""Imports files that are read whole: JSON documents, and the conversations in databases."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain, count
from pathlib import Path

from minutebook.api.options import NewSession
from minutebook.api.sources import SourceFile
from minutebook.client.blocking import Client
from minutebook.client.repositories import in_repository
from minutebook.domain import errors, limits
from minutebook.domain.entries import Entry, EntryWithParts
from minutebook.domain.large_bodies import body_of
from minutebook.domain.session import pieces
from minutebook.domain.session.inline_subagents import without_bytes_of
from minutebook.domain.values import well_formed
from minutebook.formats.base import placed
from minutebook.formats.document_reader import DocumentReading, Extract
from minutebook.formats.documents import Document
from minutebook.formats.lines import NotATranscript
from minutebook.importers.batches import BATCH_BYTES, BATCH_ENTRIES
from minutebook.importers.document_sessions import exported_session, set_apart_if_another
from minutebook.importers.document_sources import Stamps, read_documents, working_folder
from minutebook.importers.expired_sessions import create_session
from minutebook.importers.files import Found
from minutebook.importers.reports import FILE_ERRORS, Report
from minutebook.importers.session_options import SessionOptions

_ATTEMPTS = 20
_OPEN_SESSIONS = 64


class DocumentFiles:
    """Imports one file at a time, into as many sessions as it holds."""

    def __init__(self, book: Client, *, following: bool, options: SessionOptions) -> None:
        self._book = book
        self._options = options
        self._most_open = _OPEN_SESSIONS if following else 0
        self._sent: OrderedDict[str, set[str]] = OrderedDict()
        """For the latest sessions, the record ids that they have and need not be sent again."""
        self._stamps: dict[Path, Stamps] = {}

    def run(self, found: Found, document: Document, sessions: dict[str, str]) -> Iterator[Report]:
        """Yields a report for each session. `sessions` maps the keys seen so far to their ids."""
        failure = Report(found.path, "failed", format=document.format.harness)
        # The stamps are not put back if the server fails, so that nothing is skipped afterwards.
        stamps, statuses = self._stamps.pop(found.path, {}), set()
        try:
            for extract in read_documents(found, document, stamps):
                if isinstance(extract, Extract):
                    report = self._import(document, extract, sessions)
                else:
                    (report := replace(failure)).fail(extract)
                statuses.add(report.status)
                yield report
            if self._most_open and stamps:
                self._stamps[found.path] = stamps
            if not statuses:
                yield replace(failure, status="unchanged")
            return
        except NotATranscript as why:
            failure.refuse(why, named=True)
        except FILE_ERRORS as error:
            failure.fail(error)
        yield failure

    def close_all(self) -> None:
        self._sent.clear()

    def _import(self, document: Document, extract: Extract, sessions: dict[str, str]) -> Report:
        report = Report(document.path, "unchanged", format=document.format.harness)
        try:
            reading = DocumentReading(document.format, document.path, extract)
            if here := exported_session(self._book, document, reading):
                if here.erased:
                    raise errors.SessionErased
                report.session_id, report.reason = here.id, "it was exported from this session"
                return report
            set_apart_if_another(self._book, document, reading)
            report.session_id = self._session_for(document, extract, reading.session, sessions)
            report.session_key = reading.session.get("key") or ""
            for _ in range(_ATTEMPTS):
                # A conflict means that another import has stored a version of this file since.
                with suppress(errors.SourceConflict):
                    self._bring_up_to_date(reading, extract.name, report)
                    return report
            raise errors.SourceConflict("Another import kept writing the file's session.")
        except errors.SessionErased as refusal:
            report.skip_as_removed(refusal)
        except errors.PermissionDenied as refusal:
            report.skip_if_collected(refusal)
        except NotATranscript as why:
            report.refuse(why, named=True)
        except FILE_ERRORS as error:
            report.fail(error)
        return report

    def _session_for(
        self, document: Document, extract: Extract, new: NewSession, sessions: dict[str, str]
    ) -> str:
        def entries() -> Iterator[Entry]:
            reading = DocumentReading(document.format, document.path, extract)
            return (entry for child, entry in reading.entries(extract.name) if not child)

        # A session that is deleted while its file is being followed is not created again.
        if known_id := sessions.get(new.get("key") or ""):
            session = self._book.get_session(known_id)
        else:
            modified = datetime.fromtimestamp(document.path.stat().st_mtime, UTC)
            dated: NewSession = {**new, "occurred_at": new.get("occurred_at") or modified}
            if not dated.get("project") and (folder := working_folder(document)):
                dated |= placed(folder)
            described = self._options.applied(in_repository(dated))
            session = create_session(self._book, described, document.path, entries)
        if session.erased:
            raise errors.SessionErased
        return session.id

    def _bring_up_to_date(self, reading: DocumentReading, name: str, report: Report) -> None:
        session_id = report.session_id
        sources = self._book.sources(session_id)
        stored = _stored_as(report.path, name, sources)
        if any(it.sha256 == reading.sha256 for it in ([stored] if stored else sources)):
            return
        name = stored.name if stored else _unused_name(name, sources)
        sent = self._sent.pop(session_id, set())
        own: list[Entry] = []
        children: dict[str | None, tuple[NewSession, list[Entry]]] = {}
        for child, entry in reading.entries(name, sent):
            (children.setdefault(child["key"], (child, []))[1] if child else own).append(entry)
        erased: list[Entry] = []
        for child, entries in children.values():
            named: NewSession = {
                **reading.session,
                "harness_session_id": None,
                **child,
                "parent_id": session_id,
            }
            try:
                child_id = self._book.create_session(
                    **self._options.applied(in_repository(named))
                ).id
                self._send(child_id, entries)
            except errors.SessionErased:
                erased += entries
        # An older copy at another path must not take the session back to its own last message.
        sets_tip = not sources or (stored and not (reading.is_provisional and sources[1:]))
        rewind = reading.rewind(name)
        closing = [rewind] if sets_tip else []
        mark = reading.mark(name, stored.generation + 1 if stored else 1, report.path)
        # An undated piece would count as activity, and so put off the session's retention.
        dated = (
            it.changed({"occurred_at": rewind.occurred_at}) for it in reading.pieces(name, sent)
        )
        kept = without_bytes_of(erased, dated)
        self._send(session_id, chain(own, kept, closing, [mark]))
        self._sent[session_id] = reading.record_ids
        if len(self._sent) > self._most_open:
            self._sent.popitem(last=False)
        report.status = "updated" if stored else "imported"
        report.records, report.torn_line = len(reading.parsed.documents), reading.parsed.torn_line
        for problem in reading.problems:
            report.note([problem])

    def _send(self, session_id: str, entries: Iterable[Entry]) -> None:
        batch: list[Entry] = []
        size = 0
        for entry in entries:
            if len(batch) >= BATCH_ENTRIES or size >= BATCH_BYTES:
                self._book.append(session_id, batch)
                batch, size = [], 0
            batch.append(entry)
            size += min(_size(entry), limits.INLINE_BYTES.value)
        self._book.append(session_id, batch)


def _size(entry: Entry) -> int:
    if isinstance(entry, EntryWithParts):
        return sum(len(body_of(part)) for part in entry.parts)
    if entry.type == "plan":
        return sum(len(step.text) for step in entry.steps)
    return len(entry.original.data) if entry.original else 0


def _stored_as(path: Path, name: str, sources: list[SourceFile]) -> SourceFile | None:
    """The stored source of this file: the one with its path, or else one that was moved here."""
    documents = [source for source in reversed(sources) if source.head == pieces.HEAD]
    by_path = (source for source in documents if source.was_read_at(well_formed(str(path))))
    moved = (it for it in documents if it.name == name and not Path(it.path).exists())
    return next(chain(by_path, moved), None)


def _unused_name(name: str, sources: list[SourceFile]) -> str:
    taken = {source.name for source in sources}
    names = chain([name], (f"copy-{number}/{name}" for number in count(2)))
    return next(name for name in names if name not in taken)
