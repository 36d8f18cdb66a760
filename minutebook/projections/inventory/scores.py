"""The inventory's `scores` table, and the filter that selects sessions by their scores.

A score that is replaced or withdrawn keeps its row, so that a list as of the past can use it.
"""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from minutebook.api.sessions import ListSessions
from minutebook.domain.counting.attribution import quarter_of
from minutebook.domain.events import Event
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.scores.events import ScoreAdded, ScoreWithdrawn
from minutebook.domain.scores.stored_text import is_clear_category, is_clear_name
from minutebook.domain.scores.values import ScoreFilter, kind_of, parse_filter
from minutebook.domain.session.events import KeyDestroyed, SessionDeleted
from minutebook.projections.query_support.narrowing import Lookup
from minutebook.projections.query_support.owner_filter import (
    Condition,
    StoredNames,
    all_of,
    one_of,
    owner_condition,
)
from minutebook.store.database import Dialect, Transaction, marks

IN_FORCE = 2**62
"""The value of the `ended` column (a log position) until a score is replaced or withdrawn."""
_RELEVANT = frozenset({ScoreAdded, ScoreWithdrawn, SessionDeleted, KeyDestroyed})
_END = "UPDATE scores SET ended = ? WHERE session_id = ? AND name = ? AND version = ?"


def project(tx: Transaction, events: Sequence[Event], deleted: Container[str]) -> None:
    """`deleted` has the ids of the events' sessions that are deleted once these are applied."""
    for event in events:
        if type(facts := event.facts) not in _RELEVANT:
            continue
        session_id = event.stream_id
        if isinstance(facts, ScoreAdded):
            if facts.replaces:
                tx.execute(_END, [event.position, session_id, facts.name, facts.replaces])
            row = [*_row(event, facts), int(session_id in deleted)]
            tx.execute(f"INSERT INTO scores VALUES ({marks(len(row))})", row)
        elif isinstance(facts, ScoreWithdrawn):
            tx.execute(_END, [event.position, session_id, facts.name, facts.withdraws])
        elif isinstance(facts, SessionDeleted):
            tx.execute("UPDATE scores SET deleted = 1 WHERE session_id = ?", [session_id])
        else:
            tx.execute("DELETE FROM scores WHERE session_id = ?", [session_id])


def _row(event: Event, facts: ScoreAdded) -> tuple[object, ...]:
    value, about = facts.value, facts.scored
    category, number = (value, 0.0) if isinstance(value, str) else ("", float(value))
    return (
        *(event.stream_id, facts.name, event.version, event.owner, event.tenant),
        *(kind_of(value), category, number, int(facts.model_labelled)),
        *(about.model or "", about.harness or "", about.project or "", quarter_of(about.active_at)),
        *(event.position, IN_FORCE),
    )


class ScoreFacet(NamedTuple):
    """A score that a session must have. It has the methods of `filters.Facet`."""

    matches: Condition
    scope: OwnerScope

    def lookup(self, scope: OwnerScope) -> Lookup:
        where, values = all_of([owner_condition(scope), self.matches])
        return f"SELECT session_id FROM scores WHERE {where}", values

    def for_each_row(self) -> Condition:
        # PostgreSQL expects few rows to pass `= 1`, and would read and sort every session.
        where, values = self.matches
        has = f"SELECT 1 FROM scores WHERE session_id = id AND {where} LIMIT 1"
        return f"({has}) IS NOT NULL", values

    def for_all_rows(self) -> Condition:
        sql, values = self.lookup(self.scope)
        return f"id IN ({sql})", values


def facets(
    query: ListSessions, scope: OwnerScope, names: StoredNames, position: int, dialect: Dialect
) -> Iterator[ScoreFacet]:
    """Yields the query's score filters, which test the scores that were in force at `position`."""
    always: list[Condition] = [("position <= ? AND ended > ?", [min(position, IN_FORCE - 1)] * 2)]
    if query.scored_by != "anyone":
        always.append(("model_labelled = ?", [int(query.scored_by == "model")]))
    for wanted in map(parse_filter, query.scores):
        stored = [wanted.name] if is_clear_name(wanted.name) else names.aliases(wanted.name)
        named = one_of("name", stored, dialect)
        valued = [_has_value(wanted, names, dialect)] if wanted.operator else []
        yield ScoreFacet(all_of([named, *valued, *always]), scope)


def _has_value(wanted: ScoreFilter, names: StoredNames, dialect: Dialect) -> Condition:
    _, operator, value = wanted
    if isinstance(value, str):
        stored = [value] if is_clear_category(value) else names.aliases(value)
        test = one_of("category", stored, dialect)
    else:
        test = f"category = '' AND number {operator.removeprefix('!')} ?", [float(value)]
    where, values = all_of([("kind = ?", [kind_of(value)]), test])
    return f"NOT ({where})" if operator == "!=" else where, values
