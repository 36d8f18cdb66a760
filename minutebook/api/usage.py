"""The method that reports what sessions spent and did."""

from typing import Annotated, Literal, get_args

from minutebook.api.access import READ_FACTS
from minutebook.api.base import Query, RowsPage
from minutebook.api.declarations import BY_HAND, GET, ApiService
from minutebook.api.names import OwnerName
from minutebook.domain import limits
from minutebook.domain.values import Model, Name, at_most

Dimension = Literal["day", "project", "model", "harness", "owner", "tool"]

DIMENSIONS: tuple[str, ...] = get_args(Dimension)


class GetUsage(Query):
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    by: Annotated[list[Dimension], at_most(limits.FILTER_VALUES)] = []
    """The dimensions to group by, out of day, project, model, harness, owner and tool. If the list
    is empty, only the total is returned.
    """
    since: Name = ""
    """Days, as YYYY-MM-DD: since is included and until is not."""
    until: Name = ""
    day: Name = ""
    project: Name = ""
    model: Name = ""
    harness: Name = ""
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, if the caller's role allows that."""
    tool: Name = ""
    """Counts only the calls of this tool. Tokens, cost and runs are then left out."""
    timezone: Name = ""
    """The IANA time zone of every day in the request and the reply. By default, it is UTC."""


class UsageRow(Model):
    """The usage of one group.

    A dimension is absent if it was not grouped by or is unknown. An amount is absent if it was
    never reported.
    """

    day: str | None = None
    project: str | None = None
    model: str | None = None
    harness: str | None = None
    owner: str | None = None
    owner_name: OwnerName = None
    tool: str | None = None
    input_tokens: int | None = None
    """The number of input tokens. Like every token count here, it is capped at 2^63 - 1."""
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    """The cost, summed exactly in nano-dollars and then rounded to the nearest double."""
    runs: int = 0
    failed_runs: int = 0
    tool_calls: int = 0
    failed_tool_calls: int = 0
    cache_write_1h_tokens: int | None = None
    """Cache writes that last an hour. They are also counted in cache_write_tokens."""


class UsagePage(Model):
    rows: list[UsageRow] = []
    """The groups, ordered by the dimensions in `by`."""
    next_page_token: str = ""
    total: UsageRow
    """The total over all pages together."""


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
