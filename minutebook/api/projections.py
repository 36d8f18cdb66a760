"""The method that queries a plugin's read model."""

from typing import Annotated, Any

from minutebook.api.access import READ_ACROSS_TENANT
from minutebook.api.base import Query, RowsPage
from minutebook.api.declarations import BY_HAND, GET, ApiService
from minutebook.domain import limits
from minutebook.domain.values import Model, Name, at_most


class QueryProjection(Query):
    projection: Name
    query: Name
    parameters: Annotated[dict[Name, Name], at_most(limits.FILTER_VALUES)] = {}
    """The values of the parameters that the query declares. Give numbers as strings."""
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, if the caller's role allows that."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class ProjectionPage(Model):
    rows: list[dict[str, Any]] = []
    """An array with an object for each row, whose values are strings, numbers or null."""
    next_page_token: str = ""


PROJECTIONS = ApiService(
    "ProjectionService", "projections.proto", "Queries the read models of plugins."
)

QUERY_PROJECTION = PROJECTIONS.method(
    QueryProjection,
    ProjectionPage,
    GET("/projections/{projection}/queries/{query}"),
    doc="Returns a page of a named query on a plugin's read model, over the caller's sessions.",
    access=READ_ACROSS_TENANT,
    target=None,
    client=BY_HAND,
)
