"""Under which time, model and tool each of a session's events counts.

Outside consumers follow the same rules, from `docs/developers/analytics.md`. If you change them,
update that page and the `usage_*.py` files in `examples/` too.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from minutebook.domain.events import Facts
from minutebook.domain.messages import Usage
from minutebook.domain.session import events as e
from minutebook.domain.session import reparse

COUNTS = ("runs", "failed_runs", "tool_calls", "failed_tool_calls", "doubtful_copies")
QUARTER = timedelta(minutes=15)
"""Every time zone's offset is a multiple of this, so no quarter of an hour lies in two days."""
_FIRST_QUARTER = datetime.min.replace(tzinfo=UTC)


def quarter_of(moment: datetime) -> int:
    """Numbers the quarters of an hour, from the start of the year 1 in UTC."""
    return (moment - _FIRST_QUARTER) // QUARTER


def start_of(quarter: int) -> datetime:
    return _FIRST_QUARTER + quarter * QUARTER


class Place(NamedTuple):
    quarter: int
    model: str
    tool: str = ""


class Spent(NamedTuple):
    """At `version`, a response's usage changed from `previous` to `usage`. None is no report."""

    place: Place
    response: str
    usage: Usage | None
    previous: Usage | None
    version: int


def response_of(facts: e.UsageRecorded | e.UsageCorrected, version: int) -> str:
    """What identifies a response in its session. One that has no id goes by its event's version."""
    return facts.response or f"@{version}"


class Attribution:
    """Adds up one session's events, which must be given in order.

    To continue from an earlier event, give the session's model then, and a way to find the place of
    an earlier response or run.
    """

    def __init__(
        self, model: str = "", earlier: Callable[[str], Place | None] = lambda _: None
    ) -> None:
        self.model = model
        self.counts: defaultdict[Place, Counter[str]] = defaultdict(Counter)
        self.spent: list[Spent] = []
        self.runs: dict[str, Place] = {}
        self.names: dict[str, int] = {}
        """The first version that has each name of a model or a tool."""
        self._responses: dict[str, Place] = {}
        self._earlier = earlier
        self._version = self._quarter = 0

    def add(self, facts: Facts, version: int, happened_at: datetime) -> None:
        self._version, self._quarter = version, quarter_of(happened_at)
        match facts:
            case reparse.MessageRevised():
                pass
            case e.MessageAppended() if facts.counts:
                self._tools(facts)
            case e.SessionCreated():
                self._place(facts.model)
            case e.OutputStarted() if facts.counts:
                self._place(facts.model)
            case e.UsageRecorded(inherited=False):
                response = response_of(facts, version)
                place = self._responses[response] = self._place(facts.model)
                self.spent.append(Spent(place, response, facts.usage, None, version))
            case e.UsageCorrected(response=response):
                # Apply the correction to the time and model of the original report. Otherwise a
                # downward correction could make a row negative.
                place = self._responses.get(response) or self._origin(response)
                usage = None if facts.withdrawn else facts.usage
                self.spent.append(Spent(place, response, usage, facts.previous, version))
            case e.RunStarted(inherited=False):
                place = self.runs[facts.run_id] = self._place(facts.model)
                self.counts[place]["runs"] += 1
            case e.RunEnded(outcome="failed", inherited=False):
                # A run that never started is counted here, so that failures never exceed runs.
                place = self.runs.get(facts.run_id) or self._origin(facts.run_id)
                self.counts[place].update(failed_runs=1, runs=int(facts.unstarted))
            case reparse.CountsCorrected():
                place = Place(self._quarter, facts.model or "", facts.tool or "")
                self._note(facts.model, facts.tool)
                self.counts[place].update({name: getattr(facts, name) for name in COUNTS})
            case reparse.SessionReparsed():
                self._place(facts.model)

    def _origin(self, id_: str) -> Place:
        return self._earlier(id_) or self._place()

    def _place(self, model: str | None = None, tool: str | None = None) -> Place:
        """The place of the current event. A model that it names becomes the session's model."""
        self._note(model, tool)
        self.model = model or self.model
        return Place(self._quarter, self.model, tool or "")

    def _note(self, *names: str | None) -> None:
        for name in filter(None, names):
            self.names.setdefault(name, self._version)

    def _tools(self, facts: e.MessageAppended) -> None:
        if facts.model:
            self._place(facts.model)
        for call in facts.calls:
            if not call.inherited:
                self.counts[self._place(tool=call.tool)]["tool_calls"] += 1
        for result in facts.results:
            if result.failed and not result.inherited:
                self.counts[self._place(tool=result.tool)]["failed_tool_calls"] += 1
