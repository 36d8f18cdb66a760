"""The method that reports what sessions spent and did."""

from typing import Annotated, Literal, get_args

from minutebook.api.access import READ_FACTS
from minutebook.api.base import Query, RowsPage
from minutebook.api.declarations import BY_HAND, GET, ApiService
from minutebook.domain import limits
from minutebook.domain.values import Model, Name, at_most

Dimension = Literal["day", "project", "model", "harness", "owner", "tool"]

DIMENSIONS: tuple[str, ...] = get_args(Dimension)


class GetUsage(Query):
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    by: Annotated[list[Dimension], at_most(limits.FILTER_VALUES)] = []
    """Some of day, project, model, harness, owner and tool. With none, there is only the total."""
    since: Name = ""
    """Days in UTC, as YYYY-MM-DD: since is included and until is not."""
    until: Name = ""
    day: Name = ""
    project: Name = ""
    model: Name = ""
    harness: Name = ""
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, for a role that allows it."""
    tool: Name = ""
    """Leaves only tool calls: tokens, cost and runs have no tool."""


class UsageRow(Model):
    """A name is absent if it was not grouped by or is not known, and an amount if nothing reported
    it.
    """

    day: str | None = None
    project: str | None = None
    model: str | None = None
    harness: str | None = None
    owner: str | None = None
    tool: str | None = None
    input_tokens: int | None = None
    """Token counts stop at 2^63 - 1."""
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    """The nearest double to an exact sum of nano-dollars."""
    runs: int = 0
    failed_runs: int = 0
    tool_calls: int = 0
    failed_tool_calls: int = 0


class UsagePage(Model):
    rows: list[UsageRow] = []
    """Ordered by the dimensions of `by`."""
    next_page_token: str = ""
    total: UsageRow
    """Of every page."""


USAGE = ApiService("UsageService", "usage.proto", "Reports what sessions spent and did.")

GET_USAGE = USAGE.method(
    GetUsage,
    UsagePage,
    GET("/usage"),
    doc="Reports tokens, cost, runs and tool calls, in groups and in total. Deleted sessions "
    "are included.",
    access=READ_FACTS,
    target=None,
    client=BY_HAND,
)
