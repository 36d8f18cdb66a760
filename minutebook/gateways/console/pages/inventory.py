"""The inventory, and search."""

from typing import get_args

from starlette.responses import Response

from minutebook.api import methods
from minutebook.domain.identity.events import EVERY_OWNER
from minutebook.domain.session.events import Kind
from minutebook.domain.session.state import State
from minutebook.gateways.console.request_context import Visit, see

_FILTERS = (
    *("states", "kinds", "project", "harness", "model", "tool", "failed_tool", "labels"),
    *("since", "until", "at_time", "archived", "parent_id", "service_id", "given"),
)


async def sessions(visit: Visit) -> Response:
    if not visit.may(methods.LIST_SESSIONS):
        return see("/usage")
    if "q" in visit.query:
        return await _search(visit)
    filters = visit.filters(methods.LIST_SESSIONS, *_FILTERS)
    hidden = () if "parent_id" in filters else ("subagent", "state")
    kinds = [kind for kind in get_args(Kind) if kind not in hidden]
    page = await visit.call(
        methods.LIST_SESSIONS,
        **{"kinds": kinds} | filters,
        owner=visit.owner,
        page_token=visit.query.get("page"),
    )
    # Later pages are of the instants that this one read the typed times as.
    times = {name: it.isoformat() for name, it in filters.items() if hasattr(it, "isoformat")}
    return await visit.page(
        "sessions",
        page=page,
        filtered=bool(filters),
        older=page.next_page_token and visit.here(page=page.next_page_token, **times),
        states=get_args(State),
        kinds=get_args(Kind),
        name=await visit.naming() if visit.owner else None,
    )


async def _search(visit: Visit) -> Response:
    """An index is one owner's, so among everyone's sessions it searches the visitor's own."""
    page = await visit.call(
        methods.SEARCH,
        text=visit.query["q"],
        session_id=visit.query.get("session"),
        owner=None if visit.owner == EVERY_OWNER else visit.owner,
        page_token=visit.query.get("page"),
    )
    return await visit.page("search", page=page)
