"""The events of a schedule. Each `next_at` is when it is due from then on, if ever."""

from datetime import datetime
from typing import Literal

from minutebook.domain.entries import Outcome
from minutebook.domain.events import Content, Facts
from minutebook.domain.runs.choices import Choices
from minutebook.domain.session.events import EventRef
from minutebook.domain.values import Model

Misfire = Literal["catch_up", "skip"]
FireCause = Literal["due", "catch_up", "manual", "retry"]
SkipReason = Literal["overlap", "misfire", "restored"]


class Terms(Model):
    """When a schedule fires, by `cron` or once `at` an instant, and how."""

    cron: str | None = None
    timezone: str = "UTC"
    at: datetime | None = None
    choices: Choices = Choices(mode="plan")
    timeout_seconds: int | None = None
    max_fires: int | None = None
    misfire: Misfire = "catch_up"
    overlap: bool = False
    retries: int = 0
    retry_seconds: int = 60
    carry_result: bool = False
    origin_session_id: str | None = None


class ScheduleDetails(Content):
    name: str = ""
    prompt: str = ""


class Defined(Facts):
    content_model = ScheduleDetails

    name: str
    terms: Terms
    next_at: datetime | None = None


class ScheduleCreated(Defined):
    """A schedule began. It creates the stream's key. `name` is a keyed digest."""

    type = "schedule.created"


class ScheduleUpdated(Defined):
    """The whole definition is now this. Its fires stay."""

    type = "schedule.updated"


class SchedulePaused(Facts):
    """It has no slots until it is resumed."""

    type = "schedule.paused"


class ScheduleResumed(Facts):
    """It has slots again, from now on."""

    type = "schedule.resumed"

    next_at: datetime | None = None


class ScheduleFired(Facts):
    """A slot became a session with a queued run, in the same commit."""

    type = "schedule.fired"

    number: int
    slot: datetime
    cause: FireCause
    session_id: str
    next_at: datetime | None = None


class ScheduleSkipped(Facts):
    """`slots` slots in a row, from `slot` to `last_slot`, got no session."""

    type = "schedule.skipped"

    number: int
    slot: datetime
    last_slot: datetime
    slots: int = 1
    reason: SkipReason
    next_at: datetime | None = None


class FireEnded(Facts):
    """A fire's run is over. `result` is its last answer, and `retry_at` a one-shot's next try."""

    type = "schedule.fire_ended"

    number: int
    session_id: str
    outcome: Outcome
    stop_reason: str | None = None
    result: EventRef | None = None
    delivered: bool = False
    retry_at: datetime | None = None


class ScheduleDeleted(Facts):
    """It is hidden and fires no more. Its sessions stay."""

    type = "schedule.deleted"
