"""The approvals inbox: agents' open requests, and the form that answers them."""

from starlette.responses import Response

from minutebook.api.runs import ANSWER, LIST_INTERACTIONS
from minutebook.gateways.console.request_context import RequestContext, see


async def inbox(ctx: RequestContext) -> Response:
    page = await ctx.call(LIST_INTERACTIONS, owner=ctx.owner, page_token=ctx.query.get("page"))
    return await ctx.page("approvals", page=page)


async def answer(ctx: RequestContext) -> Response:
    """Submit a verdict. The form's digest binds it to the request that the page showed."""
    form = ctx.form
    verdict, _, mode = form.get("verdict", "").partition(" ")
    receipt = await ctx.call(
        ANSWER,
        session_id=ctx.path["id"],
        interaction_id=form.get("interaction_id"),
        digest=form.get("digest"),
        verdict=verdict,
        mode=mode or None,
        answer=None if verdict == "deny" else form.get("answer"),
    )
    return see(ctx.came_from(f"/sessions/{receipt.session_id}"))
