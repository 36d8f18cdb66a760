"""The models of `ProjectionService`."""

from typing import Annotated, Any

from minutebook.api.models import Query, RowsPage
from minutebook.domain import limits
from minutebook.domain.values import Model, Name, at_most


class QueryProjection(Query):
    projection: Name
    query: Name
    parameters: Annotated[dict[Name, Name], at_most(limits.FILTER_VALUES)] = {}
    owner: Name = ""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class ProjectionPage(Model):
    rows: list[dict[str, Any]] = []
    next_page_token: str = ""
