"""The session list query, for the present or as of a past position.

For a past position, a row that has not changed since is used as it is. Sessions that have changed
are folded again from the log, and the filters on mutable fields are applied to them in Python.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from minutebook.api.sessions import ListSessions, SessionPage, SessionRow
from minutebook.domain import errors, limits
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.events import SessionUpdated
from minutebook.domain.session.state import Session
from minutebook.domain.values import to_micros
from minutebook.projections.engine.projection import Reader
from minutebook.projections.from_log.sessions import many_rows, placeholder
from minutebook.projections.inventory.projection import (
    ANY_TOOL,
    CHILD_BY_KEY,
    NEVER,
    with_relatives,
)
from minutebook.projections.query_support import past
from minutebook.projections.query_support.legal_holds import NOTHING, held_rows
from minutebook.projections.query_support.owner_filter import (
    Condition,
    all_of,
    name_hasher_for,
    owner_condition,
)
from minutebook.projections.query_support.page_tokens import (
    page_token,
    parse_page_token,
    within_a_page,
)
from minutebook.store.database import Transaction, marks
from minutebook.store.log.event_log import Log

_END = 2**62
_FACET = "id IN (SELECT session_id FROM facets WHERE name = ? AND value = ? AND position <= ?)"


class _Found(NamedTuple):
    """A matching session, sorted by its first two fields. `session` predates any deletion."""

    updated_at: int
    created: int
    session: Session
    deletion: int


def list_sessions(model: Reader, log: Log, scope: OwnerScope, query: ListSessions) -> SessionPage:
    naming, position = name_hasher_for(log, scope), past.position_of(log, query)
    labels = [naming.label(key, value) for key, value in query.labels.items()]
    lasting = [
        owner_condition(scope),
        *_stable_filters(query, naming, _END if position is None else position),
    ]
    before = tuple(parse_page_token(query, query.page_token, 2)) if query.page_token else (_END, 0)
    # Archiving, like deleting, must not let an owner hide a held session from auditors and admins.
    oversees = scope.sees_held and not scope.is_own and query.archived == "exclude"
    with model.read() as tx:
        held = held_sessions(tx, log, scope, archived_too=oversees)
        exempt = held if oversees else NOTHING
        conditions = [*lasting, *_mutable_filters(query, labels, exempt), existing(position, held)]
        unchanged = [] if position is None else [("position <= ?", [position])]
        where, values = all_of([*conditions, *unchanged])
        (total,) = tx.execute(f"SELECT count(*) FROM sessions WHERE {where}", values).fetchone()
        stored = tx.execute(
            f"SELECT updated_at, created, state, deletion FROM sessions WHERE {where}"
            " AND (updated_at, created) < (?, ?) ORDER BY updated_at DESC, created DESC LIMIT ?",
            [*values, *before, query.page_size + 1],
        ).fetchall()
        changed = []
        if position is not None:
            where, values = all_of([*lasting, ("created <= ? AND position > ?", [position] * 2)])
            sql = f"SELECT id, created, deletion FROM sessions WHERE {where} LIMIT ?"
            changed = tx.execute(sql, [*values, limits.REFOLDED_SESSIONS.value + 1]).fetchall()
    found = [
        _Found(updated_at, created, Session.model_validate_json(state), deletion)
        for updated_at, created, state, deletion in stored
    ]
    if position is not None:
        refolded = _refolded(log, changed, position)
        then = [it for it in refolded if _matched_then(log, it.session, query, labels, oversees)]
        total += len(then)
        found += [it for it in then if it[:2] < before]
        found.sort(key=lambda it: it[:2], reverse=True)
    as_of = {"as_of": past.instant(log, query)}
    described = _rows(model, log, scope, found[: query.page_size], position)
    rows = within_a_page(row.changed(as_of) for row in described)
    more = page_token(query, *found[len(rows) - 1][:2]) if len(found) > len(rows) else ""
    return SessionPage(sessions=rows, total=total, next_page_token=more).changed(as_of)


def held_sessions(
    tx: Transaction, log: Log, scope: OwnerScope, *, archived_too: bool = False
) -> Condition:
    hidden = f"gone = 0 AND (deletion < {NEVER}{' OR archived = 1' * archived_too})"
    return held_rows(tx, log, scope, "sessions", hidden)


def existing(position: int | None, held: Condition) -> Condition:
    """Return a condition for sessions that are held, or not deleted as of `position`."""
    sql, values = held
    if position is None:
        return f"gone = 0 AND (deletion = {NEVER} OR {sql})", values
    return f"(deletion > ? OR gone = 0 AND {sql})", [position, *values]


def _rows(
    model: Reader, log: Log, scope: OwnerScope, found: Sequence[_Found], position: int | None
) -> Iterator[SessionRow]:
    """Build the rows. A deleted session that the scope may not read becomes a placeholder."""
    shown: dict[str, Session] = {}
    for _, _, session, deletion in found:
        if deletion == NEVER:
            shown[session.id] = session
            continue
        with suppress(errors.SessionNotFound):
            now = log.session(scope, session.id)
            version = (
                now.version
                if deletion <= (NEVER if position is None else position)
                else session.version
            )
            shown[session.id] = past.at_version(log, now, version)
    rows = many_rows(log, list(shown.values()))
    for it in found:
        is_shown = it.session.id in shown
        yield with_relatives(model, log, next(rows)) if is_shown else placeholder(it.session)


def _refolded(log: Log, changed: Sequence[tuple[str, int, int]], position: int) -> Iterator[_Found]:
    if len(changed) > (most := limits.REFOLDED_SESSIONS).value:
        said = f"Over {most.value:,} of these sessions have changed since that point; add a filter."
        raise errors.LimitExceeded(said, limit=most.name, maximum=most.value)
    for session_id, created, deletion in changed:
        if now := log.load(session_id):
            then = past.at_version(log, now, log.rows.version_at(session_id, position=position))
            # The log may have a deletion that the inventory has not applied yet.
            deletion = min(deletion, now.position) if now.deleted else deletion
            yield _Found(to_micros(then.updated_at), created, then, deletion)


def _matched_then(
    log: Log, then: Session, query: ListSessions, labels: list[str], oversees: bool
) -> bool:
    """Apply the filters of `_mutable_filters` to a past state, which is not in the table."""
    if labels:
        [event] = log.page(then.id, then.labels_version - 1, 1)
        had = event.facts.labels if isinstance(event.facts, SessionUpdated) else then.origin.labels
        if not {*labels} <= {*(had or ())}:
            return False
    return (
        (not query.states or then.state in query.states)
        and not (query.since and then.updated_at < query.since)
        and not (query.until and then.updated_at >= query.until)
        and (
            query.archived in ("include", "only" if then.archived else "exclude")
            or (oversees and log.is_held(log.hold_scopes(then)))
        )
    )


def _mutable_filters(
    query: ListSessions, labels: list[str], exempt: Condition
) -> Iterator[Condition]:
    if query.states:
        yield f"status IN ({marks(len(query.states))})", query.states
    if query.archived != "include":
        yield f"(archived = ? OR {exempt[0]})", [query.archived == "only", *exempt[1]]
    if query.since:
        yield "updated_at >= ?", [to_micros(query.since)]
    if query.until:
        yield "updated_at < ?", [to_micros(query.until)]
    yield from ((_FACET, ["label", label, _END]) for label in labels)


def _stable_filters(
    query: ListSessions, naming: OwnerNameHasher, position: int
) -> Iterator[Condition]:
    """Yield the conditions that stay true once met, so that SQL can test them for the past too."""
    if query.kinds:
        yield f"kind IN ({marks(len(query.kinds))})", query.kinds
    if query.id_prefix:
        yield "id >= ? AND id < ?", [query.id_prefix, query.id_prefix + "~"]
    if query.parent_id:
        yield f"(parent_id = ? OR {CHILD_BY_KEY})", [query.parent_id] * 3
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
