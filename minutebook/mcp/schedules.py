"""The tools that manage schedules.

A schedule runs its prompt unattended, so whoever edits one can do whatever its mode allows. These
tools therefore create and change only schedules in plan mode. Only a person can switch such a run
to another mode. The tools can pause any other schedule, but not change it. `default` mode is no
safer than `accept_edits`, because some agents never ask for approval by default.

Schedules are addressed by name, because a name is looked up only among the caller's own. With an
admin's token, an id would reach anyone's schedule.
"""

from functools import partial
from itertools import islice
from typing import Annotated

from pydantic import Field

from minutebook.api.schedules import Schedule
from minutebook.client.blocking import Client
from minutebook.domain import errors
from minutebook.domain.schedules.timetable import zone
from minutebook.domain.values import Count, Model, Name, Text, to_micros
from minutebook.mcp import times
from minutebook.mcp.cursors import Paged
from minutebook.mcp.paging import Offset, by_rank, cut, filled, whole
from minutebook.mcp.server import Json, Tool

_PROMPT_CHARS, _RECENT_FIRES, _PREVIEWED = 300, 5, 100
_LISTED = {"id", "name", "state", "cron", "timezone", "at", "next_at", "fires"}
_OF_A_FIRE = {"number", "state", "slot", "session_id", "stop_reason", "reason"}
_CRON = "minute hour day month weekday, as in '30 9 * * MON-FRI', or @daily and the like."
_ZONE = "An IANA zone, as in Europe/Berlin."


class Named(Model):
    name: Annotated[Name, Field(description="The schedule's name.")]


class Terms(Named):
    """The fields that an agent may set on a schedule.

    Left out on purpose: the mode; the limits, timeout, overlap and retries, which bound what a
    schedule can spend; and the origin, which would write into a session of another mode.
    """

    cron: Annotated[Name | None, Field(description=_CRON)] = None
    at: Annotated[
        Name | None, Field(description="Fire once at this ISO 8601 time, in the schedule's zone.")
    ] = None
    timezone: Annotated[Name | None, Field(description=f"{_ZONE} At first it is UTC.")] = None
    harness: Annotated[
        Name | None, Field(description="The agent to run. Needed unless only one is on offer.")
    ] = None
    workspace: Name | None = None
    model: Name | None = None
    max_fires: Annotated[Count | None, Field(description="It finishes after so many.")] = None
    carry_result: Annotated[
        bool | None, Field(description="Give each run the previous run's answer.")
    ] = None


class ListSchedules(Paged):
    """Your owner's schedules, oldest first, with long prompts cut."""


class GetSchedule(Named):
    """The whole of a schedule, and its latest fires with their sessions."""

    offset: Offset = 0


class PreviewSchedule(Model):
    """The next times at which a cron expression would fire. Nothing is saved."""

    cron: Annotated[Name, Field(description=_CRON)]
    timezone: Annotated[Name, Field(description=_ZONE)] = "UTC"
    after: Annotated[Name, Field(description="ISO 8601. By default now.")] = ""
    count: Annotated[int, Field(ge=1, le=_PREVIEWED)] = 5


class CreateSchedule(Terms):
    """Have an agent run a prompt in a new session, by `cron` or once `at` a time. It runs in plan
    mode, in which changes need a person's approval."""

    prompt: Annotated[Text, Field(description="Must stand alone: the run sees only this.")]


class UpdateSchedule(Terms):
    """Change the given fields of a schedule that is in plan mode. 0 or '' clears max_fires, the
    workspace or the model."""

    new_name: Name | None = None
    prompt: Text | None = None


class PauseSchedule(Named):
    """Stop a schedule from firing. A run that has begun goes on. If it is not in plan mode, only
    a person can resume it."""


class ResumeSchedule(Named):
    """Let a paused schedule that is in plan mode fire again."""


class DeleteSchedule(Named):
    """Delete a schedule that is in plan mode, for good. Its sessions stay."""


