"""The models of `ScheduleService`."""

from datetime import datetime
from typing import Annotated, Literal

from minutebook.api.models import AtVersion, Listing, Query, RowsPage
from minutebook.domain import limits
from minutebook.domain.runs.choices import Choices
from minutebook.domain.schedules.events import FireCause, Misfire, SkipReason
from minutebook.domain.values import Count, Instant, Model, Name, page_size


class Schedule(Model):
    id: str
    owner: str
    name: str
    prompt: str
    state: Literal["active", "paused", "finished"]
    version: int
    cron: str | None = None
    """Five fields, or six with seconds first."""
    timezone: str
    """An IANA name; UTC by default."""
    at: datetime | None = None
    choices: Choices
    timeout_seconds: int | None = None
    max_fires: int | None = None
    misfire: Misfire
    overlap: bool = False
    retries: int = 0
    retry_seconds: int = 0
    carry_result: bool = False
    origin_session_id: str | None = None
    next_at: datetime | None = None
    fires: int = 0
    """Those that count towards max_fires."""
    running: int = 0
    created_at: datetime
    as_of: datetime | None = None
    """The instant that was asked for, or that of the version or position. Absent for the present.
    """
    deleted: bool = False
    """It is deleted, and a legal hold keeps it for auditors and admins."""


class ScheduleResult(Model):
    schedule: Schedule
    token: str = ""


class GetSchedule(AtVersion):
    schedule_id: Name = ""
    name: Name = ""


class ListSchedules(Listing):
    pass


class SchedulePage(Model):
    schedules: list[Schedule] = []
    next_page_token: str = ""


class Fire(Model):
    """A fire, or slots in a row that were skipped."""

    schedule_id: str
    number: int
    state: Literal["running", "completed", "failed", "cancelled", "skipped"]
    slot: datetime
    recorded_at: datetime
    cause: FireCause | None = None
    session_id: str | None = None
    stop_reason: str | None = None
    ended_at: datetime | None = None
    """When the end of its run was noted."""
    delivered: bool = False
    reason: SkipReason | None = None
    """For a skip: overlap, misfire or restored."""
    last_slot: datetime | None = None
    slots: int = 1


class FireResult(Model):
    fire: Fire
    token: str = ""


class GetFire(Query):
    schedule_id: Name
    number: Count


class ListFires(Query):
    schedule_id: Name
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class FirePage(Model):
    fires: list[Fire] = []
    next_page_token: str = ""


class PreviewSchedule(Model):
    cron: Name
    """Five fields, or six with seconds first."""
    timezone: Name = "UTC"
    """An IANA name; UTC by default."""
    after: Instant | None = None
    count: Annotated[int, page_size(limits.PAGE_MESSAGES)] = 5


class Preview(Model):
    times: list[datetime] = []
