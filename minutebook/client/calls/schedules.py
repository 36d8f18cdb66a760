"""The client's methods for schedules."""

from datetime import datetime
from functools import partial
from typing import Any, Unpack

from minutebook.api import methods
from minutebook.api import options as o
from minutebook.api import schedules as m
from minutebook.api.methods import Method
from minutebook.client.calls.base import Calls, every_page, with_key
from minutebook.client.items import Items


class ScheduleCalls(Calls):
    async def create_schedule(
        self, name: str, prompt: str, **definition: Unpack[o.ScheduleTerms]
    ) -> m.Schedule:
        """Give `cron` with a `timezone`, or `at`. The `mode` is `plan` by default."""
        fields = o.with_choices(definition)
        return await self._schedule(methods.CREATE_SCHEDULE, name=name, prompt=prompt, **fields)

    async def update_schedule(
        self, schedule_id: str, **changes: Unpack[o.ScheduleChanges]
    ) -> m.Schedule:
        """What is absent is unchanged, and zero or an empty text clears. Its fires stay."""
        fields = o.with_choices(changes)
        return await self._schedule(methods.UPDATE_SCHEDULE, schedule_id=schedule_id, **fields)

    async def pause_schedule(self, schedule_id: str, **options: Unpack[o.Checked]) -> m.Schedule:
        """A fire that is going is not stopped."""
        return await self._schedule(methods.PAUSE_SCHEDULE, schedule_id=schedule_id, **options)

    async def resume_schedule(self, schedule_id: str, **options: Unpack[o.Checked]) -> m.Schedule:
        """The times that passed during the pause are not made up for."""
        return await self._schedule(methods.RESUME_SCHEDULE, schedule_id=schedule_id, **options)

    async def delete_schedule(self, schedule_id: str, **options: Unpack[o.Checked]) -> None:
        """Its sessions stay. Deleting twice is no error."""
        self._saw(
            (await self._call(methods.DELETE_SCHEDULE, schedule_id=schedule_id, **options)).token
        )

    async def fire_schedule(self, schedule_id: str, **options: Unpack[o.Checked]) -> m.Fire:
        """Fire now, even if paused. It moves no slot and does not count towards `max_fires`."""
        fired = await self._call(
            methods.FIRE_SCHEDULE, schedule_id=schedule_id, **with_key(options)
        )
        self._saw(fired.token)
        return fired.fire

    async def get_schedule(
        self, schedule_id: str | None = None, *, name: str | None = None, **when: Unpack[o.AsOf]
    ) -> m.Schedule:
        """By id or by name, now or in the past."""
        return (
            await self._call(methods.GET_SCHEDULE, schedule_id=schedule_id, name=name, **when)
        ).schedule

    def schedules(
        self, *, owner: str | None = None, id_prefix: str | None = None
    ) -> Items[m.Schedule]:
        """Oldest first."""
        ask = partial(self._query, methods.LIST_SCHEDULES, owner=owner, id_prefix=id_prefix)
        return every_page(ask, lambda page: page.schedules)

    def fires(self, schedule_id: str) -> Items[m.Fire]:
        """A schedule's fires and skips, newest first."""
        ask = partial(self._call, methods.LIST_FIRES, schedule_id=schedule_id)
        return every_page(ask, lambda page: page.fires)

    async def get_fire(self, schedule_id: str, number: int) -> m.Fire:
        """One fire or skip, by its number."""
        return (await self._call(methods.GET_FIRE, schedule_id=schedule_id, number=number)).fire

    async def preview_schedule(
        self, cron: str, *, timezone: str = "UTC", after: datetime | None = None, count: int = 5
    ) -> list[datetime]:
        """The next times at which an expression fires, by the server's time zone data."""
        asked = {"cron": cron, "timezone": timezone, "after": after, "count": count}
        return (await self._call(methods.PREVIEW_SCHEDULE, **asked)).times

    async def _schedule(
        self, method: Method[Any, m.ScheduleResult], /, **fields: Any
    ) -> m.Schedule:
        result = await self._call(method, **with_key(fields))
        self._saw(result.token)
        return result.schedule
