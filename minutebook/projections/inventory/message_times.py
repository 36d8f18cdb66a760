"""Indexes when each session had messages, to list those with a message between two times.

A row gives a session's first and last message within one hour. That decides every range of an hour
or more. A shorter range can lie between the two, and then the messages' headers are read.
"""

from collections.abc import Sequence
from datetime import datetime

from minutebook.domain.errors import InvalidArgument
from minutebook.domain.events import Event
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.events import MessageFacts
from minutebook.domain.values import to_micros
from minutebook.projections.query_support.narrowing import Lookup
from minutebook.projections.query_support.owner_filter import all_of, one_of, owner_condition
from minutebook.store.database import Transaction, insert
from minutebook.store.log.event_log import Log

_HOUR_MICROS = 3600 * 10**6
_END = 2**62
_WIDEN = """
    ON CONFLICT (session_id, hour) DO UPDATE SET
    first_at = CASE WHEN excluded.first_at < message_hours.first_at
        THEN excluded.first_at ELSE message_hours.first_at END,
    last_at = CASE WHEN excluded.last_at > message_hours.last_at
        THEN excluded.last_at ELSE message_hours.last_at END,
    last_version = excluded.last_version, position = excluded.position
"""


def project(tx: Transaction, events: Sequence[Event]) -> None:
    hours: dict[tuple[str, int], list[tuple[int, Event]]] = {}
    for event in events:
        if isinstance(event.facts, MessageFacts):
            at = _time_of(event)
            hours.setdefault((event.stream_id, at // _HOUR_MICROS), []).append((at, event))
    rows = []
    for key, messages in hours.items():
        times, first, last = [at for at, _ in messages], messages[0][1], messages[-1][1]
        span = (min(times), max(times), first.version, last.version, last.position)
        rows.append((*key, first.tenant, first.owner, *span))
    insert(tx, "message_hours", rows, then=_WIDEN)


def sessions_between(
    tx: Transaction,
    log: Log,
    scope: OwnerScope,
    since: datetime | None,
    until: datetime | None,
    position: int = _END,
) -> Lookup:
    """Selects the sessions with a message at or after `since` and before `until`.

    With a `position`, only messages that had been recorded by then count.
    """
    if since and until and since > until:
        raise InvalidArgument(
            "active_since: this is later than active_until.", field="active_since"
        )
    start, end = to_micros(since) if since else -_END, to_micros(until) if until else _END
    hours = [scope.tenant, start // _HOUR_MICROS, end // _HOUR_MICROS, start, end]
    near = ("tenant = ? AND hour BETWEEN ? AND ? AND last_at >= ? AND first_at < ?", hours)
    where, values = all_of([near, owner_condition(scope)])
    certain, bounds = "(first_at >= ? OR last_at < ?) AND position <= ?", [start, end, position]
    doubtful = tx.execute(
        "SELECT session_id, first_version, last_version FROM message_hours"
        f" WHERE {where} AND NOT ({certain})",
        [*values, *bounds],
    ).fetchall()
    confirmed: set[str] = set()
    for session_id, first, last in doubtful:
        if session_id not in confirmed and any(
            isinstance(it.facts, MessageFacts)
            and it.position <= position
            and start <= _time_of(it) < end
            for it in log.stream(session_id, after=first - 1, up_to=last, sealed=False)
        ):
            confirmed.add(session_id)
    among, ids = one_of("session_id", sorted(confirmed), log.database.dialect)
    sql = f"SELECT session_id FROM message_hours WHERE {where} AND ({certain} OR {among})"
    return sql, [*values, *bounds, *ids]


def _time_of(message: Event) -> int:
    return to_micros(message.occurred_at or message.recorded_at)
