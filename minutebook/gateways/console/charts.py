"""Computes the columns and rankings of the usage charts, which a template draws in SVG."""

import math
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from minutebook.api.sessions import UsageTotals
from minutebook.api.usage import UsageRow

TOKENS = {
    "input_tokens": "Input",
    "output_tokens": "Output",
    "cache_write_tokens": "Cache writes",
    "cache_read_tokens": "Cache reads",
}
SPEND = {"spend_usd": "Spend"}
_MOST_COLUMNS, _FEWEST_COLUMNS = 92, 7
_PERIODS = {1: "day", 7: "week", 28: "four weeks"}


class Column(NamedTuple):
    first_day: date
    amounts: list[float]


class Chart(NamedTuple):
    series: list[str]
    columns: list[Column]
    top: float
    """A round number that no column exceeds."""
    days: int
    """The number of days in each column."""
    period: str


class Ranked(NamedTuple):
    name: str | None
    amount: int
    percent: float
    row: UsageRow


def tokens(usage: UsageRow | UsageTotals) -> int:
    return sum(getattr(usage, name) or 0 for name in TOKENS)


def columns(
    daily: Mapping[date, UsageRow], first: date, last: date, series: Mapping[str, str]
) -> Chart:
    """Build a column chart: one column per day, or per longer period if there are too many days."""
    days = max((last - first).days + 1, min(_FEWEST_COLUMNS, last.toordinal()))
    first, needed = last - timedelta(days - 1), math.ceil(days / _MOST_COLUMNS)
    step = next((step for step in _PERIODS if step >= needed), needed)
    made = [Column(first + timedelta(n), [0.0] * len(series)) for n in range(0, days, step)]
    for day, row in daily.items():
        for index, name in enumerate(series if first <= day <= last else ()):
            made[(day - first).days // step].amounts[index] += getattr(row, name) or 0
    top = _round_up(max(sum(column.amounts) for column in made))
    return Chart([*series.values()], made, top, step, _PERIODS.get(step, f"{step:,} days"))


def ranking(rows: Sequence[UsageRow], by: str, most: int) -> list[Ranked]:
    """Return the top `most` rows: tools by number of calls, and anything else by tokens."""

    def amount(row: UsageRow) -> int:
        return row.tool_calls if by == "tool" else tokens(row)

    best = sorted(filter(amount, rows), key=amount, reverse=True)[:most]
    return [
        Ranked(getattr(it, by), amount(it), 100 * amount(it) / amount(best[0]), it) for it in best
    ]


def _round_up(amount: float) -> float:
    unit = 10.0 ** math.floor(math.log10(amount or 1))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * unit >= amount)
