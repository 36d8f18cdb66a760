from asyncio import to_thread

from minutebook.api import actions as api
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.projections.actions import filters
from minutebook.projections.actions.query import page_of


@handles(api.LIST_ACTIONS)
async def list_actions(context: Context, query: api.ListActions) -> api.ActionPage:
    if query.session_id:
        await to_thread(context.session, query.session_id)
    return await _page(context, query, await to_thread(filters.of_listing, query))


@handles(api.BLAME)
async def blame(context: Context, query: api.Blame) -> api.ActionPage:
    return await _page(context, query, await to_thread(filters.of_blame, query))


async def _page(context: Context, query: api.ActionQuery, wanted: filters.Filter) -> api.ActionPage:
    if "actions" not in context.backend.models:
        raise errors.SearchDisabled
    # The caller has no token for other people's writes, and must not miss them if the index lags.
    is_theirs = not (context.scope.is_own or query.page_token)
    newest = await to_thread(context.log.rows.last_position) if is_theirs else 0
    model = await context.read_model("actions", query, newest)
    inventory = context.backend.models["inventory"].builder.tables
    return await to_thread(page_of, model, inventory, context.log, context.scope, query, wanted)
