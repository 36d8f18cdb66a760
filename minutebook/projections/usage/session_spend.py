"""Gives a session's row its spend, at the version that the row describes.

It never waits for the usage read model. What the model has yet to apply is read from the log, so
if the model is behind, parked or unreadable, the answer is slower but the same.
"""

import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from minutebook.api.sessions import SessionRow
from minutebook.domain.counting.attribution import COUNTS
from minutebook.domain.errors import MinutebookError
from minutebook.domain.session.state import Session
from minutebook.domain.values import MOST_COUNT
from minutebook.projections.engine.projection import Reader
from minutebook.projections.from_log.sessions import row_of
from minutebook.projections.usage import amounts
from minutebook.projections.usage.amounts import COLUMNS, Slot
from minutebook.projections.usage.prices import Prices
from minutebook.projections.usage.projection import stored_states
from minutebook.projections.usage.session_changes import RELEVANT, SessionChanges, SessionState
from minutebook.projections.usage.totals import charge, dollars
from minutebook.store.database import Transaction, ask, lookup
from minutebook.store.log.event_log import Log

Fields = dict[str, Any]
_Amounts = list[tuple[Slot, Sequence[int]]]

_REMEMBERED = 20_000
_RETRY_SECONDS = 30
"""A database that is away can take seconds to fail, so it is not tried for every row."""
_TYPES = sorted(kind.type for kind in RELEVANT)
_WIDTH = 1 + len(Slot._fields)
_AMOUNTS = f"""
    SELECT session_id, {", ".join(Slot._fields + COLUMNS)} FROM {{keys}} CROSS JOIN usage_amounts
    WHERE session_id = column1 AND tool = ''
"""
_VERSIONS = "SELECT id, version FROM {keys} CROSS JOIN usage_sessions WHERE id = column1"
_PROGRESS = "SELECT min(position), (SELECT count(*) FROM parked) FROM checkpoints"


class SessionSpend:
    def __init__(self, log: Log, usage: Reader | None, prices: Prices) -> None:
        self._log = log
        self._usage = usage
        self._prices = prices
        self._retry_at = 0.0
        self._known: dict[str, tuple[int, datetime, Fields]] = {}
        """Each session's latest answer, with the position and the time that it is for."""

    def row_of(self, log: Log, session: Session) -> SessionRow:
        """The session's whole row."""
        return row_of(log, session).changed(self.fields([session]).get(session.id, {}))

    def fields(self, sessions: Iterable[Session]) -> dict[str, Fields]:
        """The fields to set in each session's row, by id. A session with no usage is left out."""
        found, missing = {}, []
        for session in sessions:
            known = self._known.get(session.id)
            if known and known[0] == session.position and known[1] == session.updated_at:
                found[session.id] = known[2]
            elif any(it is not None for it in vars(session.usage).values()):
                missing.append(session)
        if missing:
            if len(self._known) > _REMEMBERED:
                self._known = {}
            stored = self._stored(missing)
            for it in missing:
                own = stored[it.id] if it.id in stored else self._from_log(None, it, None)
                found[it.id] = self._priced(it, own)
                self._known[it.id] = (it.position, it.updated_at, found[it.id])
        return found

    def _stored(self, sessions: Sequence[Session]) -> dict[str, _Amounts]:
        """The amounts of the sessions that the read model has, unless it has a later version."""
        if self._usage is None or time.monotonic() < self._retry_at:
            return {}
        try:
            return self._read(self._usage, sessions)
        except MinutebookError:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return {}

    def _read(self, usage: Reader, sessions: Sequence[Session]) -> dict[str, _Amounts]:
        with usage.read() as tx:
            progress = ask(tx, _PROGRESS, ())
            rows = lookup(tx, _AMOUNTS, ([it.id] for it in sessions))
            versions = dict(lookup(tx, _VERSIONS, ([it.id] for it in sessions)))
            [(position, parked)] = progress
            usable = [it for it in sessions if 0 < versions.get(it.id, 0) <= it.version]
            found: dict[str, _Amounts] = {it.id: [] for it in usable}
            for row in rows:
                found.get(row[0], []).append((Slot._make(row[1:_WIDTH]), row[_WIDTH:]))
            ahead = {it.id: it for it in usable if parked or position < it.position}
            for id_, state in stored_states(tx, ahead).items():
                found[id_] += self._from_log(tx, ahead[id_], state)
            return found

    def _from_log(
        self, tx: Transaction | None, session: Session, state: SessionState | None
    ) -> _Amounts:
        """What the session's events after `state` add to its amounts."""
        state = state or SessionState(session.id, session.owner, session.tenant)
        events = self._log.stream(
            session.id, after=state.version, up_to=session.version, types=_TYPES, sealed=False
        )
        return list(SessionChanges(tx, state, events).amounts.items())

    def _priced(self, session: Session, rows: _Amounts) -> Fields:
        spend = reports = unpriced = seen = 0
        for slot, sums in rows:
            if any(sums[len(COUNTS) :]):
                rates = None
                if not slot.has_cost:
                    prices = self._prices.of_model(session.tenant, slot.provider, slot.model)
                    rates = prices.rates(slot.quarter, slot.size)
                charged = charge(sums, rates, has_cost=bool(slot.has_cost))
                spend += charged.spend
                reports += charged.spend_reports
                unpriced += charged.unpriced_tokens
                seen += charged.tokens
        # A reparse can give a row the tokens of a copy, without an event that says what they were.
        unseen = sum(vars(session.usage)[name] or 0 for name in amounts.TOKENS[:4]) - seen
        return {
            "spend_usd": dollars(spend, reports),
            "unpriced_tokens": min(unpriced + max(unseen, 0), MOST_COUNT),
        }
