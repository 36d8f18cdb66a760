"""Services, and the sessions in which they have answered."""

from starlette.responses import Response

from minutebook.api import methods
from minutebook.gateways.console.request_context import RequestContext, see

_RECENT_SESSIONS = 10


async def listing(ctx: RequestContext) -> Response:
    page = await ctx.call(methods.LIST_SERVICES, owner=ctx.owner, page_token=ctx.query.get("page"))
    return await ctx.page("services", page=page)


async def show(ctx: RequestContext) -> Response:
    service = (await ctx.call(methods.GET_SERVICE, service_id=ctx.path["id"])).service
    page = await ctx.call(
        methods.LIST_SESSIONS,
        service_id=service.id,
        owner=service.owner,
        page_size=_RECENT_SESSIONS,
    )
    return await ctx.page("service", service=service, page=page)


async def pause(ctx: RequestContext) -> Response:
    asked = {"service_id": ctx.path["id"], "paused": ctx.form.get("paused")}
    return see(f"/services/{(await ctx.call(methods.UPDATE_SERVICE, **asked)).service.id}")
