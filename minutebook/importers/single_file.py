"""Imports one file by itself: compares it with what is stored, and appends the rest in batches."""

import hashlib
import io
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from minutebook.api.sources import SessionSources, SourceFile
from minutebook.client.blocking import Client
from minutebook.domain import errors, limits
from minutebook.domain.entries import Entry
from minutebook.domain.session.side_files import RESUMED_FOLDER
from minutebook.domain.values import well_formed
from minutebook.formats.base import Transcript, stem
from minutebook.formats.documents import Document
from minutebook.formats.file_reader import Reading
from minutebook.importers import side_files
from minutebook.importers.batches import Batches
from minutebook.importers.expired_sessions import create_session
from minutebook.importers.files import (
    Found,
    Stamp,
    is_compressed,
    open_transcript,
    source_name,
    stamp_of,
)
from minutebook.importers.format_detection import recognise
from minutebook.importers.reports import FILE_ERRORS, Report

_ATTEMPTS = 20
_OPEN_FILES = 64
_NO_TAIL = hashlib.sha256().hexdigest()
_ONLY_NEW_LINES = {
    "removed": "the history that it resumed has been removed, so only its new lines are stored",
    "not_owned": "the history that it resumed is someone else's, so only its new lines are stored",
}


@dataclass
class _OpenFile:
    """A file as it was when it was last imported, with the parser's state at its end."""

    reading: Reading
    key: str
    session_id: str
    without_history: bool
    stamp: Stamp | None = None
    side_stamps: dict[Path, Stamp | None] = field(default_factory=dict)


