"""Reads the sums that a report needs, from the monthly totals wherever it can.

A whole month is read from `usage_months`. That cannot be done for a model whose price changed in
the month or a person who changed groups in it, so these are read from `usage_amounts`. So are the
hours by which a local month differs from the month in UTC, which are added or subtracted.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from zoneinfo import ZoneInfo

import orjson

from minutebook.domain.messages import Usage
from minutebook.domain.owner_scope import OwnerScope
from minutebook.projections.query_support.owner_filter import Condition, all_of, one_of
from minutebook.projections.usage import amounts
from minutebook.projections.usage.amounts import COLUMNS, MonthsBy
from minutebook.projections.usage.calendar_periods import (
    QUARTERS_A_DAY,
    day_sql,
    day_start,
    first_day,
    utc_month_of,
)
from minutebook.projections.usage.member_groups import MemberGroups, micros_at
from minutebook.projections.usage.prices import ModelPrices, Prices
from minutebook.projections.usage.session_changes import Response
from minutebook.store.database import Dialect, Transaction, lookup

ALL_TIME = range(-(2**40), 2**40)

_NAMES = ("owner", "project", "harness", "tool", "session_id", "labels")
_IN_MONTHS = {"owner", "project", "harness", "model", "month", "group"}
_PRICED_BY = "provider, model, size, has_cost"
_SUMS = ", ".join(f"CAST(sum({column}) AS bigint)" for column in COLUMNS)
_SUMS_AT = -len(COLUMNS)
_MODELS = f"""
    SELECT DISTINCT month, provider, model FROM usage_months
    WHERE tenant = ? AND kept_by = {MonthsBy.PROJECT} AND month >= ? AND month <= ?
"""
# CROSS JOIN makes SQLite read the tables in this order.
_BY_TIME = (
    "usage_amounts AS a CROSS JOIN usage_sessions AS s WHERE a.tenant = ? AND s.id = session_id"
)
_BY_SESSION = "usage_sessions AS s CROSS JOIN usage_amounts WHERE session_id = s.id"
_SESSIONS_THEN = """
    SELECT DISTINCT session_id, quarter FROM {keys} CROSS JOIN usage_amounts AS a
    WHERE a.tenant = column3 AND quarter = CAST(column2 AS bigint)
    AND (SELECT owner FROM usage_sessions WHERE id = session_id) = column1
"""


class Piece(NamedTuple):
    """Usage with the same names, rates and groups. A name that was not asked for is empty."""

    owner: str
    project: str
    harness: str
    tool: str
    session_id: str
    labels: str
    labelled_session: str
    """A session that has the `labels`."""
    day: int
    """A local day that is in the same day, week or month, whichever was asked for."""
    provider: str
    model: str
    size: int
    has_cost: int
    quarter: int
    sums: Sequence[int]
    sign: int = 1
    micros: int | None = None
    """The time that decides the owner's groups, if it is not the end of the quarter."""


