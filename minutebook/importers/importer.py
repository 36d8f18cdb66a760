"""Imports transcript files into their sessions, adding only what is new."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from minutebook.api.sources import SessionSources
from minutebook.client.blocking import Client
from minutebook.domain import errors, limits
from minutebook.domain.values import well_formed
from minutebook.formats.base import Transcript
from minutebook.formats.documents import Document
from minutebook.formats.lines import NotATranscript
from minutebook.importers.codex_names import ThreadNames, is_index
from minutebook.importers.document_files import DocumentFiles
from minutebook.importers.files import Found
from minutebook.importers.pi_subagents import LateSubagents
from minutebook.importers.reports import FILE_ERRORS, Report
from minutebook.importers.session_options import NO_OPTIONS, SessionOptions
from minutebook.importers.single_file import SingleFiles
from minutebook.importers.small_files import SmallFile, read_small_file

OnProgress = Callable[[int], object]

_LOOKUP_BYTES = 4 * limits.MIB
"""The server is asked what it has stored for only this many bytes of files at a time.

That keeps its answer fresh until it is used.
"""
_COMMIT_BYTES = limits.MIB


class _Waiting(NamedTuple):
    found: Found
    transcript: Transcript
    file: SmallFile


class Importer:
    """Imports files in the order given. Consecutive small, new files share a commit."""

    def __init__(
        self,
        book: Client,
        *,
        following: bool = True,
        options: SessionOptions = NO_OPTIONS,
        as_collector: bool = False,
    ) -> None:
        """With `following`, parser state is cached for importing files again as they grow.

        A file whose session is deleted meanwhile fails, so that the session does not come back.
        With `as_collector`, the server decides that instead.
        """
        self._book = book
        self._following = following
        self._as_collector = as_collector
        self._options = options
        self._single_files = SingleFiles(book, following=following)
        self._documents = DocumentFiles(book, following=following, options=options)
        self._thread_names = ThreadNames(book, following=following)
        self._late_subagents = LateSubagents(book)
        self._sessions: dict[str, str] = {}

    def run(self, found: Found, on_progress: OnProgress = lambda _: None) -> Iterator[Report]:
        return self.run_all([found], on_progress)

    def run_all(
        self, files: Iterable[Found], on_progress: OnProgress = lambda _: None
    ) -> Iterator[Report]:
        """Imports the files and their side files, and yields a report for each once it is durable.

        `on_progress` is called with a number of bytes whenever that many more have been dealt with.
        """
        for some in in_groups(([found] for found in files), _LOOKUP_BYTES):
            indexes = [it for it in some if is_index(it.path) and not (it.failed or it.skipped)]
            reports = []
            for report in self._run_some([it for it in some if it not in indexes], on_progress):
                self.remember(report)
                reports.append(report)
                yield report
            for index in indexes:
                yield self._thread_names.import_index(index.path)
                on_progress(index.size)
            yield from self._thread_names.name(reports)
            self._late_subagents.correct_parents(reports)

    def remember(self, report: Report) -> None:
        """Notes which session a file went into, even if another importer put it there.

        If an earlier import created that session, this also gives it the labels that it lacks.
        """
        is_first = report.session_key and report.session_key not in self._sessions
        was_stored = report.status in ("unchanged", "updated", "rewritten")
        if self._options and is_first and was_stored and not self._options.only_new:
            self._options.complete(self._book, report)
        if report.session_key and not self._as_collector:
            self._sessions[report.session_key] = report.session_id

    def close_files(self) -> None:
        """Drops what is cached about open files. Each is compared whole when it next changes."""
        self._single_files.close_all()
        self._documents.close_all()

    def _run_some(self, files: list[Found], on_progress: OnProgress) -> Iterator[Report]:
        recognised = [self._recognise(found) for found in files]
        stored = self._look_up([it for it in recognised if isinstance(it, Transcript)])
        waiting: list[_Waiting] = []
        entries = size = 0
        for found, transcript in zip(files, recognised, strict=True):
            # Use each lookup result only once, because importing a file changes its session.
            known = stored.pop(transcript.key, None) if isinstance(transcript, Transcript) else None
            small = None
            if isinstance(transcript, Transcript) and known and not known.session_id:
                is_resumed = "resumed_from" in transcript.session
                small = None if is_resumed else read_small_file(found, transcript)
            if (
                small is None
                or entries + small.imported.entry_count > limits.BATCH_ENTRIES.value
                or size + small.size > _COMMIT_BYTES
            ):
                yield from self._commit(waiting, on_progress)
                waiting, entries, size = [], 0, 0
            if isinstance(transcript, Report):
                yield from _with_side_files_skipped(transcript, found)
            elif isinstance(transcript, Document):
                yield from self._documents.run(found, transcript, self._sessions)
                on_progress(found.size)
            elif small is None:
                yield from self._alone(found, transcript, known, on_progress)
            else:
                waiting.append(_Waiting(found, transcript, small))
                entries, size = entries + small.imported.entry_count, size + small.size
        yield from self._commit(waiting, on_progress)

    def _recognise(self, found: Found) -> Transcript | Document | Report:
        """Returns the file's report instead, if the file cannot be imported."""
        if not (found.failed or found.skipped):
            try:
                transcript = self._single_files.recognise(found)
                if isinstance(transcript, Transcript):
                    self._check_parent(transcript)
                    return transcript._replace(session=self._options.applied(transcript.session))
                return transcript
            except NotATranscript as why:
                (report := Report(found.path, "skipped")).refuse(why, named=found.named)
                return report
            except FILE_ERRORS as error:
                return _failed(found, error)
        if found.failed:
            return _failed(found, errors.InvalidArgument(found.failed))
        return Report(found.path, "skipped", found.skipped)

    def _check_parent(self, transcript: Transcript) -> None:
        """Refuses a new subagent's file if its parent was deleted while it was being followed."""
        parent_id = self._sessions.get(transcript.session.get("parent_key") or "")
        if self._following and parent_id and transcript.key not in self._sessions:
            self._book.get_session(parent_id)

    def _look_up(self, transcripts: list[Transcript]) -> dict[str, SessionSources]:
        """Asks the server what it has stored under each transcript's session key.

        A key that is missing from the result is looked up later, when its file is imported.
        """
        keys = list({it.key: None for it in transcripts if not self._single_files.is_open(it)})
        found: list[SessionSources] = []
        # A key that the server refuses must fail only its own file.
        with suppress(errors.InvalidArgument, errors.LimitExceeded):
            found = self._book.find_sources([*map(well_formed, keys)]) if keys else []
        return {
            key: stored
            for key, stored in zip(keys, found, strict=False)
            if self._sessions.get(key, stored.session_id) == stored.session_id
        }

    def _commit(self, waiting: list[_Waiting], on_progress: OnProgress) -> Iterator[Report]:
        if not waiting:
            return
        try:
            ids = self._book.import_sessions([it.file.imported for it in waiting])
        except (errors.InvalidArgument, errors.LimitExceeded):
            ids = [""] * len(waiting)  # Importing each alone shows which file was refused.
        on_progress(sum(it.found.size for it, id_ in zip(waiting, ids, strict=True) if id_))
        for (found, transcript, file), session_id in zip(waiting, ids, strict=True):
            if not session_id:
                yield from self._alone(found, transcript, None, on_progress)
                continue
            for report in file.reports:
                report.session_id = session_id
                yield report

    def _alone(
        self,
        found: Found,
        transcript: Transcript,
        stored: SessionSources | None,
        on_progress: OnProgress,
    ) -> Iterator[Report]:
        left = found.size

        def on_stored(size: int) -> None:
            nonlocal left
            on_progress(step := min(size, left))  # A compressed file is smaller than its lines.
            left -= step

        known_id = self._sessions.get(transcript.key)
        report, sides = self._single_files.run(found, transcript, stored, known_id, on_stored)
        on_progress(left)
        if report.status in ("skipped", "failed"):
            yield from _with_side_files_skipped(report, found)
        else:
            yield from (report, *sides)


def in_groups(families: Iterable[list[Found]], most_bytes: int) -> Iterator[list[Found]]:
    """Joins consecutive lists of files into groups, without splitting a list.

    A group ends once it has `most_bytes`, or as many files as one lookup accepts.
    """
    group: list[Found] = []
    size = 0
    for family in families:
        group += family
        size += sum(found.size for found in family)
        if size >= most_bytes or len(group) >= limits.SOURCE_KEYS.value:
            yield group
            group, size = [], 0
    if group:
        yield group


def _failed(found: Found, error: Exception) -> Report:
    report = Report(found.path, "failed")
    report.fail(error)
    return report


def _with_side_files_skipped(report: Report, found: Found) -> Iterator[Report]:
    yield report
    for path in found.side_files:
        yield Report(path, "skipped", "its transcript was not imported")
