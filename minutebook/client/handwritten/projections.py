"""The client's methods for the read models of plugins."""

from collections.abc import Mapping
from typing import Any

from minutebook.api.projections import QUERY_PROJECTION
from minutebook.client.handwritten.base import Calls
from minutebook.client.paged_results import Items


class ProjectionCalls(Calls):
    def query_projection(
        self,
        projection: str,
        query: str,
        parameters: Mapping[str, str | int | float | None] | None = None,
        *,
        owner: str | None = None,
    ) -> Items[dict[str, Any]]:
        """Run a named query of a plugin's read model. Parameters that are None are not sent."""
        written = {name: str(it) for name, it in (parameters or {}).items() if it is not None}
        asked = {"projection": projection, "query": query, "parameters": written, "owner": owner}
        return self._every_page(lambda page: page.rows, QUERY_PROJECTION, **asked)