@dataclass(frozen=True)
class Selection:
    tx: Transaction
    dialect: Dialect
    scope: OwnerScope
    prices: Prices
    groups: MemberGroups
    """It is empty unless the report is by group or for a group."""
    quarters: range
    zone: ZoneInfo
    this_year: int
    columns: Collection[str]
    """What to tell apart: any of `_NAMES`, `model`, `group`, `day` and `month`."""
    filters: dict[str, Condition]
    """By the column that each tests."""

    def pieces(self) -> Iterator[Piece]:
        models = self._models_by_month()
        timed = sorted({m for own in models.values() for m, it in own if it.varies_within_a_day})
        if {*self.columns, *self.filters} <= _IN_MONTHS:
            yield from self._by_month(models, timed)
        else:
            yield from self._detailed(self.quarters, timed)
        yield from self._before_moves()

    def first_sessions(self, start: str, count: int) -> list[str]:
        """The ids of the first sessions that have any of the usage, from the id `start` on."""
        whose, who = self._whose("s")
        where, values = all_of([*self.filters.values(), _within(self.quarters)])
        used = f"SELECT 1 FROM usage_amounts WHERE session_id = s.id AND is_copy = 0 AND {where}"
        sql = (
            f"SELECT id FROM usage_sessions AS s WHERE {whose} AND id >= ? AND EXISTS ({used})"
            " ORDER BY id LIMIT ?"
        )
        return [id_ for (id_,) in self.tx.execute(sql, [*who, start, *values, count]).fetchall()]

    def _models_by_month(self) -> dict[int, list[tuple[str, ModelPrices]]]:
        """The tenant's models, in the UTC months that the report touches and their neighbours."""
        latest = day_start(first_day(10_000 * 12)) - 1
        bounds = (self.quarters.start, self.quarters.stop)
        first, last = (utc_month_of(min(max(it, 0), latest)) for it in bounds)
        rows = self.tx.execute(_MODELS, [self.scope.tenant, first - 1, last + 1]).fetchall()
        found: dict[int, list[tuple[str, ModelPrices]]] = {}
        for month, provider, model in rows:
            prices = self.prices.of_model(self.scope.tenant, provider, model)
            found.setdefault(month, []).append((model, prices))
        return found

    def _by_month(
        self, models: dict[int, list[tuple[str, ModelPrices]]], timed: list[str]
    ) -> Iterator[Piece]:
        steady: list[int] = []
        edges: Counter[tuple[int, int, int]] = Counter()
        for month in sorted({month + step for month in models for step in (-1, 0, 1)}):
            days = first_day(month), first_day(month + 1)
            day = days[0] if "month" in self.columns else 0
            start, end = (day_start(it, self.zone) for it in days)
            if start < self.quarters.start or end > self.quarters.stop:
                part = range(max(start, self.quarters.start), min(end, self.quarters.stop))
                yield from self._detailed(part, timed, day)
                continue
            utc = range(*map(day_start, days))
            # Unless the months are told apart, the edges of two neighbours cancel out.
            for since, until in ((start, utc.start), (utc.stop, end)):
                edges[min(since, until), max(since, until), day] += 1 if since < until else -1
            if month not in models:
                continue
            repriced = [m for m, it in models[month] if not it.is_steady(utc.start, utc.stop)]
            others: list[Condition] = []
            if repriced:
                sql, values = one_of("model", repriced, self.dialect)
                yield from self._detailed(utc, timed, day, (sql, values))
                others.append((f"NOT ({sql})", values))
            if movers := self.groups.movers(utc.start, utc.stop):
                # Reading only these people's sessions avoids a scan of everyone's month.
                theirs = replace(self, scope=replace(self.scope, owners=frozenset(movers)))
                yield from theirs._detailed(utc, timed, day, *others)
                sql, values = one_of("owner", movers, self.dialect)
                others.append((f"NOT ({sql})", values))
            if others:
                yield from self._monthly([month], *others)
            else:
                steady.append(month)
        yield from self._monthly(steady)
        for (since, until, day), sign in edges.items():
            for piece in self._detailed(range(since, until), timed, day) if sign else ():
                yield piece._replace(sign=sign)

    def _monthly(self, months: Sequence[int], *more: Condition) -> Iterator[Piece]:
        days = {month: first_day(month) for month in months}
        starts = {month: day_start(day) for month, day in days.items()}
        names = self._names()
        apart: list[Condition] = [(name, ()) for name in self._named()]
        if "group" in self.columns and "owner" not in self.columns:
            # Any one of the owners who are in the same groups can stand for them all.
            names = names.replace("owner", "min(owner)")
            queries = [([it], [self._which_groups(starts[it]), *apart[1:]]) for it in months]
        else:
            queries = [([*months], [*apart])] if months else []
        where, values = all_of([self._whose("m"), *self.filters.values(), *more])
        for some, keys in queries:
            sql = (
                f"SELECT {names}, {_PRICED_BY}, month, {_SUMS} FROM usage_months AS m"
                f" WHERE tenant = ? AND kept_by = {self._months_by()}"
                f" AND month IN ({', '.join(map(str, some))}) AND {where}"
                f" GROUP BY {', '.join(['month', *(key for key, _ in keys), _PRICED_BY])}"
            )
            for row in self.tx.execute(
                sql, [self.scope.tenant, *values, *all_of(keys)[1]]
            ).fetchall():
                when = row[_SUMS_AT - 1]
                yield Piece._make(
                    (*row[:6], "", days[when], *row[6:10], starts[when], row[_SUMS_AT:], 1, None)
                )

    def _months_by(self) -> MonthsBy:
        if self.scope.owners is None and "owner" not in self._named():
            return MonthsBy.PROJECT
        asked = {*self.columns, *self.filters}
        return MonthsBy.BOTH if asked & {"project", "harness"} else MonthsBy.OWNER

    def _which_groups(self, quarter: int) -> Condition:
        """An expression that has one value for all owners who are in the same groups."""
        tests = [one_of("owner", owners, self.dialect) for owners in self.groups.alike(quarter)]
        cases = " ".join(f"WHEN {sql} THEN {number}" for number, (sql, _) in enumerate(tests))
        return f"CASE {cases} END" if tests else "tenant", all_of(tests)[1]

    def _detailed(
        self, quarters: range, timed: Sequence[str], day: int | None = None, *more: Condition
    ) -> Iterator[Piece]:
        """Reads `usage_amounts`. If a `day` is given, all pieces count under that day."""
        if not quarters:
            return
        conditions = [_within(quarters), *self.filters.values(), *more]
        if self.scope.owners is None and "session_id" not in self.filters:
            source, whose = _BY_TIME, [self.scope.tenant]
        else:
            source, whose = _BY_SESSION, []
            conditions.append(self._whose("s"))
        where, values = all_of(conditions)
        is_dated = day is None and not {"day", "month"}.isdisjoint(self.columns)
        # Prices and groups change at midnight in UTC, except for these models and on these days.
        is_timed, models = one_of("model", timed, self.dialect) if timed else ("1 = 0", ())
        moves = sorted({day for _, day in self.groups.moves_within(QUARTERS_A_DAY)}) or [-1]
        utc_day = f"quarter / {QUARTERS_A_DAY}"
        period = (
            f"CASE WHEN {is_timed} OR {utc_day} IN ({', '.join(map(str, moves))})"
            f" THEN quarter ELSE -1 - {utc_day} END"
        )
        labelled = "min(s.id)" if "labels" in self.columns else "''"
        sql = (
            f"SELECT {self._names()}, {labelled}, {self._local_day() if is_dated else day or 0},"
            f" {_PRICED_BY}, min(quarter), {_SUMS} FROM {source} AND is_copy = 0 AND {where}"
            f" GROUP BY {', '.join([*self._named(), *['8'] * is_dated, _PRICED_BY, period])}"
        )
        for row in self.tx.execute(sql, [*whose, *values, *models]).fetchall():
            yield Piece._make((*row[:_SUMS_AT], row[_SUMS_AT:], 1, None))

    def _before_moves(self) -> Iterator[Piece]:
        """Gives a response its own time, if its owner changed groups in the same quarter.

        It is subtracted from the groups at the quarter's end, and added to those of its own time.
        """
        moves = [it for it in self.groups.moves_within(1) if it[1] in self.quarters]
        if not moves or "tool" in self.filters:
            return
        keys = [(owner, quarter, self.scope.tenant) for owner, quarter in moves]
        found = list(lookup(self.tx, _SESSIONS_THEN, keys))
        where, values = all_of([("1 = 1", ()), *self.filters.values()])
        names = ", ".join(it if it in self._named() and it != "tool" else "''" for it in _NAMES)
        sql = (
            f"SELECT {names}, s.id, {self._local_day()}, paid_until,"
            f" {', '.join(f'r.{it}' for it in Response._fields)}"
            " FROM usage_sessions AS s CROSS JOIN usage_responses AS r"
            f" WHERE s.id = ? AND session_id = s.id AND quarter = ? AND {where}"
        )
        for key in found:
            for row in self.tx.execute(sql, [*key, *values]).fetchall():
                it, sums = Response(*row[9:]), amounts.zeros()
                amounts.add_usage(sums, Usage.model_validate_json(it.usage), 1)
                has_cost = it.is_paid_for(orjson.loads(row[8]))
                priced_by = (it.provider, it.model, it.size, has_cost, it.quarter)
                piece = Piece._make((*row[:8], *priced_by, sums, -1, None))
                yield from (piece, piece._replace(sign=1, micros=it.happened_at))

    def groups_of(self, piece: Piece) -> list[str]:
        micros = micros_at(piece.quarter + 1) - 1 if piece.micros is None else piece.micros
        return self.groups.at(piece.owner, micros)

    def _local_day(self) -> str:
        return day_sql("quarter", self.zone, self.this_year)

    def _named(self) -> list[str]:
        wanted = {*self.columns, "owner"} if "group" in self.columns else self.columns
        return [name for name in _NAMES if name in wanted]

    def _names(self) -> str:
        return ", ".join(name if name in self._named() else "''" for name in _NAMES)

    def _whose(self, table: str) -> Condition:
        if self.scope.owners is None:
            return f"{table}.tenant = ?", [self.scope.tenant]
        return one_of(f"{table}.owner", sorted(self.scope.owners), self.dialect)


def _within(quarters: range) -> Condition:
    return "quarter >= ? AND quarter < ?", [quarters.start, quarters.stop]
