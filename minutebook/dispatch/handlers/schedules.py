"""What the schedule service's methods do."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable, Mapping
from itertools import islice
from typing import Any

from minutebook.api import schedules as m
from minutebook.api.base import Deleted
from minutebook.api.schedules import (
    CREATE_SCHEDULE,
    DELETE_SCHEDULE,
    FIRE_SCHEDULE,
    GET_FIRE,
    GET_SCHEDULE,
    LIST_FIRES,
    LIST_SCHEDULES,
    PAUSE_SCHEDULE,
    PREVIEW_SCHEDULE,
    RESUME_SCHEDULE,
    UPDATE_SCHEDULE,
)
from minutebook.commands.executor import Done
from minutebook.commands.schedules.commands import ScheduleCommands
from minutebook.dispatch.handlers.base import Handler, Handlers
from minutebook.domain.events import Caller
from minutebook.domain.schedules import timetable
from minutebook.domain.schedules.commands import FireSchedule, ScheduleCommand
from minutebook.domain.schedules.state import Schedule
from minutebook.projections.engine.read_model import ModelView, ReadModel
from minutebook.projections.inventory import schedules
from minutebook.projections.query_support import past
from minutebook.store.log.event_log import Log
from minutebook.stream import cursors


class Scheduling:
    def __init__(
        self, log: Log, commands: ScheduleCommands, models: Mapping[str, ReadModel]
    ) -> None:
        self._log = log
        self._commands = commands
        self._models = models

    def handlers(self) -> Handlers:
        return {
            CREATE_SCHEDULE: self._with_row(self._commands.create),
            UPDATE_SCHEDULE: self._with_row(self._commands.update),
            PAUSE_SCHEDULE: self._with_row(self._commands.pause),
            RESUME_SCHEDULE: self._with_row(self._commands.resume),
            DELETE_SCHEDULE: self._delete,
            FIRE_SCHEDULE: self._fire,
            GET_SCHEDULE: lambda caller, query: to_thread(self._get, caller, query),
            LIST_SCHEDULES: self._list,
            LIST_FIRES: self._of_fires(schedules.list_fires),
            GET_FIRE: self._of_fires(schedules.get_fire),
            PREVIEW_SCHEDULE: lambda _, query: to_thread(self._preview, query),
        }

    def _with_row(self, command: Callable[[Caller, Any], Awaitable[Done[Schedule]]]) -> Handler:
        async def handle(caller: Caller, request: Any) -> m.ScheduleResult:
            schedule, _, token = await command(caller, request)
            row = await to_thread(schedules.row_of, self._log, schedule)
            return m.ScheduleResult(schedule=row, token=token)

        return handle

    async def _delete(self, caller: Caller, command: ScheduleCommand) -> Deleted:
        return Deleted(token=(await self._commands.delete(caller, command)).token)

    async def _fire(self, caller: Caller, command: FireSchedule) -> m.FireResult:
        _, [fired], token = await self._commands.fire_now(caller, command)
        return m.FireResult(fire=schedules.fire_of(fired), token=token)

    def _get(self, caller: Caller, query: m.GetSchedule) -> m.ScheduleResult:
        schedule_id = query.schedule_id or self._commands.id_of_name(caller, query.name) or ""
        then = past.as_of(self._log, self._log.owned(Schedule, caller, schedule_id), query)
        row = past.dated(self._log, schedules.row_of(self._log, then), query, then.position)
        return m.ScheduleResult(schedule=row)

    async def _list(self, caller: Caller, query: m.ListSchedules) -> m.SchedulePage:
        position = await to_thread(cursors.position_of_token, self._log, query.token)
        model = await self._models["inventory"].at(position, caller)
        return await to_thread(schedules.list_schedules, model, self._log, caller, query)

    def _of_fires(self, read: Callable[[ModelView, Any], Any]) -> Handler:
        """Waits for the schedule's last event, which covers any valid token."""

        async def handle(caller: Caller, query: m.ListFires | m.GetFire) -> Any:
            await to_thread(cursors.position_of_token, self._log, query.token)
            schedule = await to_thread(self._log.owned, Schedule, caller, query.schedule_id)
            own = [(schedule.id, schedule.version)]
            model = await self._models["inventory"].at(schedule.position, caller, own)
            return await to_thread(read, model, query)

        return handle

    def _preview(self, query: m.PreviewSchedule) -> m.Preview:
        after = query.after or self._log.now()
        timetable.first_slot(query.cron, query.timezone, after)
        times = islice(timetable.slots(query.cron, query.timezone, after), query.count)
        return m.Preview(times=list(times))
