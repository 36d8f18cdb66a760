"""Finds imported runs whose transcript never records an end, as when the harness was killed."""

from datetime import timedelta

from minutebook.api.sources import ListSilentRuns, SilentRun, SilentRunPage
from minutebook.domain import limits
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.events import RunStarted
from minutebook.domain.session.state import Session
from minutebook.domain.values import to_micros
from minutebook.projections.engine.projection import Reader
from minutebook.projections.inventory.projection import NEVER
from minutebook.store.log.event_log import Log

_SILENT = f"""
    SELECT state FROM sessions INDEXED BY sessions_by_status
    WHERE status <> 'idle' AND status = 'running' AND owner = ? AND updated_at < ? AND id > ?
    AND (deletion = {NEVER} OR kept = 1) ORDER BY id LIMIT ?
"""


def silent_runs(model: Reader, log: Log, scope: OwnerScope, query: ListSilentRuns) -> SilentRunPage:
    until = to_micros(log.now() - timedelta(hours=limits.SILENT_RUN_HOURS.value))
    with model.read() as tx:
        rows = tx.execute(_SILENT, [scope.owner, until, query.page_token, query.page_size])
        sessions = [Session.model_validate_json(state) for (state,) in rows.fetchall()]
    runs = [
        SilentRun(session_id=it.id, version=it.version, updated_at=it.updated_at)
        for it in sessions
        if (it.collected if scope.is_collector else not it.deleted) and _is_imported(log, it)
    ]
    more = sessions[-1].id if len(sessions) == query.page_size else ""
    return SilentRunPage(runs=runs, next_page_token=more)


def _is_imported(log: Log, session: Session) -> bool:
    started = next(log.backwards(session.id, session.version, [RunStarted.type]), None)
    return bool(started and vars(started.facts).get("source"))
