"""Services, and the sessions in which they have answered."""

from starlette.responses import Response

from minutebook.api import methods
from minutebook.gateways.console.request_context import Visit, see

_RECENT_SESSIONS = 10


async def listing(visit: Visit) -> Response:
    page = await visit.call(
        methods.LIST_SERVICES, owner=visit.owner, page_token=visit.query.get("page")
    )
    return await visit.page("services", page=page)


async def show(visit: Visit) -> Response:
    service = (await visit.call(methods.GET_SERVICE, service_id=visit.path["id"])).service
    page = await visit.call(
        methods.LIST_SESSIONS,
        service_id=service.id,
        owner=service.owner,
        page_size=_RECENT_SESSIONS,
    )
    return await visit.page("service", service=service, page=page)


async def pause(visit: Visit) -> Response:
    asked = {"service_id": visit.path["id"], "paused": visit.form.get("paused")}
    return see(f"/services/{(await visit.call(methods.UPDATE_SERVICE, **asked)).service.id}")
