"""A schedule's state: a fold of headers and facts."""

from datetime import datetime
from typing import Any

from minutebook.domain.events import Event, Facts
from minutebook.domain.privacy.erasure import OtherKeyDestroyed
from minutebook.domain.schedules import events as s
from minutebook.domain.session.events import EventRef
from minutebook.domain.values import Model

SHAPE = 1
"""Raise this when `Schedule` or `evolve` changes."""


class Schedule(Model):
    id: str
    tenant: str
    owner: str
    created_at: datetime
    position: int
    version: int = 1

    name: str
    terms: s.Terms
    details_version: int = 1
    next_at: datetime | None = None

    records: int = 0
    """Fires and skips, which share one numbering."""
    fires: int = 0
    """Of its slots: one that was asked for, or a retry, does not count."""
    retries: int = 0
    retrying: bool = False
    running: dict[str, s.ScheduleFired] = {}
    last_result: EventRef | None = None

    paused: bool = False
    deleted: bool = False
    key_destroyed: bool = False


def fold(schedule: Schedule | None, event: Event) -> Schedule | None:
    """The state after a recorded event; None for a stream that is not a schedule."""
    if schedule is not None:
        return evolve(schedule, event.facts).changed({"position": event.position})
    if not isinstance(event.facts, s.ScheduleCreated):
        return None
    return Schedule(
        id=event.stream_id,
        tenant=event.tenant,
        owner=event.owner,
        created_at=event.recorded_at,
        position=event.position,
        **vars(event.facts),
    )


def evolve(schedule: Schedule, facts: Facts) -> Schedule:
    version = schedule.version + 1
    fields: dict[str, Any] = {}
    match facts:
        case s.ScheduleUpdated():
            fields = vars(facts) | {"details_version": version}
            if (facts.terms.cron, facts.terms.at) != (schedule.terms.cron, schedule.terms.at):
                fields |= {"retries": 0, "retrying": False}
            elif not facts.next_at:
                fields["retrying"] = False
        case s.SchedulePaused():
            fields = {"paused": True}
        case s.ScheduleResumed():
            fields = {"paused": False, "next_at": facts.next_at}
        case s.ScheduleFired():
            fields = {
                "records": facts.number,
                "next_at": facts.next_at,
                "fires": schedule.fires + (facts.cause in ("due", "catch_up")),
                "retries": schedule.retries + (facts.cause == "retry"),
                "retrying": schedule.retrying and facts.cause == "manual",
                "running": schedule.running | {facts.session_id: facts},
            }
        case s.ScheduleSkipped():
            fields = {"records": facts.number, "next_at": facts.next_at, "retrying": False}
        case s.FireEnded():
            running = {id_: it for id_, it in schedule.running.items() if id_ != facts.session_id}
            fields = {"running": running, "last_result": facts.result or schedule.last_result}
            if facts.retry_at:
                fields |= {"next_at": facts.retry_at, "retrying": True}
        case s.ScheduleDeleted():
            fields = {"deleted": True}
        case OtherKeyDestroyed():
            fields = {"key_destroyed": True}
    return schedule.changed(fields | {"version": version})