def tools(book: Client) -> list[Tool]:
    changing = partial(Tool, writes=True)
    return [
        Tool("list_schedules", ListSchedules, partial(_list, book)),
        Tool("get_schedule", GetSchedule, partial(_get, book)),
        Tool("preview_schedule", PreviewSchedule, partial(_preview, book)),
        changing("create_schedule", CreateSchedule, partial(_create, book)),
        changing("update_schedule", UpdateSchedule, partial(_update, book), overwrites=True),
        changing("pause_schedule", PauseSchedule, partial(_pause, book)),
        changing("resume_schedule", ResumeSchedule, partial(_resume, book)),
        changing("delete_schedule", DeleteSchedule, partial(_delete, book), overwrites=True),
    ]


def _list(book: Client, asked: ListSchedules) -> Json:
    return by_rank("schedules", asked, book.schedules(), lambda it: to_micros(it.created_at), _row)


def _get(book: Client, asked: GetSchedule) -> Json:
    it = book.get_schedule(name=asked.name)
    shown = it.model_dump(mode="json", exclude={"owner", "owner_name", "choices"})
    shown |= it.choices.model_dump(exclude_none=True)
    shown["latest_fires"] = [
        filled(fire.model_dump(mode="json", include=_OF_A_FIRE))
        for fire in islice(book.fires(it.id), _RECENT_FIRES)
    ]
    return whole(filled(shown), asked.offset)


def _preview(book: Client, asked: PreviewSchedule) -> Json:
    there = zone(asked.timezone)
    after = times.instant("after", asked.after, there)
    found = book.preview_schedule(
        asked.cron, timezone=asked.timezone, after=after, count=asked.count
    )
    return {"times": [slot.astimezone(there).isoformat() for slot in found]}


def _create(book: Client, asked: CreateSchedule) -> Json:
    terms = _terms(asked, "UTC")
    return _row(book.create_schedule(asked.name, asked.prompt, mode="plan", **terms))


def _update(book: Client, asked: UpdateSchedule) -> Json:
    it = _in_plan_mode(book, asked.name)
    changes = _terms(asked, it.timezone)
    changes.update(name=asked.new_name, prompt=asked.prompt)
    if all(value is None for value in changes.values()):
        raise errors.InvalidArgument("Give something to change.")
    if asked.prompt == it.prompt:
        del changes["prompt"]
    elif it.origin_session_id and asked.prompt is not None:
        raise errors.PermissionDenied(
            "This schedule's results go into another session, so only a person can change its "
            "prompt, with 'minutebook schedules update'."
        )
    return _row(book.update_schedule(it.id, expected_version=it.version, **changes))


def _pause(book: Client, asked: PauseSchedule) -> Json:
    return _row(book.pause_schedule(book.get_schedule(name=asked.name).id))


def _resume(book: Client, asked: ResumeSchedule) -> Json:
    it = _in_plan_mode(book, asked.name)
    return _row(book.resume_schedule(it.id, expected_version=it.version))


def _delete(book: Client, asked: DeleteSchedule) -> Json:
    it = _in_plan_mode(book, asked.name)
    book.delete_schedule(it.id, expected_version=it.version)
    return {"id": it.id, "deleted": True}


def _in_plan_mode(book: Client, name: str) -> Schedule:
    """Return the schedule, or refuse if it is not in plan mode.

    Callers must write with its version as `expected_version`, in case the mode changes meanwhile.
    """
    it = book.get_schedule(name=name)
    if it.choices.mode != "plan":
        raise errors.PermissionDenied(
            f"This schedule runs in the mode {it.choices.mode}, so these tools can only pause it. "
            "A person can change it with 'minutebook schedules'."
        )
    return it


def _terms(asked: Terms, timezone: str) -> Json:
    terms = asked.model_dump(include=Terms.model_fields.keys() - {"name"})
    return terms | {"at": times.instant("at", asked.at, zone(asked.timezone or timezone))}


def _row(it: Schedule) -> Json:
    choices = it.choices.model_dump(include={"mode", "harness", "workspace"})
    prompt = {"prompt": cut(it.prompt, _PROMPT_CHARS)}
    return filled(it.model_dump(mode="json", include=_LISTED) | choices | prompt)
