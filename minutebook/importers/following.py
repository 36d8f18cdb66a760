"""The loop of `import --follow` and `collect`, which keeps the server up to date with files.

The files themselves are the queue. While the server is away nothing is copied or buffered, and the
loop only remembers which files have changed.
"""

import gc
import logging
import time
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from minutebook.client.blocking import Client
from minutebook.domain import errors, limits
from minutebook.domain.failures import from_os_error
from minutebook.importers.file_watcher import Changes
from minutebook.importers.files import Found
from minutebook.importers.importer import Importer, OnProgress, in_groups
from minutebook.importers.reports import Report
from minutebook.importers.timers import Backoff, Timer
from minutebook.process_memory import return_freed_memory
from minutebook.wire.errors import may_retry

_SERVER_PAUSES_SECONDS = 1.0, 120.0
_FILE_PAUSES_SECONDS = 10.0, 1800.0
_CHANGED_FILE_PAUSE_SECONDS = 30.0
_HISTORY_SECONDS = 60.0
_IDLE_SECONDS = 600.0
_GROUP_BYTES = 16 * limits.MIB
_MANY_FILES = 64
_REST_PER_IMPORT = 10
_REST_PER_FRUITLESS_IMPORT = 100
_LONGEST_REST_SECONDS = 300.0
_ABOUT_THE_SERVER = (
    *(errors.Unauthenticated, errors.Misconfigured, errors.StorageFull, errors.StoreTooNew),
    *(errors.LogWentBack, errors.TokenExpired, errors.MasterKeyUnavailable),
)
_logger = logging.getLogger("minutebook")


class Failure(NamedTuple):
    found: Found
    report: Report
    """The report of the transcript, or of its side file that failed."""
    retry: Backoff


