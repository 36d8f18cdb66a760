"""What a caller can ask of a schedule."""

from typing import Annotated

from pydantic import Field

from minutebook.domain import limits
from minutebook.domain.runs.choices import Choices
from minutebook.domain.schedules.events import Misfire
from minutebook.domain.session.commands import Command
from minutebook.domain.values import Count, Instant, Name, Text, at_most

_Amount = Annotated[int, Field(ge=0, le=10**9)]


class Definition(Command):
    """An absent field is unchanged, or has its default. Zero or an empty text clears it."""

    name: Name | None = None
    prompt: Annotated[Text, at_most(limits.SCHEDULE_PROMPT_CHARS)] | None = None
    cron: Name | None = None
    """Five fields, or six with seconds first."""
    timezone: Name | None = None
    """An IANA name; UTC by default."""
    at: Instant | None = None
    """A single time, instead of cron."""
    choices: Choices | None = None
    """The mode is plan by default."""
    timeout_seconds: _Amount | None = None
    """From the fire, time in the queue included. By default the run's limit."""
    max_fires: _Amount | None = None
    misfire: Misfire | None = None
    overlap: bool | None = None
    retries: Annotated[int, Field(ge=0, le=10)] | None = None
    """For a single time whose run fails."""
    retry_seconds: Annotated[int, Field(ge=1, le=86_400)] | None = None
    carry_result: bool | None = None
    """Give each fire the last one's answer."""
    origin_session_id: Name | None = None
    """A session that gets each fire's result as a message."""


class CreateSchedule(Definition):
    pass


class ScheduleCommand(Command):
    schedule_id: Name
    expected_version: Count | None = None


class UpdateSchedule(Definition, ScheduleCommand):
    """An absent field is unchanged. Zero or an empty string clears one."""


# A class each, because its name tells one command from another under an idempotency key.


class PauseSchedule(ScheduleCommand):
    pass


class ResumeSchedule(ScheduleCommand):
    pass


class FireSchedule(ScheduleCommand):
    pass
