"""The models of `ProjectionService`."""

from typing import Annotated, Any

from minutebook.api.models import Query, RowsPage
from minutebook.domain import limits
from minutebook.domain.values import Model, Name, at_most


class QueryProjection(Query):
    projection: Name
    query: Name
    parameters: Annotated[dict[Name, Name], at_most(limits.FILTER_VALUES)] = {}
    """Those that the query declares. A number is written out."""
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, for a role that allows it."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class ProjectionPage(Model):
    rows: list[dict[str, Any]] = []
    """An array with an object for each row, whose values are strings, numbers or null."""
    next_page_token: str = ""
