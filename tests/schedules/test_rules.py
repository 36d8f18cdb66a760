"""The decider alone: history, action and outcome, with no store."""

import random
from datetime import timedelta

import pytest

from minutebook.domain import limits
from minutebook.domain.schedules import events as s
from minutebook.domain.schedules import rules
from minutebook.domain.schedules.commands import Definition
from minutebook.domain.schedules.state import Schedule
from tests.domain import streams
from tests.schedules.conftest import at, refused

GRACE_SECONDS = 60


def given(**definition):
    """Created at 08:00, and by default hourly."""
    trigger = {} if "at" in definition else {"cron": "0 * * * *"}
    terms = rules.terms_of(Definition(**trigger | definition), s.Terms())
    due = rules.next_at(terms, None, at("08:00"), 60)
    header = {"id": "s", "tenant": "t", "owner": "o", "position": 1, "created_at": at("08:00")}
    return Schedule(**header, name="n", terms=terms, next_at=due)


def after(schedule, events):
    return streams.after(schedule, *events)


def ticked(schedule, now):
    """The state once nothing is due, and the events that led there."""
    events = []
    while step := rules.tick(schedule, now, f"session-{schedule.records + 1}", GRACE_SECONDS):
        schedule, events = after(schedule, step), events + step
    return schedule, events


def outline(schedule, now):
    return [
        (it.cause, it.slot) if isinstance(it, s.ScheduleFired) else (it.reason, it.slot, it.slots)
        for it in ticked(schedule, now)[1]
    ]


def updated(schedule, now, **changes):
    terms = rules.terms_of(Definition(**changes), schedule.terms)
    due = rules.next_at(terms, schedule, now, 60)
    return streams.after(schedule, s.ScheduleUpdated(name="n", terms=terms, next_at=due))


def ended(schedule, now, outcome="completed"):
    for session_id, fired in schedule.running.items():
        again = rules.retry_at(schedule, session_id, outcome, now)
        ending = {"session_id": session_id, "outcome": outcome, "retry_at": again}
        schedule = streams.after(schedule, s.FireEnded(number=fired.number, **ending))
    return schedule


def ran(schedule, now, outcome="completed"):
    return ended(ticked(schedule, now)[0], now, outcome)


def test_a_slot_fires_from_its_time_until_it_is_a_misfire():
    assert outline(given(), at("08:59:59")) == []
    assert outline(given(), at("09:00")) == [("due", at("09:00"))]
    assert outline(given(), at("09:01")) == [("due", at("09:00"))]
    assert outline(given(), at("09:01:01")) == [("catch_up", at("09:00"))]


def test_one_catch_up_stands_for_all_that_were_missed():
    assert outline(given(), at("12:30")) == [("misfire", at("09:00"), 3), ("catch_up", at("12:00"))]


def test_there_is_no_catch_up_when_a_slot_is_due_anyway():
    assert outline(given(), at("12:00:30")) == [("misfire", at("09:00"), 3), ("due", at("12:00"))]


def test_missed_slots_can_all_be_skipped():
    assert outline(given(misfire="skip"), at("12:30")) == [("misfire", at("09:00"), 4)]
    assert outline(given(misfire="skip", at=at("09:00")), at("12:30")) == [
        ("misfire", at("09:00"), 1)
    ]


def test_a_long_outage_is_recorded_in_bounded_pieces():
    most, first = limits.SKIPPED_SLOTS.value, at("08:01")
    then = first + timedelta(minutes=most)

    assert outline(given(cron="* * * * *"), then + timedelta(minutes=1, seconds=30)) == [
        ("misfire", first, most),
        ("misfire", then, 1),
        ("due", then + timedelta(minutes=1)),
    ]


def test_a_slot_is_skipped_while_a_fire_is_going():
    busy, _ = ticked(given(), at("09:00"))

    assert outline(busy, at("10:00")) == [("overlap", at("10:00"), 1)]
    assert outline(ended(busy, at("09:30")), at("10:00")) == [("due", at("10:00"))]
    with refused("run_active", "no overlap"):
        rules.fire_now(busy, at("09:30"), "session")


def test_overlap_is_bounded():
    schedule, most = given(cron="* * * * *", overlap=True), limits.RUNNING_FIRES.value
    for minute in range(1, most + 1):
        schedule, _ = ticked(schedule, at(f"08:{minute:02}"))

    assert len(schedule.running) == most
    assert outline(schedule, schedule.next_at) == [("overlap", schedule.next_at, 1)]
    with refused("run_active", f"{most} at once"):
        rules.fire_now(schedule, at("09:30"), "session")


def test_only_slots_that_fired_count_towards_max_fires():
    schedule = given(max_fires=2)
    schedule = after(schedule, rules.fire_now(schedule, at("08:30"), "manual"))
    schedule = ran(schedule, at("09:00"))  # Skipped, since the manual fire is still going.
    schedule = ran(schedule, at("10:00"))

    assert (schedule.fires, schedule.next_at) == (1, at("11:00"))
    assert ran(schedule, at("11:00")).next_at is None