class FileFollower:
    """Imports files as they change. Call `round` again and again.

    A file counts as stored only once `CheckHistory` has been answered after its import. If a later
    answer says that the log has lost events, every file is compared with the server again.
    """

    def __init__(
        self,
        changes: Changes,
        on_report: Callable[[Report], object],
        new_importer: Callable[[Client], Importer] = Importer,
    ) -> None:
        self.waiting: dict[Path, Found] = {}
        self.failures: dict[Path, Failure] = {}
        self.stored: set[bytes] = set()
        """The fingerprints of the files that the log held in full at `history`."""
        self.history = ""
        self._changes = changes
        self._on_report = on_report
        self._new_importer = new_importer
        self._outage = Backoff(*_SERVER_PAUSES_SECONDS)
        self._trouble = ""
        self._history_check, self._idle = Timer(), Timer()
        self._stored_bytes: dict[int, int] = {}
        """Each file's size when it was stored, by the hash of its path to save memory."""
        self._resting: dict[Path, Timer] = {}
        self._holds_memory = False
        self._book: Client
        self.importer: Importer

    def use(self, book: Client) -> None:
        self._book, self.importer = book, self._new_importer(book)

    def start_over(self, history: str = "", stored: Iterable[bytes] = ()) -> None:
        """Queues every file, except those whose fingerprints are in `stored`."""
        self.history, self.stored = history, set(stored)
        self.waiting, self.failures, self._stored_bytes = {}, {}, {}
        self._history_check.set(0)
        self._changes.forget()
        self._queue(self._changes.scan())

    def round(self, work: Callable[[], object], ends_on: tuple[type[Exception], ...] = ()) -> None:
        """Runs `work` unless it failed lately, and then waits a moment if no file is ready.

        `work` must call `import_some`. Of the server's errors, only `ends_on` are raised.
        """
        if self._outage.is_due():
            try:
                work()
            except ends_on:
                raise
            except (errors.MinutebookError, OSError) as error:
                self.note_outage(from_os_error(error) if isinstance(error, OSError) else error)
            else:
                if self._trouble:
                    _logger.warning("The server is accepting files again.")
                self._trouble = ""
                self._outage.reset()
        if self._trouble or not self._next_group():
            self._release_memory()
            self._queue(self._changes.wait())

    def note_outage(self, error: errors.MinutebookError) -> None:
        if error.code != self._trouble:
            _logger.warning("%s: %s Trying again until it works.", error.code, error)
        self._trouble = error.code
        self._outage.fail()
        self._history_check.set(0)

    def import_some(self, on_progress: OnProgress = lambda _: None) -> None:
        """Imports the next group of files. If this raises, they all stay in the queue."""
        if self._history_check.is_due():
            self.check_history()
            self.stored.intersection_update(self._changes.fingerprints())
        for path, failure in list(self.failures.items()):
            if self._changes.fingerprint(path) is None:
                del self.failures[path]
            elif failure.retry.is_due():
                self.waiting.setdefault(path, failure.found)
        if not (group := self._next_group()):
            return
        # After catching up on old files, the parsers' state is of no use, so it is dropped at once.
        is_bulk = len(group) > _MANY_FILES or len(group) + len(self._resting) < len(self.waiting)
        if not (self._holds_memory and self._idle.is_due()):
            self._idle.set(0 if is_bulk else _IDLE_SECONDS)
        self._holds_memory, started = True, time.thread_time()
        try:
            reports = self._import([it for it in group if self._is_there(it)], on_progress)
            is_intact = self.check_history()
        except errors.MinutebookError:
            # The server may come back without what it has just acknowledged, so compare afresh.
            self.importer.close_files()
            raise
        if not is_intact:
            return
        for found in group:
            self._settle(found, reports)
        if not is_bulk:
            self._rest(group, reports, time.thread_time() - started)

    def check_history(self) -> bool:
        """Returns False, and queues every file again, if the log may have lost events."""
        answer = self._book.check_history(since=self.history)
        if answer.lost:
            _logger.warning("The server's log was restored, so every file is compared with it.")
            self.use(self._book)
            self.start_over()
        self.history = answer.token
        self._history_check.set(_HISTORY_SECONDS)
        return not answer.lost

    def backlog_bytes(self) -> int:
        """The bytes left to send. A file that is not known to have grown counts in full."""
        grown = (
            (it.size, self._stored_bytes.get(hash(it.path), 0)) for it in self.waiting.values()
        )
        return sum(size - stored if size >= stored else size for size, stored in grown)

    def _queue(self, changed: Iterable[Found]) -> None:
        for found in changed:
            if self._changes.fingerprint(found.path) in self.stored:
                self._stored_bytes[hash(found.path)] = found.size
                self.waiting.pop(found.path, None)
                self.failures.pop(found.path, None)
            elif (failure := self.failures.get(found.path)) and found.path not in self.waiting:
                # The change may have mended it. But a large file that fails may also keep growing.
                self.failures[found.path] = failure._replace(found=found)
                failure.retry.shorten_to(_CHANGED_FILE_PAUSE_SECONDS)
            else:
                self.waiting[found.path] = found

    def _next_group(self) -> list[Found]:
        self._resting = {path: rest for path, rest in self._resting.items() if not rest.is_due()}
        ready = ([found] for path, found in self.waiting.items() if path not in self._resting)
        return next(in_groups(ready, _GROUP_BYTES), [])

    def _is_there(self, found: Found) -> bool:
        return self._changes.fingerprint(found.path) is not None

    def _import(self, files: list[Found], on_progress: OnProgress) -> dict[Path, Report]:
        """Returns a report for each path. Of several, it keeps a failure, or else a change."""
        reports: dict[Path, Report] = {}
        try:
            for report in self.importer.run_all(files, on_progress):
                kept = reports.get(report.path)
                if not kept or kept.status in ("unchanged", "skipped") or report.status == "failed":
                    reports[report.path] = report
                if report.status != "failed":
                    self._on_report(report)
        except Exception as error:
            if _is_outage(error) or isinstance(error, BrokenPipeError):
                raise
            # One file must not hold up the others, whatever it does to a parser or the server.
            self._book.check_history()  # This raises if the server now refuses every call.
            self.importer.close_files()
            if len(files) == 1:
                return {files[0].path: _crash_report(files[0], error)}
            for found in files:
                reports |= self._import([found], on_progress)
        return reports

    def _settle(self, found: Found, reports: dict[Path, Report]) -> None:
        del self.waiting[found.path]
        before = self.failures.pop(found.path, None)
        own = [reports[it] for it in chain([found.path], found.side_files) if it in reports]
        if failed := next((it for it in own if it.status == "failed"), None):
            if not (before and before.report.reason == failed.reason):
                self._on_report(failed)
            retry = before.retry if before else Backoff(*_FILE_PAUSES_SECONDS)
            retry.fail()
            self.failures[found.path] = Failure(found, failed, retry)
        elif own and own[0].is_settled:
            self.stored.add(self._changes.fingerprint(found.path) or b"")
            self._stored_bytes[hash(found.path)] = found.size

    def _rest(self, group: list[Found], reports: dict[Path, Report], cost_seconds: float) -> None:
        """Puts off the next import of documents and databases, which are read whole each time.

        An editor also writes to its database all day for reasons that have nothing to do with chat.
        """
        for path in (it.path for it in group if it.path.suffix != ".jsonl"):
            is_fruitless = path in reports and reports[path].status == "unchanged"
            times = _REST_PER_FRUITLESS_IMPORT if is_fruitless else _REST_PER_IMPORT
            self._resting[path] = Timer()
            self._resting[path].set(min(times * cost_seconds / len(group), _LONGEST_REST_SECONDS))

    def _release_memory(self) -> None:
        if self._holds_memory and self._idle.is_due():
            self._holds_memory = False
            self.importer.close_files()
            gc.collect()
            return_freed_memory()


def _is_outage(error: Exception) -> bool:
    """Whether an error concerns the server or the way to it, and not one file."""
    if isinstance(error, _ABOUT_THE_SERVER):
        return True
    return isinstance(error, errors.MinutebookError) and may_retry(error)


def _crash_report(found: Found, error: Exception) -> Report:
    if isinstance(error, errors.MinutebookError):
        return Report(found.path, "failed", str(error), error.code)
    # The exception's own text may quote the file, and a collector sends this to its server.
    reason = f"The importer failed with {type(error).__name__}; 'minutebook import' shows where."
    return Report(found.path, "failed", reason, errors.MinutebookError.code)