class SingleFiles:
    """Imports files one at a time.

    With `following`, it keeps the parser's state for the most recent files, which then count as
    open. When an open file grows, only its new bytes are parsed.
    """

    def __init__(self, book: Client, *, following: bool) -> None:
        self._book = book
        self._most_open = _OPEN_FILES if following else 0
        self._open: OrderedDict[Path, _OpenFile] = OrderedDict()
        self._on_progress: Callable[[int], object]
        self._without_history = False
        """Whether the file being imported was resumed from a history that must not be stored."""

    def is_open(self, transcript: Transcript) -> bool:
        return transcript.path in self._open

    def close_all(self) -> None:
        self._open.clear()

    def recognise(self, found: Found) -> Transcript | Document:
        """Detects a file's format and session, without reading all of an open file again."""
        if already_read := self._already_read(found):
            transcript = recognise(found.path, already_read)
            if isinstance(transcript, Transcript) and transcript.key == self._open[found.path].key:
                return transcript
        return recognise(found.path)

    def run(
        self,
        found: Found,
        transcript: Transcript,
        stored: SessionSources | None,
        known_id: str | None,
        on_progress: Callable[[int], object],
    ) -> tuple[Report, list[Report]]:
        """Returns the reports for the transcript and, if that was imported, for its side files.

        `stored` is what the server has for this file, if the caller has already looked that up.
        `known_id` is the session that the file's key had earlier in this run. `on_progress` is
        called with the size in bytes of each batch, once it is stored.
        """
        self._on_progress = on_progress
        report = Report(found.path, "unchanged", format=transcript.format.harness)
        try:
            sources = None
            if not self._add_growth(found, transcript, report):
                sources = self._compare(transcript, stored, known_id, report)
            if last := self._open.get(found.path):
                last.stamp = found.stamp
            return report, self._side_files(found, report.session_id, sources)
        except errors.SessionErased as refusal:
            report.skip_as_removed(refusal)
        except errors.PermissionDenied as refusal:
            report.skip_if_collected(refusal)
        except FILE_ERRORS as error:
            report.fail(error)
        self._open.pop(found.path, None)
        return report, []

    def _already_read(self, found: Found) -> int:
        """Returns how many of the file's bytes were imported earlier, if it has only grown since.

        Returns 0 if the file is not open or has changed in any other way.
        """
        last = self._open.get(found.path)
        before, now = last.stamp if last else None, found.stamp
        if not (last and before and now) or now.inode != before.inode or is_compressed(found.path):
            return 0
        if now != before and now.size <= before.size:
            return 0
        with open_transcript(found.path) as file:
            is_intact = last.reading.hash.spot_check(file, now.size - before.size)
        return last.reading.end if is_intact else 0

    def _add_growth(self, found: Found, transcript: Transcript, report: Report) -> bool:
        """Appends an open file's new lines. Returns False if the whole file must be compared."""
        last = self._open.get(found.path)
        if not (last and transcript.already_read):
            return False
        report.session_id, report.session_key = last.session_id, last.key
        self._without_history = last.without_history
        stored_tail = hashlib.sha256(last.reading.lines.rest).hexdigest()
        del self._open[found.path]
        # Since then, another import may have written this file, or the session been deleted.
        overtaken = suppress(errors.SourceConflict, errors.SessionNotFound)
        with overtaken, open_transcript(found.path) as file:
            file.seek(last.reading.end)
            if self._send(last.reading, file, report, stored_tail):
                report.status = "updated"
            self._open[found.path].side_stamps = last.side_stamps
            return True
        return False

    def _compare(
        self,
        transcript: Transcript,
        stored: SessionSources | None,
        known_id: str | None,
        report: Report,
    ) -> list[SourceFile]:
        """Stores whatever the file's session lacks. Returns the sources that it had before."""
        # Telemetry may have begun the session, which then still lacks the file's description.
        if not (stored and stored.session_id and stored.sources):
            stored = self._session_for(transcript, known_id)
        report.session_id, report.session_key = stored.session_id, transcript.key
        point = transcript.session.get("resumed_from")
        history = self._book.check_fork_point(**vars(point)) if point else "unknown"
        self._without_history = history != "unknown"
        for _ in range(_ATTEMPTS):
            # A conflict means that another import of this file got further, so continue from there.
            with suppress(errors.SourceConflict):
                self._bring_up_to_date(transcript, stored.sources, report)
                if report.status == "imported":
                    report.reason = _ONLY_NEW_LINES.get(history, report.reason)
                return stored.sources
            stored = self._session_for(transcript, stored.session_id)
        raise errors.SourceConflict("The file kept changing, or another import kept writing it.")

    def _session_for(self, transcript: Transcript, known_id: str | None) -> SessionSources:
        # A session that is deleted while its file is being followed is not created again.
        session = (
            self._book.get_session(known_id)
            if known_id
            else create_session(
                self._book, transcript.session, transcript.path, lambda: _entries(transcript)
            )
        )
        if session.erased:
            raise errors.SessionErased
        sources = self._book.sources(session.id) if session.version > 1 else []
        return SessionSources(session_id=session.id, sources=sources)

    def _bring_up_to_date(
        self, transcript: Transcript, sources: list[SourceFile], report: Report
    ) -> None:
        stored, last = _stored_as(transcript, sources), self._open.pop(transcript.path, None)
        if stored:
            with open_transcript(transcript.path) as file:
                if _sha256(file, stored.size) == stored.sha256:
                    alone = _is_alone(stored, sources)
                    return self._continue(transcript, stored, last, file, report, alone=alone)
        if stored and stored.sha256 and not stored.was_read_at(well_formed(str(transcript.path))):
            # A collector can read neither the other copy nor its path, so it assumes a divergence.
            if stored.path_sha256:
                stored = None
            elif self._is_older_copy(transcript, stored, report):
                report.reason = "a longer copy of this file is already stored"
                return None
            # Store a diverged copy as a separate file. Otherwise each import of one copy would
            # replace the other.
            elif os.path.exists(stored.path):
                stored = None
        name = stored.name if stored else _unused_name(transcript, sources)
        generation = stored.generation + 1 if stored else 1
        reading = self._reading(transcript, name, generation, alone=_is_alone(stored, sources))
        with open_transcript(transcript.path) as file:
            self._send(reading, file, report)
        report.status = "rewritten" if stored else "imported"
        report.reason = "its earlier messages stay in the session" if stored else ""
        return None

    def _continue(
        self,
        transcript: Transcript,
        stored: SourceFile,
        last: _OpenFile | None,
        file: BinaryIO,
        report: Report,
        *,
        alone: bool,
    ) -> None:
        """Imports the rest of a file. `file` must be positioned at the end of the stored bytes."""
        reading = last.reading if last and last.key == transcript.key else None
        place = (stored.generation, stored.sha256)
        if reading is None or (reading.generation, reading.reached.sha256) != place:
            if stored.tail_sha256 == _NO_TAIL and not file.peek(1):  # type: ignore[attr-defined]
                return
            reading = self._reading(transcript, stored.name, stored.generation, alone=alone)
            with open_transcript(transcript.path) as again:
                reading.replay(again, stored.size)
            if reading.reached.sha256 != stored.sha256:
                raise errors.SourceConflict("The file changed while it was being read.")
        if self._send(reading, file, report, stored.tail_sha256):
            report.status = "updated"

    def _reading(
        self, transcript: Transcript, name: str, generation: int, *, alone: bool
    ) -> Reading:
        return Reading(
            transcript, name, generation, alone=alone, without_history=self._without_history
        )

    def _send(
        self, reading: Reading, file: BinaryIO, report: Report, stored_tail: str = ""
    ) -> bool:
        def on_stored(lines: int, size: int) -> None:
            report.records += lines
            self._on_progress(size)

        batches = Batches(self._book, report.session_id, reading, on_stored)
        for read in reading.read(file):
            batches.add(read)
            report.note(read.problems)
        changed = batches.finish(stored_tail)
        report.torn_line = reading.lines.torn_line
        self._open[report.path] = _OpenFile(
            reading, report.session_key, report.session_id, self._without_history
        )
        if len(self._open) > self._most_open:
            self._open.popitem(last=False)
        return changed

    def _is_older_copy(self, transcript: Transcript, stored: SourceFile, report: Report) -> bool:
        with (
            _new_lines(transcript)
            if self._without_history
            else open_transcript(transcript.path) as file
        ):
            for chunk in self._book.read_source(report.session_id, stored):
                if (ours := file.read(len(chunk))) != chunk:
                    return chunk.startswith(ours)
        return False

    def _side_files(
        self, found: Found, session_id: str, sources: list[SourceFile] | None
    ) -> list[Report]:
        """Stores the side files. For an open file, it reads only those that have changed."""
        stamps = last.side_stamps if (last := self._open.get(found.path)) else {}
        reports, of_history = [], found.path.parent / stem(found.path) / RESUMED_FOLDER
        for path in found.side_files:
            if self._without_history and path.is_relative_to(of_history):
                continue
            report = Report(path, "unchanged", format=side_files.FORMAT, session_id=session_id)
            if not (stamp := stamp_of(path)) or stamp != stamps.get(path):
                sources = self._book.sources(session_id) if sources is None else sources
                report = side_files.store_side_file(self._book, session_id, found, path, sources)
                stamps[path] = None if report.status == "failed" else stamp
            reports.append(report)
        return reports