def test_raising_max_fires_starts_a_finished_schedule_again():
    finished = ran(given(max_fires=1), at("09:00"))

    assert updated(finished, at("11:30"), overlap=True).next_at is None
    assert updated(finished, at("11:30"), max_fires=0).next_at == at("12:00")


def test_a_single_time_waits_for_max_fires_to_be_raised():
    moved = updated(ran(given(max_fires=1), at("09:00")), at("09:30"), at=at("15:00"))

    assert moved.next_at is None
    assert updated(moved, at("10:00"), max_fires=2).next_at == at("15:00")


@pytest.mark.parametrize("bad", [{"cron": "call Ada on 555 0100"}, {"at": at("07:00")}])
def test_a_finished_schedule_refuses_a_bad_trigger_too(bad):
    with refused("invalid_argument"):
        updated(ran(given(max_fires=1), at("09:00")), at("09:30"), **bad)


def test_an_update_keeps_a_due_slot_unless_it_changes_the_trigger():
    assert updated(given(), at("09:00:10"), overlap=True).next_at == at("09:00")
    assert updated(given(), at("09:00:10"), cron="15 * * * *").next_at == at("09:15")
    assert updated(given(), at("09:00:10"), timezone="Asia/Kolkata").next_at == at("09:30")


def test_an_update_does_not_repeat_a_single_time():
    assert updated(ran(given(at=at("09:00")), at("09:00")), at("10:00"), retries=3).next_at is None


def test_the_time_of_a_pause_has_no_slots():
    paused = after(given(), rules.pause(given()))

    assert outline(paused, at("12:00")) == []
    assert rules.pause(paused) == []
    assert rules.resume(paused, at("12:30")) == [s.ScheduleResumed(next_at=at("13:00"))]
    assert rules.resume(given(), at("12:30")) == []


def test_a_single_time_that_passed_in_a_pause_is_a_misfire():
    paused = after(given(at=at("09:00")), [s.SchedulePaused()])

    resumed = after(paused, rules.resume(paused, at("12:00")))

    assert outline(resumed, at("12:00")) == [("catch_up", at("09:00"))]


def test_retries_wait_twice_as_long_each_time_and_run_out():
    schedule, waits = given(at=at("09:00"), retries=3, retry_seconds=10, max_fires=1), []
    while now := schedule.next_at:
        schedule = ran(schedule, now, "failed")
        waits.append(schedule.next_at and (schedule.next_at - now).seconds)

    assert waits == [10, 20, 40, None]


def test_a_late_retry_is_no_misfire():
    waiting = ran(given(at=at("09:00"), retries=1, misfire="skip"), at("09:00"), "failed")

    assert outline(waiting, at("15:00")) == [("retry", at("09:01"))]


@pytest.mark.parametrize("outcome", ["completed", "cancelled"])
def test_only_a_failure_is_retried(outcome):
    assert ran(given(at=at("09:00"), retries=3), at("09:00"), outcome).next_at is None


def test_a_fire_that_was_asked_for_is_not_retried():
    done = ran(given(at=at("09:00"), retries=3), at("09:00"))

    manual = after(done, rules.fire_now(done, at("10:00"), "manual"))

    assert ended(manual, at("10:00"), "failed").next_at is None


def test_a_waiting_retry_goes_with_its_allowance_or_its_trigger():
    waiting = ran(given(at=at("09:00"), retries=2), at("09:00"), "failed")

    assert updated(waiting, at("09:00:10"), retries=1).next_at == at("09:01")
    assert updated(waiting, at("09:00:10"), retries=0).next_at is None
    moved = updated(waiting, at("09:00:10"), at=at("15:00"))
    assert outline(moved, at("15:00")) == [("due", at("15:00"))]


@pytest.mark.parametrize("seed", range(20))
def test_however_ticks_fall_each_slot_is_accounted_for_once(seed):
    chance, now, step = random.Random(seed), at("08:00"), timedelta(minutes=2)
    options = {"misfire": chance.choice(["skip", "catch_up"]), "overlap": chance.random() < 0.5}
    schedule, covered = given(cron="*/2 * * * *", **options), []
    for _ in range(40):
        now += timedelta(seconds=chance.choice([1, 30, 59, 61, 120, 500, 4000]))
        schedule, events = ticked(ended(schedule, now) if chance.random() < 0.6 else schedule, now)
        assert sum(getattr(event, "cause", "") == "catch_up" for event in events) <= 1
        for event in events:
            covered += [event.slot + step * n for n in range(getattr(event, "slots", 1))]
            assert getattr(event, "last_slot", event.slot) == covered[-1]

    assert covered == [at("08:02") + step * n for n in range((now - at("08:00")) // step)]
