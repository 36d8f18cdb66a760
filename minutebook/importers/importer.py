"""Imports transcript files into their sessions, adding only what is new."""

import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Literal

from minutebook.api.sessions import SourceFile
from minutebook.client.blocking import Client
from minutebook.domain import errors, limits
from minutebook.domain.entries import Source, SourceMark
from minutebook.domain.failures import as_coded_error
from minutebook.domain.messages import Original
from minutebook.domain.values import well_formed
from minutebook.formats.base import Transcript
from minutebook.formats.file_reader import Problem, Reading
from minutebook.importers.batches import Batches
from minutebook.importers.files import Found, open_transcript, source_name
from minutebook.importers.format_detection import NotATranscript, recognise

Status = Literal["imported", "updated", "rewritten", "unchanged", "skipped", "failed"]

_ATTEMPTS = 20
_OPEN_READINGS = 16
_REPORTED_PROBLEMS = 1000
_NO_TAIL = hashlib.sha256().hexdigest()
# These fail only one file. Any other error is about the store, and ends the import.
_FILE_ERRORS = (
    errors.InvalidArgument,
    errors.LimitExceeded,
    errors.SourceConflict,
    errors.SessionNotFound,
)


@dataclass
class Report:
    """The outcome for one file. `problems` stops at a thousand, but `damaged_lines` does not."""

    path: Path
    status: Status
    reason: str = ""
    code: str = ""
    format: str = ""
    session_id: str = ""
    session_key: str = ""
    records: int = 0
    damaged_lines: int = 0
    torn_line: int | None = None
    problems: list[Problem] = field(default_factory=list)


