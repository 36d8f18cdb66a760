"""Works out what some of a session's events add to its rows in the usage tables.

`domain/counting/attribution.py` says under which time, model and tool each event counts. This adds
what a price depends on: the provider, the request's size, and whether a cost was reported.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from minutebook.domain.counting.attribution import COUNTS, Attribution, Place, Spent, quarter_of
from minutebook.domain.events import Event, Facts
from minutebook.domain.messages import Usage
from minutebook.domain.session import events as e
from minutebook.domain.session.reparse import CountsCorrected, SessionReparsed
from minutebook.domain.spend.rates import FAST, SEVERAL_REQUESTS, size_of
from minutebook.domain.values import to_micros
from minutebook.projections.usage import amounts
from minutebook.projections.usage.amounts import COLUMNS, Slot, Sums
from minutebook.store.database import Transaction

RELEVANT: frozenset[type[Facts]] = frozenset(
    {
        *(e.SessionCreated, e.MessageAppended, e.MessageCorrected, e.OutputStarted),
        *(e.UsageRecorded, e.UsageCorrected, e.RunStarted, e.RunEnded),
        *(CountsCorrected, SessionReparsed, e.SessionUpdated),
        *(e.SessionDeleted, e.KeyDestroyed, e.ContentRedacted),
    }
)
_EVERY_MODEL = "*"
_AMOUNTS = f"SELECT {', '.join(Slot._fields + COLUMNS)} FROM usage_amounts WHERE session_id = ?"
_RUN = "SELECT quarter, model FROM usage_runs WHERE session_id = ? AND id = ?"


@dataclass(slots=True)
class SessionState:
    """A row of `usage_sessions`, which describes the fields."""

    id: str
    owner: str
    tenant: str
    project: str = ""
    harness: str = ""
    last_model: str = ""
    last_provider: str = ""
    is_driven: int = 0
    paid_until: str = "{}"
    labels: str = ""
    labels_version: int = 0
    version: int = 0


class Response(NamedTuple):
    """A row of `usage_responses`, without its key."""

    quarter: int
    model: str
    provider: str
    size: int
    covers: str
    version: int
    happened_at: int
    usage: str = "{}"
    has_cost: int = 0

    def is_paid_for(self, paid_until: Mapping[str, int]) -> bool:
        """Whether the response has its own cost, or a later running total includes it."""
        by_a_turn = paid_until.get(self.model, 0) if self.size == SEVERAL_REQUESTS else 0
        return bool(self.has_cost) or self.version < max(by_a_turn, paid_until.get(_EVERY_MODEL, 0))


_RESPONSE = (
    f"SELECT {', '.join(Response._fields)} FROM usage_responses WHERE session_id = ? AND id = ?"
)


def stored_amounts(tx: Transaction, session_id: str) -> dict[Slot, Sums]:
    width = len(Slot._fields)
    rows = tx.execute(_AMOUNTS, [session_id]).fetchall()
    return {Slot(*row[:width]): list(row[width:]) for row in rows}


def _has_cost(facts: e.UsageRecorded | e.UsageCorrected) -> int:
    """Whether the cost pays for the event's tokens, instead of their price.

    A copy may add the whole cost to a response whose tokens another session has counted. Those
    tokens are priced there, so the cost must not be spent as well.
    """
    cost, whole = facts.usage.cost_usd, facts.reported
    return int(cost is not None and not (whole and whole.cost_usd == cost))


class SessionChanges:
    """Moves `state` past the events, and collects the changes to the session's other rows.

    It only reads from `tx`, which is None if the events are the session's first.
    """

    def __init__(
        self, tx: Transaction | None, state: SessionState, events: Iterable[Event]
    ) -> None:
        self.state = state
        self.amounts: defaultdict[Slot, Sums] = defaultdict(amounts.zeros)
        """What to add to each row, which may be negative."""
        self.responses: dict[str, Response] = {}
        self.is_gone = False
        """Whether the session was deleted for everyone, or lost its key."""
        self._tx = tx
        self._stored: dict[Slot, Sums] | None = None
        self._paid_until: dict[str, int] = orjson.loads(state.paid_until)
        self.attribution = found = Attribution(state.last_model, self._earlier_place)
        for event in events:
            self._describe(event)
            found.add(facts := event.facts, event.version, event.happened_at)
            if isinstance(facts, e.UsageRecorded | e.UsageCorrected):
                if found.spent:
                    self._spend(facts, found.spent.pop(), event)
                elif isinstance(facts, e.UsageRecorded) and facts.counted_elsewhere:
                    self._copy(facts, event)
            state.version = event.version
        for place, counted in found.counts.items():
            self.amounts[Slot(*place)][: len(COUNTS)] = [counted[name] for name in COUNTS]
        state.last_model = found.model
        state.paid_until = orjson.dumps(self._paid_until, option=orjson.OPT_SORT_KEYS).decode()

    def _describe(self, event: Event) -> None:
        state, facts = self.state, event.facts
        match facts:
            case e.MessageAppended() | e.UsageRecorded():
                return
            case e.SessionCreated():
                state.harness, state.last_provider = facts.harness or "", facts.provider or ""
                state.is_driven = int(facts.runtime == "acp")
            case e.RunStarted():
                state.last_provider = facts.provider or state.last_provider
                state.is_driven |= facts.context is not None
            case e.SessionDeleted():
                self.is_gone |= not facts.kept
                state.labels = state.labels and state.id
            case e.ContentRedacted() if state.labels_version in facts.versions:
                state.labels = state.labels and state.id
            case e.KeyDestroyed():
                self.is_gone, state.labels = True, ""
        if isinstance(facts, e.SessionCreated | e.SessionUpdated | SessionReparsed):
            if facts.project:
                state.project = facts.project
                self.attribution.names.setdefault(facts.project, event.version)
            if not isinstance(facts, SessionReparsed) and facts.labels is not None:
                digest = hashlib.sha256(",".join(facts.labels).encode()).hexdigest()[:32]
                state.labels, state.labels_version = digest if facts.labels else "", event.version

    def _spend(self, facts: e.UsageRecorded | e.UsageCorrected, spent: Spent, event: Event) -> None:
        first = None if spent.previous is None else self._response(spent.response)
        before = first or self._new_response(facts, spent.place, event)
        if spent.previous is not None:
            self._add(before, spent.previous, sign=-1)
        now = before._replace(
            usage=spent.usage.model_dump_json(exclude_none=True) if spent.usage else "{}",
            has_cost=_has_cost(facts),
        )
        if first and first.size != SEVERAL_REQUESTS:
            now = now._replace(size=size_of(facts.reported or facts.usage))
        if facts.model == now.model + FAST:  # Only a response's last line may give its speed.
            now = now._replace(model=now.model + FAST)
        self.responses[spent.response] = now
        if spent.usage is not None:
            self._add(now, spent.usage)
            self._pay_for_earlier(now, spent.usage, spent.version)

    def _copy(self, facts: e.UsageRecorded, event: Event) -> None:
        place = Place(quarter_of(event.happened_at), facts.model or self.attribution.model)
        response = self._new_response(facts, place, event)
        self._add(response, facts.usage, is_copy=1)
        self._pay_for_earlier(response, facts.usage, event.version, is_copy=1)

    def _new_response(
        self, facts: e.UsageRecorded | e.UsageCorrected, place: Place, event: Event
    ) -> Response:
        covers = facts.covers if isinstance(facts, e.UsageRecorded) else "request"
        if covers == "request" and self.state.is_driven and not (facts.source or facts.response):
            covers = "turn"  # ACP reports nothing else, and release 0.1.0 did not say so.
        size = size_of(facts.reported or facts.usage) if covers == "request" else SEVERAL_REQUESTS
        priced_by = (place.quarter, place.model, self.state.last_provider, size)
        when = (event.version, to_micros(event.happened_at))
        return Response(*priced_by, covers, *when, has_cost=_has_cost(facts))

    def _add(self, response: Response, usage: Usage, sign: int = 1, is_copy: int = 0) -> None:
        quarter, model, provider, size, *_ = response
        has_cost = int(response.is_paid_for(self._paid_until))
        slot = Slot(quarter, model, "", provider, size, has_cost, is_copy)
        amounts.add_usage(self.amounts[slot], usage, sign)

    def _pay_for_earlier(
        self, response: Response, usage: Usage, version: int, is_copy: int = 0
    ) -> None:
        """A running total includes the earlier usage that has no cost, so that is not priced."""
        if usage.cost_usd is None or response.covers not in ("turn", "session"):
            return
        is_whole = response.covers == "session"
        if not is_copy:
            self._paid_until[_EVERY_MODEL if is_whole else response.model] = version
        if self._stored is None:
            self._stored = stored_amounts(self._tx, self.state.id) if self._tx else {}
        for slot in self._stored.keys() | self.amounts.keys():
            is_earlier_turn = (slot.model, slot.size) == (response.model, SEVERAL_REQUESTS)
            if (slot.has_cost, slot.is_copy) == (0, is_copy) and (is_whole or is_earlier_turn):
                unpaid = list(self.amounts[slot])
                amounts.add_sums(unpaid, self._stored.get(slot) or amounts.zeros())
                unpaid[: len(COUNTS)] = [0] * len(COUNTS)
                amounts.add_sums(self.amounts[slot], unpaid, sign=-1)
                amounts.add_sums(self.amounts[slot._replace(has_cost=1)], unpaid)

    def _response(self, id_: str) -> Response | None:
        if id_ not in self.responses and self._tx:
            for row in self._tx.execute(_RESPONSE, [self.state.id, id_]).fetchall():
                self.responses[id_] = Response(*row)
        return self.responses.get(id_)

    def _earlier_place(self, id_: str) -> Place | None:
        if response := self._response(id_):
            return Place(response.quarter, response.model)
        runs = self._tx.execute(_RUN, [self.state.id, id_]).fetchall() if self._tx else []
        return Place(*runs[0]) if runs else None
