"""Monthly budgets: their events, and the rule that raises each threshold once.

Each group and each project has at most one budget, with one stream.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from minutebook.domain.events import Claim, Event, Facts
from minutebook.domain.schedules.timetable import zone

BudgetKind = Literal["group", "project"]
BUDGETS = "budgets"
"""The claim scope that lists the budgets that are in force."""


class BudgetFacts(Facts):
    kind: BudgetKind
    name: str


class BudgetSet(BudgetFacts):
    """A group or a project got a monthly budget, for the month `since` and every later one.

    `thresholds` are percentages of `limit_usd`. Months begin at midnight in `timezone`.
    """

    type = "budget.set"

    limit_usd: float
    thresholds: list[int]
    since: str
    timezone: str


class BudgetRemoved(BudgetFacts):
    """A budget was removed, for past months too."""

    type = "budget.removed"


class ThresholdReached(BudgetFacts):
    """The spend in `month` reached `percent` of a budget's limit.

    It is recorded once for each month, percentage and limit. `spend_usd` is the spend when the
    server noticed, and `unpriced_tokens` is what that figure leaves out.
    """

    type = "budget.threshold_reached"

    month: str
    percent: int
    limit_usd: float
    spend_usd: float
    unpriced_tokens: int = 0


class MonthSpend(NamedTuple):
    spend_usd: float = 0.0
    unpriced_tokens: int = 0
    unreported_responses: int = 0


def month_at(instant: datetime, timezone: str) -> str:
    return instant.astimezone(zone(timezone)).strftime("%Y-%m")


def listing(tenant: str, id_: str) -> Claim:
    return Claim(BUDGETS, f"{tenant} {id_}")


@dataclass(slots=True)
class Budget:
    id: str
    tenant: str
    owner: str
    """The admin who first set the budget, who owns its stream."""
    version: int = 0
    terms: list[BudgetSet] = field(default_factory=list)
    """In order of `since`. The list is empty if the budget was removed."""
    reached: list[ThresholdReached] = field(default_factory=list)

    @classmethod
    def folded(cls, events: Iterable[Event]) -> "Budget | None":
        budget = None
        for event in events:
            budget = budget or cls(event.stream_id, event.tenant, event.owner)
            budget.version = event.version
            match event.facts:
                case BudgetSet() as terms:
                    budget.terms = budget.terms_after(terms)
                case BudgetRemoved():
                    budget.terms = []
                case ThresholdReached() as reached:
                    budget.reached.append(reached)
        return budget

    def terms_after(self, new: BudgetSet) -> list[BudgetSet]:
        """Earlier months keep their terms, so that a new limit does not rewrite them."""
        return [*(it for it in self.terms if it.since < new.since), new]

    def terms_in(self, month: str) -> BudgetSet | None:
        return next((it for it in reversed(self.terms) if it.since <= month), None)

    def month_at(self, instant: datetime) -> str:
        return month_at(instant, self.terms[-1].timezone)

    def reached_in(self, month: str) -> list[int]:
        """The thresholds that have been raised under the month's present limit."""
        terms = self.terms_in(month)
        wanted = (month, terms and terms.limit_usd)
        return sorted(it.percent for it in self.reached if (it.month, it.limit_usd) == wanted)

    def newly_reached(self, spend: Mapping[str, MonthSpend]) -> Iterator[ThresholdReached]:
        """`spend` is by month. A past month counts too, since its usage may arrive late."""
        for month, spent in sorted(spend.items()):
            if not (terms := self.terms_in(month)):
                continue
            for percent in sorted({*terms.thresholds}.difference(self.reached_in(month))):
                if spent.spend_usd >= float(Decimal(str(terms.limit_usd)) * percent / 100):
                    about = terms.model_dump(include={"kind", "name", "limit_usd"})
                    about |= {"spend_usd": spent.spend_usd, "month": month, "percent": percent}
                    yield ThresholdReached(unpriced_tokens=spent.unpriced_tokens, **about)