def _entries(transcript: Transcript, *, without_history: bool = False) -> Iterator[Entry]:
    reading = Reading(
        transcript, _unused_name(transcript, []), 1, alone=True, without_history=without_history
    )
    with open_transcript(transcript.path) as file:
        for read in reading.read(file):
            yield from read.own


def _new_lines(transcript: Transcript) -> BinaryIO:
    """A resumed file without its history, as the session stores it."""
    entries = _entries(transcript, without_history=True)
    return io.BytesIO(b"".join(it.original.data for it in entries if it.original))


def _stored_as(transcript: Transcript, sources: list[SourceFile]) -> SourceFile | None:
    """The stored source that matches by path, name or first record. None for a new file."""
    newest_first = [source for source in reversed(sources) if not source.side_file]
    path, name = well_formed(str(transcript.path)), well_formed(source_name(transcript.path).name)
    by_path = (source for source in newest_first if source.was_read_at(path))
    by_name = (source for source in newest_first if name in _names(source))
    by_head = (source for source in newest_first if source.head == transcript.head)
    return next(chain(by_path, by_name, by_head), None)


def _is_alone(stored: SourceFile | None, sources: list[SourceFile]) -> bool:
    return all(source.side_file or source is stored for source in sources)


def _unused_name(transcript: Transcript, sources: list[SourceFile]) -> str:
    name, taken = (
        well_formed(str(source_name(transcript.path))),
        {source.name for source in sources},
    )
    names = chain([name], (f"copy-{number}/{name}" for number in count(2)))
    return next(name for name in names if name not in taken)


def _names(source: SourceFile) -> tuple[str, str]:
    return PurePosixPath(source.name).name, source_name(Path(source.path)).name


def _sha256(file: BinaryIO, size: int) -> str:
    digest = hashlib.sha256()
    while size and (chunk := file.read(min(size, limits.MIB))):
        digest.update(chunk)
        size -= len(chunk)
    return digest.hexdigest()
