"""The session list query, for the present or as of a past position.

For a past position, a row that has not changed since is used as it is. Sessions that have changed
are folded again from the log, and the filters on mutable fields are applied to them in Python.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import orjson

from minutebook.api.sessions import ListSessions, SessionPage, SessionRow
from minutebook.domain import errors, limits
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.events import SessionUpdated
from minutebook.domain.session.state import Session
from minutebook.domain.values import to_micros
from minutebook.projections.engine.projection import Reader
from minutebook.projections.from_log.sessions import many_rows, placeholder
from minutebook.projections.inventory import filters, message_times, scores
from minutebook.projections.inventory.filters import AnyFacet
from minutebook.projections.inventory.projection import NEVER
from minutebook.projections.inventory.relatives import relatives
from minutebook.projections.query_support import past
from minutebook.projections.query_support.legal_holds import NOTHING, held_rows
from minutebook.projections.query_support.narrowing import narrowed
from minutebook.projections.query_support.owner_filter import (
    Condition,
    StoredNames,
    all_of,
    owner_condition,
)
from minutebook.projections.query_support.page_tokens import (
    json_within_a_page,
    page_token,
    parse_page_token,
)
from minutebook.projections.usage.session_spend import SessionSpend
from minutebook.store.database import INDEX_LIMIT, Transaction
from minutebook.store.log.event_log import Log
from minutebook.wire.json_replies import JsonReply

_END = 2**62
_ANY_KEPT = f"""
    SELECT 1 FROM sessions INDEXED BY hidden_but_kept
    WHERE kept = 1 AND (archived = 1 OR deletion < {NEVER}) AND tenant = ? AND {{whose}} LIMIT 1
