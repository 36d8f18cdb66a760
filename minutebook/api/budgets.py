"""Methods that set monthly budgets for groups and projects, and report how much of each is used."""

from typing import Annotated

from pydantic import AfterValidator, Field

from minutebook.api.access import ADMINISTER, READ_FACTS
from minutebook.api.base import Query
from minutebook.api.declarations import GET, POST, ApiService, ClientCall
from minutebook.domain import limits
from minutebook.domain.identity.groups import GroupName
from minutebook.domain.spend.budgets import BudgetKind
from minutebook.domain.values import Model, Name, at_most


def _as_month(given: str) -> str:
    year, _, month = given.partition("-")
    is_numeric = given.isascii() and (year + month).isdigit() and (len(year), len(month)) == (4, 2)
    if given and not (is_numeric and int(year) and 1 <= int(month) <= 12):
        raise ValueError("give a month, such as 2026-03")
    return given


Month = Annotated[str, AfterValidator(_as_month)]


class RemoveBudget(Model):
    group: GroupName | None = None
    project: GroupName | None = None
    """Give either a group or a project. The name is stored in clear."""


class SetBudget(RemoveBudget):
    limit_usd: Annotated[float, Field(ge=1e-9, le=1e12)]
    """The budget for one month."""
    thresholds: Annotated[
        list[Annotated[int, Field(ge=1, le=1000)]], at_most(limits.FILTER_VALUES)
    ] = []
    """The percentages of the limit at which to raise an event: by default those that it has,
    or else 50, 80 and 100.
    """
    since: Month = ""
    """The first month, as YYYY-MM, by default this one. Earlier months keep their terms."""
    timezone: Name = ""
    """The IANA time zone in which months begin. By default it stays as it is, or else is UTC."""


class BudgetChange(Model):
    id: str
    recorded: bool = False
    """Whether an event was recorded. It is false if the budget was like this already."""


class ListBudgets(Query):
    month: Month = ""
    """The month, as YYYY-MM, which is this one by default."""


class BudgetRow(Model):
    """A budget, and how much of it was used in one month."""

    id: str
    kind: BudgetKind
    name: str
    month: str
    timezone: str
    limit_usd: float
    thresholds: list[int] = []
    reached: list[int] = []
    """The thresholds whose event has been recorded."""
    spend_usd: float = 0.0
    unpriced_tokens: int = 0
    """The tokens that spend_usd leaves out, because they have no reported cost and no price."""
    unreported_responses: int = 0
    """At least this many responses are missing from spend_usd, wholly or in part."""


class BudgetList(Model):
    budgets: list[BudgetRow] = []


BUDGETS = ApiService("BudgetService", "budgets.proto", "Keeps monthly budgets.")

SET_BUDGET = BUDGETS.method(
    SetBudget,
    BudgetChange,
    POST("/budgets/set"),
    doc="Sets the monthly budget of a group or a project. It raises events, and stops nothing.",
    access=ADMINISTER,
    target=None,
)

REMOVE_BUDGET = BUDGETS.method(
    RemoveBudget,
    BudgetChange,
    POST("/budgets/remove"),
    doc="Removes the budget of a group or a project.",
    access=ADMINISTER,
    target=None,
)

LIST_BUDGETS = BUDGETS.method(
    ListBudgets,
    BudgetList,
    GET("/budgets"),
    doc="Lists the tenant's budgets with their spend. It first records any threshold that has been "
    "reached and not yet raised.",
    access=READ_FACTS._replace(own=READ_FACTS.others, tenant_by_default=True),
    target=None,
    client=ClientCall("budgets", gives="budgets"),
)
