"""Proposals under review, and the memory that came of them."""

from typing import get_args

from starlette.responses import Response

from minutebook.api import methods
from minutebook.domain.memory.state import ProposalState
from minutebook.gateways.console.request_context import Visit, see


async def listing(visit: Visit) -> Response:
    state = visit.query.get("state", "staged")
    page = await visit.call(
        methods.LIST_PROPOSALS,
        states=None if state == "all" else [state],
        owner=visit.owner,
        page_token=visit.query.get("page"),
    )
    states = [*get_args(ProposalState), "all"]
    reviews = await _reviews(visit)
    return await visit.page("proposals", page=page, state=state, states=states, reviews=reviews)


async def show(visit: Visit) -> Response:
    proposal = (await visit.call(methods.GET_PROPOSAL, proposal_id=visit.path["id"])).proposal
    decides = visit.may(methods.DECIDE_PROPOSAL, None if await _reviews(visit) else proposal.owner)
    name = await visit.naming()
    return await visit.page("proposal", proposal=proposal, decides=decides, name=name)


async def decide(visit: Visit) -> Response:
    given = {name: visit.form.get(name, "") for name in ("decision", "expected_version", "reason")}
    decided = await visit.call(methods.DECIDE_PROPOSAL, proposal_id=visit.path["id"], **given)
    return see(f"/proposals/{decided.proposal.id}")


async def memory(visit: Visit) -> Response:
    asked = visit.filters(methods.LIST_MEMORY, "at_time")
    page = await visit.call(
        methods.LIST_MEMORY, **asked, owner=visit.owner, page_token=visit.query.get("page")
    )
    times = {name: instant.isoformat() for name, instant in asked.items()}
    older = page.next_page_token and visit.here(page=page.next_page_token, **times)
    return await visit.page("memory", page=page, older=older)


async def _reviews(visit: Visit) -> bool:
    return visit.caller.actor in (await visit.call(methods.GET_REVIEW_POLICY)).reviewers
