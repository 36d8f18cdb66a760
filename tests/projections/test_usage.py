from collections import Counter
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from random import Random
from zoneinfo import ZoneInfo

import pytest

from minutebook.api.events import ReadLog
from minutebook.api.usage import DIMENSIONS, GetUsage
from minutebook.host.settings import Settings
from minutebook.host.store import open_log
from minutebook.projections.engine.sqlite_tables import ModelFile
from minutebook.projections.usage import projection as usage
from minutebook.projections.usage import query as usage_report
from minutebook.projections.usage.prices import Prices
from minutebook.store.owner_directory import caller_for
from minutebook.stream.log_pages import read_log
from tests.api.calls import refused
from tests.projections.entries import assistant, call, result, session_with
from tests.projections.spending import (
    PRICED,
    TOKENS,
    ended,
    every_event,
    expected,
    fail_unstarted,
    on,
    report,
    run,
    spend,
)

TABLES = ("usage_sessions", "usage_amounts", "usage_responses", "usage_runs", "usage_aliases")
TABLES += ("usage_months",)


def rows(book, *by, **filters):
    return [
        row.model_dump(exclude_defaults=True, exclude={*PRICED})
        for row in book.usage(by=by, **filters)
    ]


def test_what_was_never_reported_is_not_a_zero(book):
    assert rows(book) == [{}]
    session_with(book, report(input_tokens=0, output_tokens=5))
    assert rows(book) == [{"input_tokens": 0, "output_tokens": 5}]


def test_a_correction_lands_on_the_day_and_model_of_its_response(book):
    session = session_with(book, on(1, report("r", "small", input_tokens=90, output_tokens=1)))
    assert rows(book) == [{"input_tokens": 90, "output_tokens": 1}]

    book.append(session, on(2, report("r", "large", input_tokens=10, cost_usd=0.5)))

    place = {"day": "2026-03-01", "model": "small"}
    assert rows(book, "day", "model") == [
        place | {"input_tokens": 10, "output_tokens": 1, "cost_usd": 0.5}
    ]


def test_a_run_fails_where_it_began(book):
    session_with(book, on(1, run("small")), assistant("Hm", model="large"), on(2, ended("failed")))
    assert rows(book, "day", "model") == [
        {"day": "2026-03-01", "model": "small", "runs": 1, "failed_runs": 1}
    ]


def test_a_run_that_fails_before_it_starts_is_a_run_and_one_cancelled_by_then_is_not(book):
    session = book.create_session().id
    book.prompt(session, "Never mind", harness="echo")
    book.cancel_run(session)
    assert rows(book) == [{}]
    fail_unstarted(book, session)
    assert rows(book) == [{"runs": 1, "failed_runs": 1}]


def test_copies_count_nowhere_and_a_fork_counts_only_its_own(book):
    parent = session_with(book, report("r", input_tokens=7), call("a"))
    copies = [report("r", input_tokens=7), report(inherited=True, input_tokens=100)]
    copies += [call("b") | {"inherited": True}, call("c") | {"visibility": "context"}]
    book.append(book.fork_session(parent).id, [*copies, report(input_tokens=1)])
    assert rows(book) == [{"input_tokens": 8, "tool_calls": 1}]


def test_a_day_is_in_utc_and_never_later_than_the_recording(book):
    evening = datetime(2026, 3, 1, 20, tzinfo=timezone(timedelta(hours=-8)))
    times = [datetime.min.replace(tzinfo=UTC), evening, datetime.max.replace(tzinfo=UTC)]
    session_with(book, *(report(input_tokens=1) | {"occurred_at": time} for time in times))
    today = every_event(book)[-1].recorded_at.date().isoformat()
    assert [row["day"] for row in rows(book, "day")] == ["0001-01-01", "2026-03-02", today]


def test_filters_narrow_the_rows_and_the_total(book):
    daily = [on(day, report(model="small", input_tokens=10**day)) for day in (1, 2, 3)]
    session_with(book, *daily, project="shop", harness="pi")
    session_with(book, call("a", "b"), result("a", failed=True), call("c", name="read"))

    assert rows(book, since=date(2026, 3, 2), until="2026-03-03") == [{"input_tokens": 100}]
    assert rows(book, day="2026-03-01") == [{"input_tokens": 10}]
    for only in ({"project": "shop"}, {"harness": "pi"}, {"model": "small"}):
        assert rows(book, **only) == [{"input_tokens": 1110}]
    assert rows(book, tool="bash") == [{"tool_calls": 2, "failed_tool_calls": 1}]
    assert rows(book, owner=rows(book, "owner")[0]["owner"]) == rows(book)
    with refused("owner_not_found"):
        rows(book, "day", owner="someone else")


def test_sums_past_64_bits_neither_stall_the_model_nor_lose_a_nano_dollar(book):
    most = [report(f"r{n}", input_tokens=10**13, cost_usd=1e9) for n in range(40)]
    session = session_with(book, *most, report(cost_usd=1e-9))
    assert rows(book) == [{"input_tokens": 4 * 10**14, "cost_usd": 4e10}]

    book.append(session, [report(f"r{n}", input_tokens=1, cost_usd=0) for n in range(40)])
    assert rows(book) == [{"input_tokens": 40, "cost_usd": 1e-9}]
    with refused("invalid_argument"):
        book.append(session, report(cost_usd=float("nan")))


def test_names_are_spelled_out_until_deletion_and_spending_outlives_it(book):
    names = {"project": "My shop", "model": "Big model", "tool": "Run it"}
    used = call("a", name="Run it") | {"model": "Big model"}
    session = session_with(book, used, report(input_tokens=3), project="My shop")
    assert rows(book, *names, **names) == [names | {"tool_calls": 1}]
    fork = book.fork_session(session).id

    book.delete_session(session)
    [row] = rows(book, *names, **names)
    assert (row["project"], row["tool"][0]) == ("My shop", "#")
    assert rows(book, tool=row["tool"]) == [{"tool_calls": 1}]

    book.delete_session(fork)
    assert [row["project"][0] for row in rows(book, "project")] == ["#"]
    assert rows(book) == [{"input_tokens": 3, "tool_calls": 1}]


