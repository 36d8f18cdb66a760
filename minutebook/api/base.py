"""The fields and replies that the methods of several features share."""

from typing import Annotated

from minutebook.domain import limits
from minutebook.domain.values import Count, Instant, Model, Name, page_size

RowsPage = Annotated[int, page_size(limits.PAGE_ROWS)]

MessagesPage = Annotated[int, page_size(limits.PAGE_MESSAGES)]


class Deleted(Model):
    token: str


class Query(Model):
    token: Name = ""


class Listing(Query):
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, for a role that allows it."""
    id_prefix: Name = ""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class AtPosition(Model):
    at_position: Count | None = None
    """The inventory as it was then, without the sessions that are now deleted."""
    at_time: Instant | None = None
    """By recorded time."""


class AtVersion(AtPosition):
    at_version: Count | None = None
