"""The client's methods for the read models of plugins."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from minutebook.api import methods
from minutebook.client.calls.base import Calls, every_page
from minutebook.client.items import Items


class ProjectionCalls(Calls):
    def query_projection(
        self,
        projection: str,
        query: str,
        parameters: Mapping[str, str | int | float | None] | None = None,
        *,
        owner: str | None = None,
    ) -> Items[dict[str, Any]]:
        """The rows of a named query of a plugin's read model. A None is left out."""
        written = {name: str(it) for name, it in (parameters or {}).items() if it is not None}
        asked = {"projection": projection, "query": query, "parameters": written, "owner": owner}
        ask = partial(self._query, methods.QUERY_PROJECTION, **asked)
        return every_page(ask, lambda page: page.rows)
