"""The handler that searches sessions."""

from asyncio import to_thread

from minutebook.api import search as api
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.projections.search import query as search_query


@handles(api.SEARCH)
async def search(context: Context, query: api.Search) -> api.SearchPage:
    if "search" not in context.backend.models:
        raise errors.SearchDisabled
    model = await context.read_model("search", query)
    inventory = context.backend.models["inventory"].builder.tables
    return await to_thread(search_query.search, model, inventory, context.log, context.scope, query)
