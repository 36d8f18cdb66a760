"""The method that reports what sessions spent and did."""

from typing import Annotated

from pydantic import AfterValidator

from minutebook.api.access import READ_FACTS
from minutebook.api.base import Query
from minutebook.api.declarations import BY_HAND, GET, ApiService
from minutebook.api.names import OwnerName
from minutebook.domain import limits
from minutebook.domain.values import Model, Name, at_most, page_size

DIMENSIONS = (
    *("day", "week", "month", "project", "model", "harness"),
    *("owner", "group", "session", "tool"),
)
"""What usage can be grouped by, apart from labels. Each is a field of `UsageRow`."""
LABEL = "label:"
UNKNOWN_MODEL = "(unknown)"
_PageSize = Annotated[int, page_size(limits.USAGE_PAGE_ROWS)]


def dimensions_in(by: list[str]) -> list[str]:
    """`person` is another word for `owner`."""
    return ["owner" if name == "person" else name for name in by]


def _checked(by: list[str]) -> list[str]:
    names = dimensions_in(by)
    if not all(it in DIMENSIONS or (it.startswith(LABEL) and it != LABEL) for it in names):
        raise ValueError(f"choose from {', '.join(DIMENSIONS)}, person and label:KEY")
    if len(set(names)) < len(names):
        raise ValueError("it names a dimension twice")
    return by


class GetUsage(Query):
    page_size: _PageSize = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    by: Annotated[list[Name], at_most(limits.FILTER_VALUES), AfterValidator(_checked)] = []
    """The dimensions to group by, out of day, week, month, project, model, harness, owner (or
    person), group, session, tool and label:KEY. If the list is empty, only the total is returned.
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
    month: Name = ""
    """One month, as YYYY-MM."""
    group: Name = ""
    """Counts only what people used while they were in this group."""
    aliases: bool = False
    """Shows each name as the facts store it, so that the reply has no content but labels."""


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
    week: str | None = None
    """The ISO 8601 week, which begins on a Monday, as in 2026-W10."""
    month: str | None = None
    group: str | None = None
    """A person who is in two groups counts in both rows, and once in the total."""
    session: str | None = None
    """The session's id."""
    labels: dict[str, str] = {}
    """The values of the labels that were grouped by. One that the sessions lack is left out."""
    spend_usd: float | None = None
    """The reported cost where there is one, and otherwise the price of each request on its day.
    It is absent if none of the usage has either.
    """
    cache_saved_usd: float | None = None
    """How much more the usage would have cost with no prompt cache, at the same prices. It is
    negative if writing to the cache cost more than reading from it saved.
    """
    unpriced_tokens: int = 0
    """The tokens that spend_usd leaves out, because they have no reported cost and no price."""
    unpriced_models: list[str] = []
    """The models of those tokens, starting with the one that has the most."""
    unreported_responses: int = 0
    """At least this many responses are missing from the tokens and the spend, wholly or in part,
    because their agent did not record them.
    """
    doubtful_copies: int = 0
    """The totals may lack this many responses and tool calls. They were taken for copies of those
    in a deleted session, whose words could no longer be compared.
    """


class UsagePage(Model):
    rows: list[UsageRow] = []
    """The groups, ordered by the dimensions in `by`."""
    next_page_token: str = ""
    total: UsageRow
    """The total over all pages together."""
    prices: str = ""
    """Names the price list and the contract prices that were used."""


USAGE = ApiService("UsageService", "usage.proto", "Reports what sessions spent and did.")

GET_USAGE = USAGE.method(
    GetUsage,
    UsagePage,
    GET("/usage"),
    doc="Reports tokens, spend, runs and tool calls, in groups and in total. Deleted sessions "
    "are included.",
    access=READ_FACTS,
    target=None,
    client=BY_HAND,
)
