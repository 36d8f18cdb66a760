"""The pages for reviewing proposals, and for the memory that approved proposals produce."""

from typing import get_args

from starlette.responses import Response

from minutebook.api.memory import LIST_MEMORY
from minutebook.api.proposals import (
    DECIDE_PROPOSAL,
    GET_PROPOSAL,
    GET_REVIEW_POLICY,
    LIST_PROPOSALS,
)
from minutebook.domain.memory.state import ProposalState
from minutebook.gateways.console.request_context import RequestContext, see


async def listing(ctx: RequestContext) -> Response:
    state = ctx.query.get("state", "staged")
    page = await ctx.call(
        LIST_PROPOSALS,
        states=None if state == "all" else [state],
        owner=ctx.owner,
        page_token=ctx.query.get("page"),
    )
    states = [*get_args(ProposalState), "all"]
    reviews = await _reviews(ctx)
    return await ctx.page("proposals", page=page, state=state, states=states, reviews=reviews)


async def show(ctx: RequestContext) -> Response:
    proposal = (await ctx.call(GET_PROPOSAL, proposal_id=ctx.path["id"])).proposal
    decides = ctx.may(DECIDE_PROPOSAL, None if await _reviews(ctx) else proposal.owner)
    return await ctx.page("proposal", proposal=proposal, decides=decides)


async def decide(ctx: RequestContext) -> Response:
    given = {name: ctx.form.get(name, "") for name in ("decision", "expected_version", "reason")}
    decided = await ctx.call(DECIDE_PROPOSAL, proposal_id=ctx.path["id"], **given)
    return see(f"/proposals/{decided.proposal.id}")


async def memory(ctx: RequestContext) -> Response:
    asked = ctx.filters(LIST_MEMORY, "at_time")
    page = await ctx.call(LIST_MEMORY, **asked, owner=ctx.owner, page_token=ctx.query.get("page"))
    times = {name: instant.isoformat() for name, instant in asked.items()}
    older = page.next_page_token and ctx.here(page=page.next_page_token, **times)
    return await ctx.page("memory", page=page, older=older)


async def _reviews(ctx: RequestContext) -> bool:
    return ctx.caller.actor in (await ctx.call(GET_REVIEW_POLICY)).reviewers
