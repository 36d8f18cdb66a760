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
    """Another owner's id, or * for the whole tenant, if the caller's role allows that."""
    id_prefix: Name = ""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class AtPosition(Model):
    at_position: Count | None = None
    """Answer as of this position in the log. Sessions that are now deleted are left out."""
    at_time: Instant | None = None
    """Answer as of this time, going by when events were recorded rather than when they occurred."""


class AtVersion(AtPosition):
    at_version: Count | None = None
