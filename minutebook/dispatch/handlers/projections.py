"""What the projection service's method does."""

from asyncio import to_thread
from collections.abc import Mapping

from minutebook.api.projections import QUERY_PROJECTION, ProjectionPage, QueryProjection
from minutebook.dispatch.handlers.base import Handlers
from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.projections.engine.read_model import ReadModel
from minutebook.store.log.event_log import Log
from minutebook.stream import cursors


class Querying:
    def __init__(self, log: Log, models: Mapping[str, ReadModel]) -> None:
        self._log = log
        self._models = models

    def handlers(self) -> Handlers:
        return {QUERY_PROJECTION: self._query}

    async def _query(self, caller: Caller, request: QueryProjection) -> ProjectionPage:
        offered = {name: model.builder.projection.queries for name, model in self._models.items()}
        if not (answer := offered.get(request.projection, {}).get(request.query)):
            names = [f"{name} {query}" for name, queries in offered.items() for query in queries]
            raise errors.QueryNotFound(queries=", ".join(names) or "none")
        model = self._models[request.projection]
        position = await to_thread(cursors.position_of_token, self._log, request.token)
        return await to_thread(answer, await model.at(position, caller), self._log, caller, request)