"""


class _Found(NamedTuple):
    """A matching session. These tuples sort by `updated_at` and then by `created`.

    If the session has been deleted, `session` is its state before the deletion.
    """

    updated_at: int
    created: int
    session: Session
    deletion: int


def list_sessions(
    model: Reader, log: Log, scope: OwnerScope, query: ListSessions, spend: SessionSpend
) -> JsonReply[SessionPage]:
    """Return a page of sessions.

    The matches are counted only for the first page. Later pages take the total from the page token.
    """
    names, position = StoredNames(log, scope), past.position_of(log, query)
    labels = filters.labels(query.labels, names, model.dialect)
    by = _END if position is None else position
    stable: list[AnyFacet] = [*filters.stable_facets(query, names, by, model.dialect)]
    stable += scores.facets(query, scope, names, by, model.dialect)
    lasting = [owner_condition(scope), *filters.stable_columns(query)]
    resumed = parse_page_token(query, query.page_token, 3) if query.page_token else None
    before = (resumed[0], resumed[1]) if resumed else (_END, 0)
    # Archiving, like deleting, must not let an owner hide a kept or held session from overseers.
    oversees = scope.sees_held and not scope.is_own and query.archived == "exclude"
    with model.read() as tx:
        held = held_sessions(tx, log, scope, archived_too=oversees)
        facets = [*stable, *labels]
        lookups = [*filters.lookups(query, scope, facets)]
        if any(times := (query.active_since, query.active_until)):
            lookups.append(active := message_times.sessions_between(tx, log, scope, *times, by))
            lasting.append((f"id IN ({active[0]})", active[1]))
        columns = [*lasting, *filters.mutable_columns(query, held if oversees else NOTHING)]
        few = narrowed(tx, model.dialect, "sessions", lookups)
        matching = _Matching(tx, scope, few, columns, facets, position, held)
        total = resumed[2] if resumed else matching.count(query)
        found = matching.page(before, query.page_size + 1)
        existed = [*lasting, existing(position, held)]
        changed = [] if position is None else _changed_since(tx, position, existed, stable)
    if position is not None:
        digests = [set(label.values) for label in labels]
        refolded = _refolded(log, changed, position)
        then = [it for it in refolded if _matched_then(log, it.session, query, digests, oversees)]
        total += 0 if resumed else len(then)
        found += [it for it in then if it[:2] < before]
        found.sort(key=lambda it: it[:2], reverse=True)
    instant = past.instant(log, query)
    rows = json_within_a_page(
        _rows(model, log, scope, found[: query.page_size], position, instant, spend)
    )
    more = page_token(query, *found[len(rows) - 1][:2], total) if len(found) > len(rows) else ""
    page = {"sessions": rows, "total": total, "next_page_token": more, "as_of": instant}
    return JsonReply(SessionPage, orjson.dumps(page))


class _Matching(NamedTuple):
    """The stored rows that match a query, leaving out those that have changed since `position`."""

    tx: Transaction
    scope: OwnerScope
    few: Condition | None
    """SQL for a small set of rows that includes every match, or None if no filter is so narrow."""
    columns: list[Condition]
    facets: list[AnyFacet]
    position: int | None
    held: Condition

    def count(self, query: ListSessions) -> int:
        others = self.facets or query.id_prefix or query.parent_id or query.since or query.until
        others = others or query.active_since or query.active_until
        if not others and self.position is None and self.held is NOTHING:
            where, values = all_of(self.columns)
            sql = f"SELECT coalesce(sum(sessions), 0) FROM session_counts WHERE {where}"
            return int(self.tx.execute(sql, values).fetchone()[0])
        source, among = self.few or ("sessions", ())
        where, values = self._where(for_each_row=bool(self.few))
        sql = f"SELECT count(*) FROM {source} WHERE {where}"
        return int(self.tx.execute(sql, [*among, *values]).fetchone()[0])

    def page(self, before: tuple[int, int], limit: int) -> list[_Found]:
        """Return at least the `limit` most recently active rows that come after `before`."""
        index = "sessions_of_tenant" if self.scope.owners is None else "sessions_by_activity"
        source, among = self.few or (f"sessions INDEXED BY {index}", ())
        where, values = self._where(for_each_row=True)
        sql = (
            f"SELECT updated_at, created, state, deletion FROM {source} WHERE {where} AND gone = ?"
            " AND (updated_at, created) < (?, ?)"
            f" ORDER BY updated_at DESC, created DESC {INDEX_LIMIT}"
        )
        # A list as of a past position includes sessions that have since been deleted and lost their
        # key. The index sorts by `gone` before time, so query each value of `gone` separately.
        return [
            _Found(updated_at, created, Session.model_validate_json(state), deletion)
            for gone in ((0,) if self.position is None else (0, 1))
            for updated_at, created, state, deletion in self.tx.execute(
                sql, [*among, *values, gone, *before, limit]
            ).fetchall()
        ]

    def _where(self, *, for_each_row: bool) -> tuple[str, list[object]]:
        has = (it.for_each_row() if for_each_row else it.for_all_rows() for it in self.facets)
        # Adding 0 keeps the planner from choosing the index on `position` and sorting the rows.
        unchanged = [] if self.position is None else [("position + 0 <= ?", [self.position])]
        visible = existing(self.position, self.held)
        return all_of([*self.columns, *has, visible, *unchanged])


def _changed_since(
    tx: Transaction, position: int, columns: list[Condition], facets: list[AnyFacet]
) -> list[tuple[str, int, int]]:
    changed = ("created <= ? AND position > ?", [position] * 2)
    where, values = all_of([*columns, *(it.for_each_row() for it in facets), changed])
    sql = f"SELECT id, created, deletion FROM sessions WHERE {where} LIMIT ?"
    return tx.execute(sql, [*values, limits.REFOLDED_SESSIONS.value + 1]).fetchall()


def held_sessions(
    tx: Transaction, log: Log, scope: OwnerScope, *, archived_too: bool = False
) -> Condition:
    """Return a condition for the hidden sessions that the scope sees, being kept or held."""
    hidden = f"gone = 0 AND (deletion < {NEVER}{' OR archived = 1' * archived_too})"
    held = held_rows(tx, log, scope, "sessions", hidden)
    whose, who = owner_condition(scope)
    # Most lists have no such rows, and without a condition they take their total from the counts.
    if (
        scope.sees_held
        and tx.execute(_ANY_KEPT.format(whose=whose), [scope.tenant, *who]).fetchall()
    ):
        return f"(kept = 1 OR {held[0]})", held[1]
    return held


def existing(position: int | None, held: Condition) -> Condition:
    """Return a condition for sessions that are held, or not deleted as of `position`."""
    sql, values = held
    if position is None:
        return f"gone = 0 AND (deletion = {NEVER} OR {sql})", values
    return f"(deletion > ? OR gone = 0 AND {sql})", [position, *values]


def _rows(
    model: Reader,
    log: Log,
    scope: OwnerScope,
    found: Sequence[_Found],
    position: int | None,
    as_of: datetime | None,
    spend: SessionSpend,
) -> Iterator[SessionRow]:
    """Build the rows. A deleted session that the scope may not read becomes a placeholder."""
    shown: dict[str, Session] = {}
    for _, _, session, deletion in found:
        if deletion == NEVER:
            shown[session.id] = session
            continue
        with suppress(errors.SessionNotFound):
            now = log.session(scope, session.id)
            is_frozen = not session.kept and deletion <= (NEVER if position is None else position)
            version = now.version if is_frozen else session.version
            shown[session.id] = past.at_version(log, now, version)
    sessions = list(shown.values())
    rows, joined = many_rows(log, sessions), relatives(model, log, sessions)
    names = log.names.of(scope.names, {it.session.owner for it in found})
    spent = spend.fields(shown.get(it.session.id, it.session) for it in found)
    for it in found:
        row = next(rows) if it.session.id in shown else placeholder(it.session)
        extra = {**joined.get(row.id, {}), "as_of": as_of, "owner_name": names.get(row.owner)}
        extra.update(spent.get(row.id, ()))
        yield row.changed(extra)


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
    log: Log, then: Session, query: ListSessions, labels: list[set[str]], oversees: bool
) -> bool:
    """Apply the labels and `filters.mutable_columns` to a past state, which is in no table."""
    if labels:
        [event] = log.page(then.id, then.labels_version - 1, 1)
        had = event.facts.labels if isinstance(event.facts, SessionUpdated) else then.origin.labels
        if any(digests.isdisjoint(had or ()) for digests in labels):
            return False
    return (
        (not query.states or then.state in query.states)
        and not (query.since and then.updated_at < query.since)
        and not (query.until and then.updated_at >= query.until)
        and (
            query.archived in ("include", "only" if then.archived else "exclude")
            or (oversees and (then.collected or log.is_preserved(then)))
        )
    )
