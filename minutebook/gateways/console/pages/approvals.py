"""What agents are waiting to be told."""

from starlette.responses import Response

from minutebook.api import methods
from minutebook.gateways.console.request_context import Visit, see


async def inbox(visit: Visit) -> Response:
    page = await visit.call(
        methods.LIST_INTERACTIONS, owner=visit.owner, page_token=visit.query.get("page")
    )
    return await visit.page("approvals", page=page)


async def answer(visit: Visit) -> Response:
    """The digest binds the verdict to what the page showed."""
    form = visit.form
    verdict, _, mode = form.get("verdict", "").partition(" ")
    receipt = await visit.call(
        methods.ANSWER,
        session_id=visit.path["id"],
        interaction_id=form.get("interaction_id"),
        digest=form.get("digest"),
        verdict=verdict,
        mode=mode or None,
        answer=None if verdict == "deny" else form.get("answer"),
    )
    return see(visit.came_from(f"/sessions/{receipt.session_id}"))
