"""Turns the quarters of an hour that usage is kept by into a time zone's days, weeks and months.

A day is numbered as `date.toordinal` does, and a month by the months since the year 0.
"""

from bisect import bisect_left
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from minutebook.domain.counting.attribution import QUARTER, quarter_of, start_of

QUARTERS_A_DAY = timedelta(days=1) // QUARTER
_FIRST_YEAR = 1970
"""Earlier times get the offset that their zone had at the start of this year."""
_LAST_DAY = date.max.toordinal()


@lru_cache(maxsize=64)
def day_sql(column: str, zone: ZoneInfo, this_year: int) -> str:
    """An expression for the local day of a quarter."""

    def offset(quarter: int) -> int:
        return (start_of(quarter).astimezone(zone).utcoffset() or timedelta()) // QUARTER

    first, last = (quarter_of(datetime(y, 1, 1, tzinfo=UTC)) for y in (_FIRST_YEAR, this_year + 2))
    earliest = before = offset(first)
    changes = []
    for start in range(first, last, QUARTERS_A_DAY):
        day = range(start, start + QUARTERS_A_DAY + 1)
        if (after := offset(day[-1])) != before:
            at = day[bisect_left(day, True, key=lambda it: offset(it) != offset(start))]
            changes.append(f"WHEN {column} >= {at} THEN {after}")
            before = after
    shift = f"CASE {' '.join(reversed(changes))} ELSE {earliest} END" if changes else earliest
    return f"(({column} + {shift}) / {QUARTERS_A_DAY} + 1)"


def day_start(day: int, zone: tzinfo = UTC) -> int:
    """The quarter in which a local day begins."""
    like = date.fromordinal(min(max(day, date(_FIRST_YEAR, 1, 1).toordinal()), _LAST_DAY))
    offset = datetime.combine(like, time(), zone).utcoffset() or timedelta()
    return (day - 1) * QUARTERS_A_DAY - offset // QUARTER


def first_day(month: int) -> int:
    """The month's first day. For a month that no date is in, it is the nearest day to one."""
    year, number = divmod(month, 12)
    if not date.min.year <= year <= date.max.year:
        return 0 if year < date.min.year else _LAST_DAY + 1
    return date(year, number + 1, 1).toordinal()


@lru_cache(maxsize=4096)
def month_of(day: int) -> int:
    found = date.fromordinal(day)
    return found.year * 12 + found.month - 1


def utc_month_of(quarter: int) -> int:
    return month_of(quarter // QUARTERS_A_DAY + 1)


def day_name(day: int) -> str:
    return date.fromordinal(day).isoformat()


def week_name(day: int) -> str:
    """The ISO 8601 week, which begins on a Monday, as in `2026-W10`."""
    year, week, _ = date.fromordinal(day).isocalendar()
    return f"{year:04}-W{week:02}"


def month_name(day: int) -> str:
    return day_name(max(day, 1))[:7]
