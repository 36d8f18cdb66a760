"""The usage report: prices the selected sums, and groups and pages them."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import product
from operator import attrgetter
from typing import Any
from zoneinfo import ZoneInfo

from minutebook.api.usage import LABEL, UNKNOWN_MODEL, GetUsage, UsagePage, UsageRow, dimensions_in
from minutebook.domain import errors, limits
from minutebook.domain.name_hasher import is_alias
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.schedules.timetable import zone
from minutebook.projections.engine.projection import Reader
from minutebook.projections.query_support.owner_filter import (
    Condition,
    StoredNames,
    of_project,
    one_of,
)
from minutebook.projections.query_support.page_tokens import page_token, within_a_page
from minutebook.projections.usage import calendar_periods as periods
from minutebook.projections.usage.member_groups import MemberGroups
from minutebook.projections.usage.prices import Prices
from minutebook.projections.usage.selection import ALL_TIME, Piece, Selection
from minutebook.projections.usage.stored_text import labels_behind, names_behind
from minutebook.projections.usage.totals import Total, charge
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.memberships import memberships

Key = tuple[str, ...]

_PERIODS = {"day": periods.day_name, "week": periods.week_name, "month": periods.month_name}
_COLUMNS = {"week": "day", "session": "session_id"}
"""The column that a dimension needs, if it has another name."""
_ALIASED = ("project", "model", "harness", "tool")
_TOKEN = re.compile(r"p([0-9]{1,15})\.([0-9]{1,15})\.([0-9]{1,15})\.[0-9a-f]+~([0-9a-f-]*)")


def report(
    model: Reader, log: Log, prices: Prices, scope: OwnerScope, query: GetUsage
) -> UsagePage:
    """Returns a page of groups, and the total of all of them."""
    by = dimensions_in(query.by)
    if not scope.sees_content and any(name.startswith(LABEL) for name in by):
        raise errors.PermissionDenied(
            "Labels are content, which your role may not read. Group by project or group instead."
        )
    passed, last, from_session = _resumed(query, prices)
    grouped = bool(query.group) or "group" in by
    local = zone(query.timezone or "UTC")
    columns = {"labels" if it.startswith(LABEL) else _COLUMNS.get(it, it) for it in by}
    fixed: dict[str, Any] = {
        "scope": scope,
        "prices": prices,
        "groups": MemberGroups(memberships(log, scope) if grouped else ()),
        "quarters": _quarters(query, local),
        "zone": local,
        "this_year": log.now().year,
        "columns": columns | {"group"} if grouped else columns,
        "filters": dict(_filters(query, StoredNames(log, scope), model)),
    }
    # There are too many sessions to add them all up for each page, so a page reads only its own.
    is_windowed = by[:1] == ["session"] and not query.group
    with model.read() as tx:
        selection = Selection(tx, model.dialect, **fixed)
        if is_windowed:
            everything = list(replace(selection, columns=(), groups=MemberGroups(())).pieces())
            ids = selection.first_sessions(from_session, query.page_size + 2) or [""]
            window = {"session_id": ("s.id >= ? AND s.id <= ?", [ids[0], ids[-1]])}
            pieces = list(replace(selection, filters=selection.filters | window).pieces())
        else:
            pieces = list(selection.pieces())
            if query.group:
                pieces = [it for it in pieces if query.group in selection.groups_of(it)]
            everything = pieces

    reader = replace(scope, sees_content=False) if query.aliases else scope
    names = _Names(model, log, reader, by, [*pieces, *everything])
    total, totals = Total(), defaultdict[Key, Total](Total)

    def add(piece: Piece, *to: Total) -> None:
        own = prices.of_model(scope.tenant, piece.provider, piece.model)
        rates = own.rates(piece.quarter, piece.size)
        charged = charge(piece.sums, rates, has_cost=bool(piece.has_cost))
        for each in to:
            each.add(piece.model, piece.sums, charged, piece.sign)

    for piece in everything if is_windowed else ():
        add(piece, total)
    for piece in pieces:
        groups = [query.group] if query.group else selection.groups_of(piece) or [""]
        own = [totals[key] for key in names.keys(piece, groups)] if by else []
        add(piece, *own, *[total] * (not is_windowed))

    keys = sorted((key for key, it in totals.items() if it), key=names.order)
    # The rows go on after the last one of the page before, even if new rows have come before it.
    start = (
        next((at + 1 for at, key in enumerate(keys) if _hash(key) == last), passed) if last else 0
    )
    rows = within_a_page(names.row(totals[it], it) for it in keys[start : start + query.page_size])
    more = ""
    if (end := start + len(rows)) < len(keys):
        session = keys[end - 1][0] if is_windowed else ""
        passed = sum(key[0] == session for key in keys[:end]) if is_windowed else end
        more = f"{page_token(query, passed, _hash(keys[end - 1]), _hash([prices.name]))}~{session}"
    return UsagePage(rows=rows, total=names.row(total), next_page_token=more, prices=prices.name)


class _Names:
    """Gives each piece its value in each dimension, with names in place of aliases."""

    def __init__(
        self, model: Reader, log: Log, scope: OwnerScope, by: Sequence[str], pieces: Sequence[Piece]
    ) -> None:
        self._by = by
        stored = {name for it in pieces for name in (it.project, it.model, it.tool)}
        aliases = sorted(filter(is_alias, stored)) if scope.sees_content else []
        self._spelled = names_behind(model, log, aliases)
        self._first_alias = {self._spelled[it]: it for it in aliases[::-1] if it in self._spelled}
        labelled = {it.labels: it.labelled_session for it in pieces if it.labels}
        self._labels = labels_behind(model, log, scope, labelled) if labelled else {}
        self._readers = [None if name == "group" else self._reader(name) for name in by]

    def keys(self, piece: Piece, groups: Sequence[str]) -> Iterator[Key]:
        """The keys of the rows that a piece counts in, which are several only if `groups` are."""
        return product(*([read(piece)] if read else groups for read in self._readers))

    def order(self, key: Key) -> list[str]:
        """A row keeps its place when its name is erased, so rows are ordered by their aliases."""
        named = zip(self._by, key, strict=True)
        return [self._first_alias.get(it, it) if name in _ALIASED else it for name, it in named]

    def row(self, total: Total, key: Key = ()) -> UsageRow:
        named = {name: value for name, value in zip(self._by, key, strict=False) if value}
        labels = {it.removeprefix(LABEL): named.pop(it) for it in [*named] if it.startswith(LABEL)}
        unpriced = dict.fromkeys(self._spelled.get(it, it) for it in total.unpriced_models)
        models = [it or UNKNOWN_MODEL for it in unpriced][: limits.UNPRICED_MODELS.value]
        fields = {**named, **total.fields(), "labels": labels, "unpriced_models": models}
        return UsageRow.unchecked(fields)

    def _reader(self, dimension: str) -> Callable[[Piece], str]:
        if period_name := _PERIODS.get(dimension):
            return lambda piece: period_name(piece.day)
        if dimension.startswith(LABEL):
            key = dimension.removeprefix(LABEL)
            return lambda piece: self._labels.get(piece.labels, {}).get(key, "")
        stored = attrgetter(_COLUMNS.get(dimension, dimension))
        return lambda piece: self._spelled.get(stored(piece), stored(piece))


def _filters(query: GetUsage, names: StoredNames, model: Reader) -> Iterator[tuple[str, Condition]]:
    for field in _ALIASED:
        if given := getattr(query, field):
            # A name whose content is gone is shown as its alias, so accept an alias as a filter.
            stored = [given] if is_alias(given) else names.name(given)
            condition = of_project if field == "project" else one_of
            yield field, condition(field, stored, model.dialect)


def _quarters(query: GetUsage, local: ZoneInfo) -> range:
    starts, ends = [], []
    if query.since:
        starts.append(_day("since", query.since))
    if query.until:
        ends.append(_day("until", query.until))
    if query.day:
        starts.append(_day("day", query.day))
        ends.append(starts[-1] + 1)
    if query.month:
        starts.append(_day("month", f"{query.month}-01", "a month, such as 2026-03"))
        ends.append(periods.first_day(periods.month_of(starts[-1]) + 1))
    return range(
        periods.day_start(max(starts), local) if starts else ALL_TIME.start,
        periods.day_start(min(ends), local) if ends else ALL_TIME.stop,
    )


def _day(field: str, given: str, wanted: str = "a whole day, such as 2026-03-01") -> int:
    try:
        return date.fromisoformat(given).toordinal()
    except ValueError:
        raise errors.InvalidArgument(f"{field}: give {wanted}.", field=field) from None


def _hash(key: Sequence[str]) -> int:
    """Stands for a key in a page token, which must not hold names, since they can be content."""
    return int.from_bytes(hashlib.sha256(repr(tuple(key)).encode()).digest()[:5]) + 1


def _resumed(query: GetUsage, prices: Prices) -> tuple[int, int, str]:
    """Returns how many rows to pass over, the hash of the last one, and the session to start at."""
    if not query.page_token:
        return 0, 0, ""
    if not (found := _TOKEN.fullmatch(query.page_token)):
        raise errors.CursorMalformed
    passed, last, priced_with = map(int, found.groups()[:3])
    if query.page_token != f"{page_token(query, passed, last, priced_with)}~{found[4]}":
        raise errors.CursorMalformed
    if priced_with != _hash([prices.name]):
        raise errors.CursorExpired("The prices have changed since the first page; start again.")
    return passed, last, found[4]
