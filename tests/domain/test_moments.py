from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from minutebook.domain.errors import InvalidArgument
from minutebook.domain.time_parser import parse

NOW, BERLIN = datetime(2026, 3, 29, 22, 30, tzinfo=UTC), ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    ("typed", "in_utc"),
    [
        ("2026-03-01", "2026-02-28 23:00"),
        (" 2026-03-01 9:30 ", "2026-03-01 08:30"),
        ("2026-03-01 at 09:30", "2026-03-01 08:30"),
        ("2026-03-01t09:30z", "2026-03-01 09:30"),
        ("2026-03-01 09:30 UTC", "2026-03-01 09:30"),
        ("2026-03-01T09:30:00.5+05:30", "2026-03-01 04:00"),
        ("2026-03-01T09:30 05:30", "2026-03-01 04:00"),
        ("2026-03-01 09:30:00 -0500", "2026-03-01 14:30"),
        ("2026-03-01 09:30:00 +0100", "2026-03-01 08:30"),
        ("now", "2026-03-29 22:30"),
        ("2h ago", "2026-03-29 20:30"),
        ("1h30m ago", "2026-03-29 21:00"),
        ("1 day, 2 hours and 30 minutes ago", "2026-03-28 20:00"),
        ("An hour ago", "2026-03-29 21:30"),
        ("1.5 Days ago", "2026-03-28 10:30"),
        ("today", "2026-03-29 22:00"),
        ("yesterday", "2026-03-28 23:00"),
        ("Yesterday at 14:00", "2026-03-29 12:00"),
        ("0:15", "2026-03-29 22:15"),
        ("10m", "2026-03-29 22:20"),
        ("1h 30m", "2026-03-29 21:00"),
        ("yesterday 2pm", "2026-03-29 12:00"),
        ("12:15 AM", "2026-03-29 22:15"),
        ("2026-03-01 12pm", "2026-03-01 11:00"),
        ("monday", "2026-03-29 22:00"),
        ("last monday", "2026-03-22 23:00"),
        ("Fri at 9:30", "2026-03-27 08:30"),
        ("Mar 1, 2026, 09:30:15", "2026-03-01 08:30"),
        ("1 March 2026, 9:30 pm", "2026-03-01 20:30"),
        ("20260301T0930Z", "2026-03-01 09:30"),
    ],
)
def test_a_time_is_read_as_people_type_it(typed, in_utc):
    assert f"{parse(typed, NOW, BERLIN).astimezone(UTC):%F %H:%M}" == in_utc


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "soon",
        "2",
        "13pm",
        "last month",
        "30 Feb 2026",
        "03/04/2026",
        "2026-13-01",
        "25:00",
        "2 months ago",
        "9" * 30 + "w ago",
        "0001-01-01T00:00+14:00",
        "1h " * 99,
    ],
)
def test_anything_else_is_refused_with_the_forms_that_work(typed):
    with pytest.raises(InvalidArgument, match="2h ago"):
        parse(typed, NOW, BERLIN)


@pytest.mark.parametrize("typed", ["10m", "monday"])
def test_a_time_with_no_direction_is_not_taken_for_the_past_where_the_future_is_meant(typed):
    with pytest.raises(InvalidArgument):
        parse(typed, NOW, BERLIN, looking_back=False)
