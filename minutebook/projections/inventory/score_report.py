"""Summarises the scores that are in force, by name and by the dimensions that a query asks for."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from math import fsum
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from minutebook.api.scores import GetScoreReport, ScoreReport, ScoreSummary
from minutebook.domain.name_hasher import is_alias
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.schedules.timetable import zone
from minutebook.domain.scores.stored_text import is_clear_name
from minutebook.projections.engine.projection import Reader
from minutebook.projections.inventory.query import held_sessions
from minutebook.projections.inventory.scores import IN_FORCE
from minutebook.projections.query_support.owner_filter import (
    Condition,
    StoredNames,
    all_of,
    of_project,
    one_of,
    owner_condition,
)
from minutebook.projections.query_support.page_tokens import page_token, parse_page_token
from minutebook.projections.usage import calendar_periods as periods
from minutebook.store.database import Dialect
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.contents import of_many_streams

Key = tuple[Any, ...]

_PERIODS = {"day": periods.day_name, "week": periods.week_name, "month": periods.month_name}
_EVENTS_AN_ALIAS = 4
"""How many events to ask for the name behind an alias, since some may have been redacted."""


class _Sums(NamedTuple):
    scores: int
    total: float
    least: float
    most: float
    position: int
    """The position of one of the scores."""


def report(model: Reader, log: Log, scope: OwnerScope, query: GetScoreReport) -> ScoreReport:
    [start] = parse_page_token(query, query.page_token, 1) if query.page_token else [0]
    fields = ["name", "kind", "model_labelled", *dict.fromkeys(query.by), "category"]
    stored = _stored_groups(model, log, scope, query, fields)
    spelled = _names_behind_aliases(log, stored) if scope.sees_content else {}
    # Each owner has their own alias for a name, and a week has several days, so groups merge here.
    groups: defaultdict[Key, list[_Sums]] = defaultdict(list)
    totals: Counter[Key] = Counter()
    for key, sums in stored.items():
        shown = tuple(
            _PERIODS[field](it) if field in _PERIODS else spelled.get(it, it)
            for field, it in zip(fields, key, strict=True)
        )
        groups[shown].append(sums)
        totals[shown[:-1]] += sums.scores
    end = start + query.page_size
    rows = [
        _summary(dict(zip(fields, key, strict=True)), groups[key], totals[key[:-1]])
        for key in sorted(groups)[start:end]
    ]
    more = page_token(query, end) if end < len(groups) else ""
    return ScoreReport(rows=rows, next_page_token=more)


def _stored_groups(
    model: Reader, log: Log, scope: OwnerScope, query: GetScoreReport, fields: Sequence[str]
) -> dict[Key, _Sums]:
    """Groups by the names as they are stored, and by the local day in place of any period."""
    local = zone(query.timezone or "UTC")
    day = periods.day_sql("quarter", local, log.now().year)
    columns = ", ".join(day if it in _PERIODS else it for it in fields)
    numbers = ", ".join(str(number) for number, _ in enumerate(fields, start=1))
    with model.read() as tx:
        held, ids = held_sessions(tx, log, scope)
        is_held = f"(SELECT 1 FROM sessions WHERE id = session_id AND {held}) = 1"
        visible = (f"ended = {IN_FORCE} AND (deleted = 0 OR {is_held})", ids)
        filters = _filters(log, scope, query, local, model.dialect)
        where, values = all_of([owner_condition(scope), *filters, visible])
        sql = (
            f"SELECT {columns}, count(*), sum(number), min(number), max(number), max(position)"
            f" FROM scores WHERE {where} GROUP BY {numbers}"
        )
        rows = tx.execute(sql, values).fetchall()
    return {tuple(row[: len(fields)]): _Sums(*row[len(fields) :]) for row in rows}


def _filters(
    log: Log, scope: OwnerScope, query: GetScoreReport, local: ZoneInfo, dialect: Dialect
) -> Iterator[Condition]:
    names = StoredNames(log, scope)
    for field in ("name", "model", "harness", "project"):
        if given := getattr(query, field):
            # An analyst sees only aliases, and must not be able to test a guess at their names.
            if is_alias(given) or not scope.sees_content:
                stored = [given]
            elif field == "name":
                stored = [given] if is_clear_name(given) else names.aliases(given)
            else:
                stored = names.name(given)
            yield (of_project if field == "project" else one_of)(field, stored, dialect)
    for day, test in ((query.since, "quarter >= ?"), (query.until, "quarter < ?")):
        if day:
            yield test, [periods.day_start(date.fromisoformat(day).toordinal(), local)]


def _names_behind_aliases(log: Log, groups: dict[Key, _Sums]) -> dict[str, str]:
    having: defaultdict[str, list[int]] = defaultdict(list)
    for key, sums in groups.items():
        for alias in (it for it in key if isinstance(it, str) and is_alias(it)):
            having[alias].append(sums.position)
    if not having:
        return {}
    positions = {it for some in having.values() for it in some[:_EVENTS_AN_ALIAS]}
    refs = [(row.originator_id, row.originator_version) for row in log.rows.headers_at(positions)]
    contents = of_many_streams(log, refs).values()
    return {alias: name for it in contents for alias, name in (it.names or {}).items()}


def _summary(group: dict[str, Any], parts: Sequence[_Sums], of_all: int) -> ScoreSummary:
    """`of_all` counts the scores that differ from the group's in their category at most."""
    count = sum(it.scores for it in parts)
    figures = {"mean": _rounded(fsum(it.total for it in parts) / count)}
    if group["kind"] == "number":
        figures |= {"min": min(it.least for it in parts), "max": max(it.most for it in parts)}
    elif group["kind"] == "category":
        figures = {"share": _rounded(count / of_all)}
    known = {field: it for field, it in group.items() if it}
    return ScoreSummary.model_validate({**known, **figures, "count": count})


def _rounded(number: float) -> float:
    """Drops the last digits, which depend on the order in which the database added the scores."""
    return float(f"{number:.12g}")
