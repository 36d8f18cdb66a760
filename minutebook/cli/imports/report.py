"""Shows an import's progress, and reports the outcome for each file."""

import time
from collections import Counter
from functools import partial
from pathlib import Path

from rich import progress

from minutebook import Client
from minutebook.cli.common import options
from minutebook.cli.imports.process_pool import Helpers
from minutebook.cli.output import terminal
from minutebook.cli.output.terminal import SHORT_ID
from minutebook.importers.files import Found
from minutebook.importers.importer import Importer
from minutebook.importers.reports import Report
from minutebook.importers.unfinished_runs import end_silent_runs
from minutebook.wire.errors import rebuild

_LISTED_FILES = 20
_STALLED_SECONDS = 10
_POLL_SECONDS = 0.02


class Tally:
    def __init__(self, *, relative: bool) -> None:
        """With `relative`, a path in the working folder is shown as relative to it."""
        self._relative = relative
        self.session_ids: set[str] = set()
        self._statuses: Counter[str] = Counter()
        self._records = 0
        self._damaged = 0
        self._failure = ""

    def add(self, report: Report, *, announce: bool) -> None:
        """Count and print a report.

        Without `announce`, a file is mentioned only if it was skipped, failed or had problems.
        """
        self.session_ids.add(report.session_id)
        self._statuses[report.status] += 1
        self._records += report.records
        self._damaged += report.damaged_lines
        self._failure = self._failure or report.code
        is_quiet = report.status not in ("skipped", "failed") and not (announce or options.json)
        if is_quiet and not (report.problems or report.torn_line):
            return
        path = _short(report.path) if self._relative else report.path
        for problem in report.problems:
            kept = "damaged line, kept in the original: " if problem.damaged else ""
            terminal.complain(f"{path}:{problem.line}: {kept}{problem.what}")
        if report.torn_line:
            where = f"{path}:{report.torn_line}"
            terminal.complain(f"{where}: the last line is incomplete; a later import will add it")
        if report.status == "failed":
            terminal.complain(f"{path}: {report.code}: {report.reason}")
        if options.json:
            problems = [problem._asdict() for problem in report.problems]
            terminal.print_json(vars(report) | {"problems": problems})
        elif report.status == "skipped":
            terminal.say(f"skipped    {path}: {report.reason}")
        elif announce and report.status != "failed":
            lines = terminal.counted(report.records, "line") if report.records else ""
            what = f"{report.session_id[:SHORT_ID]}  {report.format:<11} {lines:>11}"
            why = f": {report.reason}" if report.reason else ""
            terminal.say(f"{report.status:<10} {what}  {path}{why}")

    def summarise(self) -> None:
        if not options.json:
            files = terminal.counted(self._statuses.total(), "file")
            statuses = ", ".join(f"{count:,} {status}" for status, count in self._statuses.items())
            damaged = f", {self._damaged:,} damaged" if self._damaged else ""
            lines = terminal.counted(self._records, "line")
            terminal.say(f"{files}: {statuses or 'nothing to import'}. {lines} stored{damaged}.")

    def raise_if_failed(self) -> None:
        if self._failure:
            failed = terminal.counted(self._statuses["failed"], "file")
            raise rebuild(self._failure, f"{failed} could not be imported.", {})


def import_with_progress(
    book: Client, importer: Importer, helpers: Helpers | None, files: list[Found], tally: Tally
) -> None:
    console = terminal.console(stderr=True)
    columns = progress.Progress.get_default_columns()
    with progress.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal or (options.json and terminal.console().is_terminal),
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("Importing", total=(size := sum(found.size for found in files)))
        on_progress = partial(bar.advance, task)
        book.server_info()  # Opens the home, so that its workers index while the helpers write.
        for report in helpers.run(on_progress) if helpers else importer.run_all(files, on_progress):
            importer.remember(report)
            tally.add(report, announce=len(files) <= _LISTED_FILES)
        bar.update(task, completed=size)
        if _wait_for_read_models(book, bar):
            end_silent_runs(book, tally.session_ids)


def _wait_for_read_models(book: Client, bar: progress.Progress) -> bool:
    """Wait for indexing, so that the next query is quick. Return False if it stalls."""
    info = book.server_info()
    wanted, reached, moved_at = info.position, -1, time.monotonic()
    task = bar.add_task("Indexing", total=wanted)
    while (slowest := min(projection.position for projection in info.projections)) < wanted:
        if slowest > reached:
            reached, moved_at = slowest, time.monotonic()
        elif time.monotonic() - moved_at > _STALLED_SECONDS:
            terminal.complain(
                "Everything is stored, but the read models are not advancing; "
                "see 'minutebook projections status'."
            )
            return False
        bar.update(task, completed=slowest)
        time.sleep(_POLL_SECONDS)
        info = book.server_info()
    return True


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
