"""Keeps a read model that derives rows from content in step with a purge."""

from collections.abc import Callable, Sequence
from itertools import groupby

from minutebook.domain.events import Event
from minutebook.domain.session.events import ContentRedacted, KeyDestroyed
from minutebook.store.database import Transaction
from minutebook.store.log.event_log import Log

Project = Callable[[Transaction, Sequence[Event], Log], None]

_PAGE_EVENTS = 1000


def reading_purged_sessions_again(project: Project) -> Project:
    """Wraps a projection's function, which must drop a session's rows when its key is destroyed.

    A purge changes what earlier events say, so the session's rows are dropped and built again.
    `project` never sees the purge's own redaction, which it would take for a loss of the content.
    """

    def project_with_purges(tx: Transaction, events: Sequence[Event], log: Log) -> None:
        for is_purge, run in groupby(events, _is_purge):
            if not is_purge:
                project(tx, list(run), log)
                continue
            for purge in run:
                project(tx, [purge._replace(type=KeyDestroyed.type, facts=KeyDestroyed())], log)
                after = 0
                while after < purge.version:
                    page = log.page(
                        purge.stream_id, after, min(_PAGE_EVENTS, purge.version - after)
                    )
                    project(tx, [it for it in page if not _is_purge(it)], log)
                    after = page[-1].version

    return project_with_purges


def _is_purge(event: Event) -> bool:
    return type(event.facts) is ContentRedacted and event.facts.replaced
