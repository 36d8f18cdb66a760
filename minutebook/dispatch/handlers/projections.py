"""The handler for the queries that plugins' read models offer."""

from asyncio import to_thread

from minutebook.api import projections as api
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors


@handles(api.QUERY_PROJECTION)
async def query_projection(context: Context, request: api.QueryProjection) -> api.ProjectionPage:
    models = context.backend.models
    offered = {name: model.builder.projection.queries for name, model in models.items()}
    if not (answer := offered.get(request.projection, {}).get(request.query)):
        names = [f"{name} {query}" for name, queries in offered.items() for query in queries]
        raise errors.QueryNotFound(queries=", ".join(names) or "none")
    model = await context.read_model(request.projection, request)
    return await to_thread(answer, model, context.log, context.scope, request)
