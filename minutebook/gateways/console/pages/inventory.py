"""The session list and search pages."""

from typing import get_args

from starlette.responses import Response

from minutebook.api.search import SEARCH
from minutebook.api.sessions import LIST_SESSIONS
from minutebook.domain.session.events import Kind
from minutebook.domain.session.state import State
from minutebook.gateways.console.request_context import RequestContext, see

_FILTERS = (
    *("states", "kinds", "project", "harness", "model", "tool", "failed_tool", "labels"),
    *("since", "until", "at_time", "archived", "parent_id", "service_id", "given"),
)


async def sessions(ctx: RequestContext) -> Response:
    if not ctx.may(LIST_SESSIONS):
        return see("/usage")
    if "q" in ctx.query:
        return await _search(ctx)
    filters = ctx.filters(LIST_SESSIONS, *_FILTERS)
    hidden = () if "parent_id" in filters else ("subagent", "state")
    kinds = [kind for kind in get_args(Kind) if kind not in hidden]
    page = await ctx.call(
        LIST_SESSIONS,
        **{"kinds": kinds} | filters,
        owner=ctx.owner,
        page_token=ctx.query.get("page"),
    )
    # Pin relative times such as "2h ago", so that later pages use the same instants.
    times = {name: it.isoformat() for name, it in filters.items() if hasattr(it, "isoformat")}
    return await ctx.page(
        "sessions",
        page=page,
        filtered=bool(filters),
        older=page.next_page_token and ctx.here(page=page.next_page_token, **times),
        states=get_args(State),
        kinds=get_args(Kind),
    )


async def _search(ctx: RequestContext) -> Response:
    page = await ctx.call(
        SEARCH,
        text=ctx.query["q"],
        session_id=ctx.query.get("session"),
        owner=ctx.owner,
        page_token=ctx.query.get("page"),
    )
    return await ctx.page("search", page=page)
