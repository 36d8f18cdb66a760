"""Turns the filters of a session list into SQL conditions, and into lookups in indexes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from minutebook.api.sessions import ListSessions
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.values import to_micros
from minutebook.projections.inventory.projection import ANY_TOOL, CHILD_BY_KEY, NEVER
from minutebook.projections.inventory.scores import ScoreFacet
from minutebook.projections.query_support.narrowing import Lookup, by_id_prefix
from minutebook.projections.query_support.owner_filter import Condition, StoredNames, all_of, one_of
from minutebook.store.database import Dialect, marks

_CHILDREN = """
    SELECT id FROM sessions WHERE parent_id = ?
    UNION ALL SELECT id FROM sessions WHERE parent_key = (SELECT key FROM sessions WHERE id = ?)
"""


class Facet(NamedTuple):
    """Something that a session must have had by a position, such as a label or a tool."""

    name: str
    values: Sequence[str]
    """The session needs one of these. A digest is different for each owner."""
    position: int
    dialect: Dialect

    def is_stored(self) -> Condition:
        """A condition on the table `facets`, whatever the position."""
        return all_of([("name = ?", [self.name]), one_of("value", self.values, self.dialect)])

    def lookup(self, scope: OwnerScope) -> Lookup:
        return _lookup(scope, "session_id FROM facets", self.is_stored())

    def for_each_row(self) -> Condition:
        """A condition that reads one facet for each row tested, which suits reading a page."""
        if len(self.values) != 1:
            return self.for_all_rows()
        had = "SELECT position FROM facets WHERE session_id = id AND name = ? AND value = ?"
        return f"({had}) <= ?", [self.name, *self.values, self.position]

    def for_all_rows(self) -> Condition:
        """A condition that may read every matching facet, which suits counting."""
        where, values = all_of([self.is_stored(), ("position <= ?", [self.position])])
        return f"id IN (SELECT session_id FROM facets WHERE {where})", values


AnyFacet = Facet | ScoreFacet


def labels(wanted: Mapping[str, str], names: StoredNames, dialect: Dialect) -> list[Facet]:
    return [Facet("label", names.label(*label), NEVER, dialect) for label in wanted.items()]


def stable_facets(
    query: ListSessions, names: StoredNames, position: int, dialect: Dialect
) -> list[Facet]:
    """Return the query's facets that a session can never lose, such as a tool that it called.

    SQL can test these for a past position as well as for the present.
    """
    plain = {
        "harness": query.harness,
        "stop_reason": query.stop_reason,
        "trace_id": query.trace_id,
        "service": query.service_id,
        "given": query.given,
    }
    named = {"model": query.model, "project": query.project, "tool": query.tool}
    (plain if query.failed_tool == ANY_TOOL else named)["failed_tool"] = query.failed_tool
    facets = {facet: [value] for facet, value in plain.items() if value}
    facets |= {facet: names.name(name) for facet, name in named.items() if name}
    return [Facet(facet, values, position, dialect) for facet, values in facets.items()]


def stable_columns(query: ListSessions) -> Iterator[Condition]:
    """Yield the conditions that stay true once they are met, such as a session's kind.

    SQL can test these for a past position as well as for the present.
    """
    if query.kinds:
        yield f"kind IN ({marks(len(query.kinds))})", query.kinds
    if query.id_prefix:
        yield "id >= ? AND id < ?", [query.id_prefix, query.id_prefix + "~"]
    if query.parent_id:
        yield f"(parent_id = ? OR {CHILD_BY_KEY})", [query.parent_id] * 3


def mutable_columns(query: ListSessions, exempt: Condition) -> Iterator[Condition]:
    """Yield the conditions on columns that can change, such as a session's state.

    Rows that match `exempt` are included whether or not they are archived.
    """
    if query.states:
        yield f"status IN ({marks(len(query.states))})", query.states
    if query.archived != "include":
        yield f"(archived = ? OR {exempt[0]})", [query.archived == "only", *exempt[1]]
    if query.since:
        yield "updated_at >= ?", [to_micros(query.since)]
    if query.until:
        yield "updated_at < ?", [to_micros(query.until)]


def lookups(query: ListSessions, scope: OwnerScope, facets: Sequence[AnyFacet]) -> Iterator[Lookup]:
    """Yield a lookup for each filter that has an index.

    The commonest values, which are the kind `main` and the state `idle`, are not indexed.
    """
    lookup = partial(_lookup, scope)
    yield from (facet.lookup(scope) for facet in facets)
    if query.id_prefix:
        yield by_id_prefix("sessions", query.id_prefix)
    if query.parent_id:
        yield _CHILDREN, [query.parent_id] * 2
    for column, usual, wanted in (("kind", "main", query.kinds), ("status", "idle", query.states)):
        if wanted and usual not in wanted:
            test = f"{column} <> '{usual}' AND {column} IN ({marks(len(wanted))})"
            yield lookup(f"id FROM sessions INDEXED BY sessions_by_{column}", (test, wanted))
    if query.archived == "only":
        yield lookup("id FROM sessions INDEXED BY archived_sessions", ("archived = 1", []))


def _lookup(scope: OwnerScope, select: str, *conditions: Condition) -> Lookup:
    whose: list[Condition] = [("owner = ?", [scope.only_owner])] if scope.only_owner else []
    where, values = all_of([*conditions, *whose])
    return f"SELECT {select} WHERE {where}", values