def test_a_page_token_survives_new_groups_and_fits_only_its_query(book):
    session = session_with(book, *(report(model=name, input_tokens=1) for name in "bcd"))
    first = book.usage_page(by=["model"], page_size=2)
    book.append(session, report(model="a", input_tokens=1))
    second = book.usage_page(by=["model"], page_size=2, page_token=first.next_page_token)

    assert [row.model for row in first.rows + second.rows] == ["b", "c", "d"]
    assert (first.total.input_tokens, second.next_page_token) == (3, "")
    for by, token in ((["day"], first.next_page_token), (["model"], "é~é"), ([], "p1")):
        with refused("cursor_malformed"):
            book.usage_page(by=by, page_token=token)


def test_another_owner_sees_neither_the_usage_nor_the_events(book, tmp_path):
    session_with(book, report(input_tokens=3))
    with closing((log := open_log(Settings.load())).database):
        other = caller_for(log, "default", "home", "other").scope
        with closing(built(log, tmp_path / "usage", [log.read(0, 100)])) as file:
            page = usage_report.report(file, log, Prices(), other, GetUsage(by=["owner"]))
        assert (page.rows, page.total.input_tokens) == ([], None)
        assert [e.type for e in read_log(log, other, ReadLog()).events] == ["owner.registered"]
        with refused("cursor_malformed"):
            read_log(log, other, ReadLog(after=book.read_log().cursor))


@pytest.mark.parametrize("seed", range(3))
def test_every_grouping_agrees_with_a_slow_model_and_with_the_session_rows(book, seed):
    random = Random(seed)
    spend(book, random, 120)
    events = every_event(book)

    for size in range(len(DIMENSIONS) + 1):
        by = random.sample(DIMENSIONS, size)
        others = {*DIMENSIONS, *PRICED, "labels", "owner_name"} - set(by)
        assert [row.model_dump(exclude=others) for row in book.usage(by=by)] == expected(events, by)
    [total], sessions = book.usage(), list(book.sessions())
    for name in (*TOKENS, "cost_usd"):
        assert getattr(total, name) == round(sum(getattr(s.usage, name) or 0 for s in sessions), 9)
    assert total.tool_calls == sum(session.tool_call_count for session in sessions)


@pytest.mark.parametrize("seed", range(2))
def test_neither_batching_nor_the_order_of_streams_changes_a_row(book, tmp_path, seed):
    random = Random(seed)
    book.delete_session(spend(book, random, 80)[0])
    session_with(book, call("a", name="Run it"), call("b", name="Run it"), project="My shop")
    with closing((log := open_log(Settings.load())).database):
        events, tables = log.read(0, 10_000), []
        turns = random.sample([event.stream_id for event in events], len(events))
        streams = {id_: iter([e for e in events if e.stream_id == id_]) for id_ in set(turns)}
        mixed = [next(streams[id_]) for id_ in turns]
        for size, order in ((len(events), events), (1, events), (7, mixed)):
            batches = [order[start : start + size] for start in range(0, len(order), size)]
            with closing(built(log, tmp_path / str(size), batches)) as file:
                tables.append([sorted(file.rows(f"SELECT * FROM {table}")) for table in TABLES])
    assert tables[0] == tables[1] == tables[2]


def built(log, folder, batches):
    folder.mkdir()
    file = ModelFile(usage.PROJECTION, folder)
    file.open(lambda _tx: False)
    for batch in batches:
        with file.write() as tx:
            usage.project(tx, batch, log)
    return file


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("America/Los_Angeles", date(2025, 3, 9)),
        ("America/Santiago", date(2025, 4, 6)),  # The clocks go back across midnight.
        ("America/Havana", date(2025, 3, 9)),  # The day has no midnight.
        ("America/St_Johns", date(2025, 11, 2)),
        ("Asia/Kathmandu", date(2025, 1, 1)),
        ("Australia/Lord_Howe", date(2025, 10, 5)),
        ("Pacific/Chatham", date(2025, 4, 6)),
        ("Pacific/Apia", date(2011, 12, 31)),  # The day before never happened.
    ],
)
def test_days_and_their_bounds_are_those_of_the_time_zone(book, zone, change):
    start = datetime(*change.timetuple()[:3], tzinfo=UTC) - timedelta(days=1)
    quarters = [start + timedelta(minutes=15 * number) for number in range(3 * 96)]
    times = [*quarters, *(it - timedelta(microseconds=1) for it in quarters)]
    session_with(book, *(report(input_tokens=1) | {"occurred_at": time} for time in times))
    days = Counter(time.astimezone(ZoneInfo(zone)).date() for time in times)

    first = book.usage_page(by=["day"], timezone=zone, page_size=2)
    rest = book.usage_page(by=["day"], timezone=zone, page_token=first.next_page_token)
    assert [(row.day, row.input_tokens) for row in first.rows + rest.rows] == [
        (day.isoformat(), count) for day, count in sorted(days.items())
    ]
    for bounds in ({"day": change}, {"since": change, "until": change + timedelta(days=1)}):
        assert rows(book, timezone=zone, **bounds) == [{"input_tokens": days[change]}]


@pytest.mark.parametrize("zone", ["Mars/Olympus", "+02:00", "../etc/passwd", "America", "UTC'"])
def test_an_unknown_time_zone_is_refused(book, zone):
    with refused("invalid_argument"):
        rows(book, timezone=zone)
