"""The handler of search, which uses the index for words and reads the log for the rest."""

from asyncio import to_thread

from minutebook.api.search import SEARCH, Search, SearchPage
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.projections.search import query as indexed
from minutebook.projections.search import scan
from minutebook.stream import cursors


@handles(SEARCH)
async def search(context: Context, query: Search) -> SearchPage:
    log, models = context.log, context.backend.models
    inventory = models["inventory"].builder.tables
    if query.reads_the_log:
        # The log is never behind, but the token may be from a history that it has lost.
        await to_thread(cursors.position_of_token, log, query.token)
        return await to_thread(scan.search, inventory, log, context.scope, query)
    if "search" not in models:
        raise errors.SearchDisabled
    model = await context.complete_model("search", query, query.page_token)
    return await to_thread(indexed.search, model, inventory, log, context.scope, query)