class Importer:
    def __init__(self, book: Client, *, following: bool = True) -> None:
        """With `following`, parser state is cached for importing files again as they grow."""
        self._open_readings = _OPEN_READINGS if following else 0
        self._book = book
        self._on_progress: Callable[[int], object]
        self._readings: OrderedDict[Path, Reading] = OrderedDict()
        self._sessions: dict[str, str] = {}

    def run(
        self, found: Found, on_progress: Callable[[int], object] = lambda _: None
    ) -> Iterator[Report]:
        """Imports a file and its side files, and yields a report for each.

        `on_progress` is called with the size in bytes of each batch, once it is stored.
        """
        self._on_progress = on_progress
        report = Report(found.path, "skipped", found.skipped)
        sources: list[SourceFile] = []
        if found.failed:
            _fail(report, errors.InvalidArgument(found.failed))
        elif not found.skipped:
            try:
                sources = self._transcript(recognise(found.path), report)
            except errors.SessionErased:
                report.status, report.reason = "skipped", "its session was erased"
            except NotATranscript as why:
                report.reason = str(why)
                if found.named and not why.yet:
                    _fail(report, errors.InvalidArgument(str(why)))
            except (OSError, *_FILE_ERRORS) as error:
                _fail(report, error)
        yield report
        stored = {source.name: source for source in sources if source.side_file}
        for path in found.side_files:
            side = Report(path, "skipped", "its transcript was not imported")
            if report.status not in ("skipped", "failed"):
                side = Report(path, "unchanged", format="side file", session_id=report.session_id)
                name = source_name(found.path).parent / path.relative_to(found.path.parent)
                try:
                    self._side_file(name, stored.get(well_formed(str(name))), side)
                except (OSError, *_FILE_ERRORS) as error:
                    _fail(side, error)
            yield side

    def remember(self, report: Report) -> None:
        """Note which session a file went into, even if another importer put it there."""
        if report.session_key:
            self._sessions[report.session_key] = report.session_id

    def _transcript(self, transcript: Transcript, report: Report) -> list[SourceFile]:
        report.format, report.status = transcript.format.harness, "unchanged"
        # A session that is deleted while its file is being followed stays deleted.
        key = transcript.session["key"] or ""
        known = self._sessions.get(key)
        session = (
            self._book.get_session(known)
            if known
            else self._book.create_session(**transcript.session)
        )
        if session.erased:
            raise errors.SessionErased
        report.session_id, report.session_key = session.id, key
        self.remember(report)
        for _ in range(_ATTEMPTS):
            sources = self._book.sources(session.id) if session.version > 1 else []
            # A conflict means that another import of this file got further: go on from there.
            with suppress(errors.SourceConflict):
                self._bring_up_to_date(transcript, sources, report)
                return sources
            session = self._book.get_session(session.id)
        raise errors.SourceConflict("The file kept changing, or another import kept writing it.")

    def _bring_up_to_date(
        self, transcript: Transcript, sources: list[SourceFile], report: Report
    ) -> None:
        stored = _stored_as(transcript, sources)
        if stored:
            with open_transcript(transcript.path) as file:
                if _sha256(file, stored.size) == stored.sha256:
                    alone = _is_alone(stored, sources)
                    return self._continue(transcript, stored, file, report, alone=alone)
        if stored and stored.path != well_formed(str(transcript.path)):
            if self._is_older_copy(transcript, stored, report):
                report.reason = "a longer copy of it is already stored"
                return None
            # Store a diverged copy as a separate file. Otherwise each import of one copy would
            # replace the other.
            stored = None if os.path.exists(stored.path) else stored
        name = stored.name if stored else _unused_name(transcript, sources)
        generation = stored.generation + 1 if stored else 1
        reading = Reading(transcript, name, generation, alone=_is_alone(stored, sources))
        with open_transcript(transcript.path) as file:
            self._send(reading, file, report)
        report.status = "rewritten" if stored else "imported"
        report.reason = "what it said before stays in the record" if stored else ""
        return None

    def _continue(
        self,
        transcript: Transcript,
        stored: SourceFile,
        file: BinaryIO,
        report: Report,
        *,
        alone: bool,
    ) -> None:
        """Imports the rest of a file. `file` must be positioned at the end of the stored bytes."""
        if stored.tail_sha256 == _NO_TAIL and not file.peek(1):  # type: ignore[attr-defined]
            return
        reading = self._readings.pop(transcript.path, None)
        place = (stored.generation, stored.sha256)
        if reading is None or (reading.generation, reading.reached.sha256) != place:
            reading = Reading(transcript, stored.name, stored.generation, alone=alone)
            with open_transcript(transcript.path) as again:
                reading.replay(again, stored.size)
            if reading.reached.sha256 != stored.sha256:
                raise errors.SourceConflict("It changed while it was being read.")
        if self._send(reading, file, report, stored.tail_sha256):
            report.status = "updated"

    def _send(
        self, reading: Reading, file: BinaryIO, report: Report, stored_tail: str = ""
    ) -> bool:
        def on_stored(lines: int, size: int) -> None:
            report.records += lines
            self._on_progress(size)

        batches = Batches(self._book, report.session_id, reading, on_stored)
        for read in reading.read(file):
            batches.add(read)
            report.damaged_lines += any(problem.damaged for problem in read.problems)
            report.problems += read.problems[: _REPORTED_PROBLEMS - len(report.problems)]
        changed = batches.finish(stored_tail)
        report.torn_line = reading.lines.torn_line
        # Keep the parser's state, so that a growing file is not parsed from its start each time.
        self._readings[report.path] = reading
        if len(self._readings) > self._open_readings:
            self._readings.popitem(last=False)
        return changed

    def _is_older_copy(self, transcript: Transcript, stored: SourceFile, report: Report) -> bool:
        with open_transcript(transcript.path) as file:
            for chunk in self._book.read_source(report.session_id, stored):
                if (ours := file.read(len(chunk))) != chunk:
                    return chunk.startswith(ours)
        return False

    def _side_file(self, name: PurePosixPath, stored: SourceFile | None, report: Report) -> None:
        limits.BLOB_BYTES.check(report.path.stat().st_size)
        data = report.path.read_bytes()
        sha256 = hashlib.sha256(data).hexdigest()
        if stored is None or stored.sha256 != sha256:
            generation = stored.generation + 1 if stored else 1
            mark = SourceMark(
                source=Source(name=str(name), generation=generation, end=len(data)),
                sha256=sha256,
                path=str(report.path),
                side_file=True,
                original=Original(data=data),
            )
            self._book.append(report.session_id, mark)
            report.status = "rewritten" if stored else "imported"


def _stored_as(transcript: Transcript, sources: list[SourceFile]) -> SourceFile | None:
    """The stored source that matches by path, name or first record. None for a new file."""
    newest_first = [source for source in reversed(sources) if not source.side_file]
    path, name = well_formed(str(transcript.path)), well_formed(source_name(transcript.path).name)
    by_path = (source for source in newest_first if source.path == path)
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


def _fail(report: Report, error: Exception) -> None:
    if isinstance(error, OSError):
        error = errors.InvalidArgument(error.strerror or "It cannot be read.")
    report.status, report.reason, report.code = "failed", str(error), as_coded_error(error).code
