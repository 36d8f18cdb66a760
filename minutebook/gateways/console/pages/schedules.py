"""Schedules and their fires."""

from typing import Any

from starlette.responses import Response

from minutebook.api import methods
from minutebook.api.methods import Method
from minutebook.domain import errors
from minutebook.gateways.console.request_context import Visit, see

_CONTROLS: dict[str, Method[Any, Any]] = {
    "pause": methods.PAUSE_SCHEDULE,
    "resume": methods.RESUME_SCHEDULE,
    "fire": methods.FIRE_SCHEDULE,
}


async def listing(visit: Visit) -> Response:
    page = await visit.call(
        methods.LIST_SCHEDULES, owner=visit.owner, page_token=visit.query.get("page")
    )
    return await visit.page("schedules", page=page)


async def show(visit: Visit) -> Response:
    of = {"schedule_id": visit.path["id"]}
    found = await visit.call(methods.GET_SCHEDULE, **of)
    page = await visit.call(methods.LIST_FIRES, **of, page_token=visit.query.get("page"))
    return await visit.page("schedule", schedule=found.schedule, page=page)


async def control(visit: Visit) -> Response:
    if not (method := _CONTROLS.get(visit.form.get("do", ""))):
        raise errors.InvalidArgument(f"do: give one of {', '.join(_CONTROLS)}.", field="do")
    await visit.call(method, schedule_id=visit.path["id"])
    return see(f"/schedules/{visit.path['id']}")
