"""Ends imported runs whose transcript never records an end, as when the harness was killed."""

from collections.abc import Container
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from minutebook.client.blocking import Client
from minutebook.domain import errors, limits
from minutebook.domain.entries import RunEnd
from minutebook.domain.session.events import RunStarted


def end_silent_runs(book: Client, imported: Container[str]) -> None:
    """Cancels runs that have long been silent. Age is the only sign that the harness died."""
    until = datetime.now(UTC) - timedelta(hours=limits.SILENT_RUN_HOURS.value)
    for row in list(book.sessions(states=["running"], until=until, archived="include")):
        if row.id not in imported:
            continue
        # Leave the session alone if it has been written to or removed meanwhile.
        with suppress(errors.VersionConflict, errors.SessionNotFound, errors.SessionErased):
            *_, started = book.events(row.id, types=[RunStarted.type])
            if started.facts.get("source"):
                end = RunEnd(
                    outcome="cancelled", stop_reason="unfinished", occurred_at=row.updated_at
                )
                book.append(row.id, end, expected_version=row.version)
