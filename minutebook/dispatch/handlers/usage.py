from asyncio import to_thread

from minutebook.api import usage as api
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.projections.usage.query import report


@handles(api.GET_USAGE)
async def get_usage(context: Context, query: api.GetUsage) -> api.UsagePage:
    model = await context.read_model("usage", query)
    return await to_thread(report, model, context.log, context.backend.prices, context.scope, query)
