"""What came out of each try, of each case and of each agent. These are the rows of `--json`."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

from minutebook.domain.values import Model

Outcome = Literal["passed", "failed", "error"]
"""An error means that the case could not be judged, for example because the agent crashed."""
_UNFINISHED = "The test was stopped before this try had finished."


class _OfAgent(Model):
    harness: str
    model: str | None = None
    """The model that was asked for. It is absent for the harness's default."""

    @property
    def agent(self) -> str:
        return f"{self.harness}={self.model}" if self.model else self.harness


class Try(_OfAgent):
    type: Literal["try"] = "try"
    case: str
    number: int = 1
    outcome: Outcome = "error"
    key: str = ""
    """The key of the case that the run did not meet, or the code of the error."""
    message: str = _UNFINISHED
    session_id: str | None = None
    seconds: float = 0
    spend_usd: float = 0
    spend_lacks: str = ""
    """What `spend_usd` leaves out, in words."""
    denied: list[str] = []
    """The tools whose requests for permission were denied because nothing granted them."""
    note: str = ""
    """Where the agent started, if the case has no revision."""

    @property
    def reason(self) -> str:
        return ": ".join(filter(None, [self.key, self.message]))

    @property
    def remarks(self) -> list[str]:
        denied = f"Denied for lack of --allow: {', '.join(self.denied)}." if self.denied else ""
        return [*filter(None, [self.reason, denied, self.note])]


class CaseResult(_OfAgent):
    type: Literal["case"] = "case"
    case: str
    outcome: Outcome
    passes: int
    tries: int


class AgentResult(_OfAgent):
    type: Literal["agent"] = "agent"
    passed_cases: int
    cases: int
    passes: int
    tries: int
    seconds: float
    """The sum over the tries, which is more than the elapsed time if they ran side by side."""
    spend_usd: float
    tries_lacking_spend: int


class Results:
    def __init__(self, tries: Sequence[Try], pass_rate: Fraction) -> None:
        """`tries` has every planned try. One that has not finished is an error."""
        self.tries = list(tries)
        self._pass_rate = pass_rate

    @property
    def passed(self) -> bool:
        outcomes = {result.outcome for result, _ in self.by_case()}
        return outcomes == {"passed"}

    def give_up(self, code: str, message: str) -> None:
        """Give the reason why the tries that have not finished never will."""
        why = {"key": code, "message": message}
        self.tries = [it.changed(why) if it.message == _UNFINISHED else it for it in self.tries]

    def by_case(self) -> list[tuple[CaseResult, list[Try]]]:
        grouped = defaultdict[tuple[str, str], list[Try]](list)
        for it in self.tries:
            grouped[it.agent, it.case].append(it)
        return [(self._judged(tries), tries) for tries in grouped.values()]

    def by_agent(self) -> list[AgentResult]:
        grouped = defaultdict[str, list[tuple[CaseResult, list[Try]]]](list)
        for result, tries in self.by_case():
            grouped[result.agent].append((result, tries))
        return [*map(_summed, grouped.values())]

    def _judged(self, tries: Sequence[Try]) -> CaseResult:
        """A pass rate allows for a model that varies. It does not excuse an error."""
        first, passes = tries[0], sum(it.outcome == "passed" for it in tries)
        outcome: Outcome = "passed" if passes >= self._pass_rate * len(tries) else "failed"
        return CaseResult(
            harness=first.harness,
            model=first.model,
            case=first.case,
            outcome="error" if any(it.outcome == "error" for it in tries) else outcome,
            passes=passes,
            tries=len(tries),
        )


def _summed(cases: Sequence[tuple[CaseResult, list[Try]]]) -> AgentResult:
    tries = [it for _, own in cases for it in own]
    return AgentResult(
        harness=tries[0].harness,
        model=tries[0].model,
        passed_cases=sum(result.outcome == "passed" for result, _ in cases),
        cases=len(cases),
        passes=sum(result.passes for result, _ in cases),
        tries=len(tries),
        seconds=round(sum(it.seconds for it in tries), 3),
        spend_usd=round(sum(it.spend_usd for it in tries), 9),
        tries_lacking_spend=sum(bool(it.spend_lacks) for it in tries),
    )
