"""Methods that define and fire schedules."""

from datetime import datetime
from typing import Annotated, Literal

from minutebook.api.access import ANYONE, MANAGE, READ, READ_ACROSS_TENANT
from minutebook.api.base import AtVersion, Deleted, Listing, Query, RowsPage
from minutebook.api.declarations import DELETE, GET, PATCH, POST, ApiService, ClientCall
from minutebook.api.names import OwnerName
from minutebook.domain import limits
from minutebook.domain.runs.choices import Choices
from minutebook.domain.schedules.commands import (
    CreateSchedule,
    FireSchedule,
    PauseSchedule,
    ResumeSchedule,
    ScheduleCommand,
    UpdateSchedule,
)
from minutebook.domain.schedules.events import FireCause, Misfire, SkipReason
from minutebook.domain.values import Count, Instant, Model, Name, page_size


class Schedule(Model):
    id: str
    owner: str
    owner_name: OwnerName = None
    name: str
    prompt: str
    state: Literal["active", "paused", "finished"]
    version: int
    cron: str | None = None
    """A cron expression of five fields, or of six with the seconds first."""
    timezone: str
    """The IANA name of the cron expression's time zone. It is UTC by default."""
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
    """The number of fires that count towards max_fires. Manual fires and retries do not."""
    running: int = 0
    created_at: datetime
    as_of: datetime | None = None
    """For a query about the past, the time that the answer describes."""
    deleted: bool = False
    """Whether the schedule is deleted, but kept for auditors and admins by a legal hold."""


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
    """One fire of a schedule, or a series of consecutive scheduled times that were skipped."""

    schedule_id: str
    number: int
    state: Literal["running", "completed", "failed", "cancelled", "skipped"]
    slot: datetime
    recorded_at: datetime
    cause: FireCause | None = None
    session_id: str | None = None
    stop_reason: str | None = None
    ended_at: datetime | None = None
    """When the schedule recorded the end of the fire's run."""
    delivered: bool = False
    reason: SkipReason | None = None
    """Why the times were skipped: overlap, misfire or restored. It is absent for a fire."""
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
    """A cron expression of five fields, or of six with the seconds first."""
    timezone: Name = "UTC"
    """The IANA name of the cron expression's time zone. It is UTC by default."""
    after: Instant | None = None
    count: Annotated[int, page_size(limits.PAGE_MESSAGES)] = 5


class Preview(Model):
    times: list[datetime] = []


SCHEDULES = ApiService("ScheduleService", "schedules.proto", "Starts sessions on a timetable.")

CREATE_SCHEDULE = SCHEDULES.method(
    CreateSchedule,
    ScheduleResult,
    POST("/schedules"),
    doc="Creates a schedule, whose name must be unique for its owner. Give either `cron` with "
    "a `timezone`, or `at`. The mode is `plan` by default.",
    access=MANAGE,
    target=None,
    agent_grant="schedules",
    client=ClientCall(positional=["name", "prompt"], gives="schedule"),
)

UPDATE_SCHEDULE = SCHEDULES.method(
    UpdateSchedule,
    ScheduleResult,
    PATCH("/schedules/{schedule_id}"),
    doc="Changes a schedule and works out its next slot again. Its past fires stay. An absent "
    "field is unchanged, and zero or an empty string clears one.",
    access=MANAGE,
    target="schedule_id",
    agent_grant="schedules",
    client=ClientCall(gives="schedule"),
)

PAUSE_SCHEDULE = SCHEDULES.method(
    PauseSchedule,
    ScheduleResult,
    POST("/schedules/{schedule_id}/pause"),
    doc="Stops future fires until the schedule is resumed. A fire that is already running goes on.",
    access=MANAGE,
    target="schedule_id",
    agent_grant="schedules",
    client=ClientCall(gives="schedule"),
)

RESUME_SCHEDULE = SCHEDULES.method(
    ResumeSchedule,
    ScheduleResult,
    POST("/schedules/{schedule_id}/resume"),
    doc="Resumes a paused schedule. The slots that passed during the pause do not fire.",
    access=MANAGE,
    target="schedule_id",
    agent_grant="schedules",
    client=ClientCall(gives="schedule"),
)

DELETE_SCHEDULE = SCHEDULES.method(
    ScheduleCommand,
    Deleted,
    DELETE("/schedules/{schedule_id}"),
    name="DeleteSchedule",
    doc="Deletes a schedule and keeps its sessions. Deleting twice is not an error.",
    access=MANAGE,
    target="schedule_id",
    audits_reply=False,
    agent_grant="schedules",
    client=ClientCall(gives=None),
)

FIRE_SCHEDULE = SCHEDULES.method(
    FireSchedule,
    FireResult,
    POST("/schedules/{schedule_id}/fires"),
    doc="Fires a schedule now, even if it is paused. This changes no scheduled time, and does "
    "not count towards `max_fires`.",
    access=MANAGE,
    target="schedule_id",
    audits_reply=False,
    client=ClientCall(gives="fire"),
)

GET_SCHEDULE = SCHEDULES.method(
    GetSchedule,
    ScheduleResult,
    GET("/schedules/{schedule_id}"),
    GET("/schedule-names/{name:path}"),
    doc="Returns a schedule by its id or its name, as it is now or was in the past.",
    access=READ,
    target="schedule_id",
    agent_grant="schedules",
    client=ClientCall(positional=["schedule_id"], gives="schedule"),
)

LIST_SCHEDULES = SCHEDULES.method(
    ListSchedules,
    SchedulePage,
    GET("/schedules"),
    doc="Lists schedules with the oldest first.",
    access=READ_ACROSS_TENANT,
    target=None,
    agent_grant="schedules",
    client=ClientCall("schedules", each="schedules"),
)

GET_FIRE = SCHEDULES.method(
    GetFire,
    FireResult,
    GET("/schedules/{schedule_id}/fires/{number}"),
    doc="Returns one of a schedule's fires or skips by its number.",
    access=READ,
    target="schedule_id",
    client=ClientCall(gives="fire"),
)

LIST_FIRES = SCHEDULES.method(
    ListFires,
    FirePage,
    GET("/schedules/{schedule_id}/fires"),
    doc="Lists a schedule's fires and skips with the newest first.",
    access=READ,
    target="schedule_id",
    agent_grant="schedules",
    client=ClientCall("fires", each="fires"),
)

PREVIEW_SCHEDULE = SCHEDULES.method(
    PreviewSchedule,
    Preview,
    GET("/schedule-preview"),
    doc="Returns the next times at which a cron expression fires, according to the server's "
    "time zone data.",
    access=ANYONE,
    agent_grant="schedules",
    client=ClientCall(gives="times"),
)
