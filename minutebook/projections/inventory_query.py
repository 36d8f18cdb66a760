"""Pages of the inventory, now or as of a position.

A row that has not changed since that position is as it was then. The few others are folded again
from the log, and are filtered here by what can change.
"""

from collections.abc import Iterator, Sequence

from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.domain.naming import OwnerNaming
from minutebook.domain.session.state import Session
from minutebook.domain.values import to_micros
from minutebook.projections import past
from minutebook.projections.inventory import ANY_TOOL, with_relatives
from minutebook.projections.paging import page_token, place_in, within_a_page
from minutebook.projections.projection import Reader
from minutebook.projections.rows import many_rows
from minutebook.projections.scope import naming_of, rows_of
from minutebook.store.database import marks
from minutebook.store.log import Log
from minutebook.wire.models import ListSessions, SessionPage

Condition = tuple[str, Sequence[object]]
Found = tuple[int, int, Session]
"""The time of its last activity and its first position, which order the list, and its state."""

_END = 2**62
_FACET = "id IN (SELECT session_id FROM facets WHERE name = ? AND value = ? AND position <= ?)"


def list_sessions(model: Reader, log: Log, caller: Caller, query: ListSessions) -> SessionPage:
    naming, position = naming_of(log, caller), past.position_of(log, query)
    labels = [naming.label(key, value) for key, value in query.labels.items()]
    lasting = [rows_of(caller), *_lasting(query, naming, _END if position is None else position)]
    unchanged: list[Condition] = [] if position is None else [("position <= ?", [position])]
    where, values = _joined([*lasting, *_changing(query, labels), *unchanged])
    before = tuple(place_in(query, query.page_token, 2)) if query.page_token else (_END, 0)
    with model.read() as tx:
        (total,) = tx.execute(f"SELECT count(*) FROM sessions WHERE {where}", values).fetchone()
        stored = tx.execute(
            f"SELECT updated_at, created, state FROM sessions WHERE {where}"
            " AND (updated_at, created) < (?, ?) ORDER BY updated_at DESC, created DESC LIMIT ?",
            [*values, *before, query.page_size + 1],
        ).fetchall()
        changed = []
        if position is not None:
            where, values = _joined([*lasting, ("created <= ? AND position > ?", [position] * 2)])
            sql = f"SELECT id, created FROM sessions WHERE {where} LIMIT ?"
            changed = tx.execute(sql, [*values, limits.REFOLDED_SESSIONS.value + 1]).fetchall()
    found = [(at, created, Session.model_validate_json(state)) for at, created, state in stored]
    if position is not None:
        then = [it for it in _refolded(log, changed, position) if _was(log, it[2], query, labels)]
        total += len(then)
        found += [it for it in then if it[:2] < before]
        found.sort(key=lambda it: it[:2], reverse=True)
    as_of = {"as_of": past.instant(log, query)}
    described = many_rows(log, [session for *_, session in found[: query.page_size]])
    rows = within_a_page(with_relatives(model, log, row).changed(as_of) for row in described)
    more = page_token(query, *found[len(rows) - 1][:2]) if len(found) > len(rows) else ""
    return SessionPage(sessions=rows, total=total, next_page_token=more).changed(as_of)


def _refolded(log: Log, changed: Sequence[tuple[str, int]], position: int) -> Iterator[Found]:
    if len(changed) > (most := limits.REFOLDED_SESSIONS).value:
        said = f"Over {most.value:,} of these sessions have changed since then; add a filter."
        raise errors.LimitExceeded(said, limit=most.name, maximum=most.value)
    for session_id, created in changed:
        if (now := log.load(session_id)) and not now.deleted:
            then = past.at_version(log, now, log.recorder.version_at(session_id, position=position))
            yield to_micros(then.updated_at), created, then


def _was(log: Log, then: Session, query: ListSessions, labels: list[str]) -> bool:
    """As `_changing`, for a state that is not in the table."""
    if labels:
        [labelled] = log.page(then.id, then.labels_version - 1, 1)
        if not {*labels} <= {*vars(labelled.facts)["labels"]}:
            return False
    return (
        (not query.states or then.state in query.states)
        and query.archived in ("include", "only" if then.archived else "exclude")
        and not (query.since and then.updated_at < query.since)
        and not (query.until and then.updated_at >= query.until)
    )


def _changing(query: ListSessions, labels: list[str]) -> Iterator[Condition]:
    if query.states:
        yield f"status IN ({marks(len(query.states))})", query.states
    if query.archived != "include":
        yield "archived = ?", [query.archived == "only"]
    if query.since:
        yield "updated_at >= ?", [to_micros(query.since)]
    if query.until:
        yield "updated_at < ?", [to_micros(query.until)]
    yield from ((_FACET, ["label", label, _END]) for label in labels)


def _lasting(query: ListSessions, naming: OwnerNaming, position: int) -> Iterator[Condition]:
    """What holds for good once it holds."""
    if query.kinds:
        yield f"kind IN ({marks(len(query.kinds))})", query.kinds
    if query.id_prefix:
        yield "id >= ? AND id < ?", [query.id_prefix, query.id_prefix + "~"]
    if query.parent_id:
        by_key = "parent_id IS NULL AND parent_key = (SELECT key FROM sessions WHERE id = ?)"
        yield f"(parent_id = ? OR {by_key})", [query.parent_id] * 2
    failed_tool = ANY_TOOL if query.failed_tool == ANY_TOOL else naming.name(query.failed_tool)
    facets = {
        "harness": query.harness,
        "model": naming.name(query.model),
        "project": naming.name(query.project),
        "tool": naming.name(query.tool),
        "failed_tool": failed_tool,
        "stop_reason": query.stop_reason,
        "trace_id": query.trace_id,
        "service": query.service_id,
        "given": query.given,
    }
    yield from ((_FACET, [name, value, position]) for name, value in facets.items() if value)


def _joined(conditions: Sequence[Condition]) -> tuple[str, list[object]]:
    where = " AND ".join(sql for sql, _ in conditions)
    return where, [value for _, some in conditions for value in some]
