from asyncio import to_thread

from minutebook.api import actions as api
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.projections.actions import filters
from minutebook.projections.actions.query import page_of


@handles(api.LIST_ACTIONS)
async def list_actions(context: Context, query: api.ListActions) -> api.ActionPage:
    def wanted() -> filters.Filter:
        session = context.session(query.session_id) if query.session_id else None
        return filters.of_listing(query, dict(context.log.lineage(session)) if session else {})

    return await _page(context, query, await to_thread(wanted))


@handles(api.BLAME)
async def blame(context: Context, query: api.Blame) -> api.ActionPage:
    return await _page(context, query, await to_thread(filters.of_blame, query))


async def _page(context: Context, query: api.ActionQuery, wanted: filters.Filter) -> api.ActionPage:
    if "actions" not in context.backend.models:
        raise errors.SearchDisabled
    model = await context.complete_model("actions", query, query.page_token)
    inventory = context.backend.models["inventory"].builder.tables
    return await to_thread(page_of, model, inventory, context.log, context.scope, query, wanted)
