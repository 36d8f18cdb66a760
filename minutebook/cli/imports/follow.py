"""`minutebook import --follow`, which ends only if it is interrupted or its token is refused."""

from collections.abc import Callable
from contextlib import closing, suppress

from minutebook import Client
from minutebook.cli.imports import outages
from minutebook.cli.imports.report import Tally
from minutebook.domain import errors
from minutebook.importers.file_watcher import Changes
from minutebook.importers.following import FileFollower
from minutebook.importers.importer import Importer
from minutebook.importers.reports import Report
from minutebook.wire.errors import may_retry


def import_and_follow(
    book: Client,
    changes: Changes,
    new_importer: Callable[[Client], Importer],
    import_all: Callable[[Importer], object],
    tally: Tally,
) -> None:
    """`import_all` imports the files that `changes` has found so far, with a progress bar."""

    def on_report(report: Report) -> None:
        tally.add(report, announce=report.status != "unchanged")

    follower = FileFollower(changes, on_report, new_importer)
    follower.use(book)
    try:
        follower.check_history()
        import_all(follower.importer)
    except errors.MinutebookError as error:
        if not may_retry(error):
            raise
        follower.note_outage(error)
        follower.start_over(follower.history)
    outages.announce_without_deadline()
    with closing(changes), suppress(KeyboardInterrupt):
        while True:
            follower.round(follower.import_some, ends_on=(errors.Unauthenticated, BrokenPipeError))
