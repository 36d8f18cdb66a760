"""Usage: what each session spent and did in each quarter of an hour, and the sums by month."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import Any

from minutebook.domain.events import Event
from minutebook.domain.name_hasher import is_alias
from minutebook.domain.session.events import SessionCreated
from minutebook.projections.engine.projection import Projection
from minutebook.projections.usage.amounts import COLUMNS, MonthsBy, Slot, Sums, add_sums, zeros
from minutebook.projections.usage.calendar_periods import utc_month_of
from minutebook.projections.usage.session_changes import (
    RELEVANT,
    Response,
    SessionChanges,
    SessionState,
    stored_amounts,
)
from minutebook.store.database import Transaction, insert, lookup
from minutebook.store.log.event_log import Log

_STATE = [field.name for field in fields(SessionState)]
_STATES = f"SELECT {', '.join(_STATE)} FROM {{keys}} CROSS JOIN usage_sessions WHERE id = column1"
_AMOUNTS_KEY = ("session_id", *Slot._fields, "tenant")
_MONTHS_KEY = (
    *("tenant", "kept_by", "month", "owner", "project", "harness"),
    *("provider", "model", "size", "has_cost"),
)
_Added = Mapping[tuple[Any, ...], Sums]


def project(tx: Transaction, events: Sequence[Event], _log: Log) -> None:
    streams: dict[str, list[Event]] = {}
    for event in events:
        if type(event.facts) in RELEVANT:
            streams.setdefault(event.stream_id, []).append(event)
    rows = _Rows(tx)
    stored = stored_states(tx, (id_ for id_, own in streams.items() if own[0].version > 1))
    for id_, own in streams.items():
        if state := stored.get(id_):
            project_before = state.project
            rows.add(SessionChanges(tx, state, own), project_before)
        elif isinstance(own[0].facts, SessionCreated):
            changes = SessionChanges(None, SessionState(id_, own[0].owner, own[0].tenant), own)
            rows.add(changes, changes.state.project)
    rows.write()


PROJECTION = Projection("usage", "5", project, opens_content=False)


def stored_states(tx: Transaction, session_ids: Iterable[str]) -> dict[str, SessionState]:
    return {row[0]: SessionState(*row) for row in lookup(tx, _STATES, zip(session_ids))}


class _Rows:
    """Collects what a batch of events adds to the tables, so that each takes few statements."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._sessions: list[Sequence[object]] = []
        self._amounts: dict[tuple[Any, ...], Sums] = {}
        self._months: defaultdict[tuple[Any, ...], Sums] = defaultdict(zeros)
        self._responses: list[Sequence[object]] = []
        self._runs: list[Sequence[object]] = []
        self._aliases: list[Sequence[object]] = []

    def add(self, changes: SessionChanges, project_before: str) -> None:
        state, found = changes.state, changes.attribution
        self._sessions.append(attrgetter(*_STATE)(state))
        if state.project != project_before:
            so_far = stored_amounts(self._tx, state.id)
            self._add_to_months(state, project_before, so_far, sign=-1)
            self._add_to_months(state, state.project, so_far)
        self._add_to_months(state, state.project, changes.amounts)
        for slot, sums in changes.amounts.items():
            self._amounts[state.id, *slot, state.tenant] = sums
        self._responses += [(state.id, id_, *it) for id_, it in changes.responses.items()]
        if changes.is_gone:
            # Reports must not show the names in a deleted session, even if a fork keeps its key.
            for table in ("usage_aliases", "usage_runs"):
                self._tx.execute(f"DELETE FROM {table} WHERE session_id = ?", [state.id])
        else:
            self._runs += [(state.id, id_, *at[:2]) for id_, at in found.runs.items()]
            self._aliases += [(state.id, *it) for it in found.names.items() if is_alias(it[0])]

    def write(self) -> None:
        tx = self._tx
        insert(tx, "usage_sessions", self._sessions, then=_replacing("id", _STATE[3:]))
        responses = _replacing("session_id, id", Response._fields)
        insert(tx, "usage_responses", self._responses, then=responses)
        runs = _replacing("session_id, id", ("quarter", "model"))
        insert(tx, "usage_runs", self._runs, then=runs)
        insert(tx, "usage_aliases", self._aliases, then="ON CONFLICT DO NOTHING")
        _add_to(tx, "usage_amounts", _AMOUNTS_KEY[:-1], _AMOUNTS_KEY, self._amounts)
        for (tenant, _, month, owner, project, harness, *rest), sums in [*self._months.items()]:
            for coarser in (
                (MonthsBy.PROJECT.value, month, "", project, harness),
                (MonthsBy.OWNER.value, month, owner, "", ""),
            ):
                add_sums(self._months[tenant, *coarser, *rest], sums)
        # Workers share these rows, so they are written last, and locked in order.
        _add_to(tx, "usage_months", _MONTHS_KEY, _MONTHS_KEY, self._months)

    def _add_to_months(
        self, state: SessionState, project: str, amounts: Mapping[Slot, Sums], sign: int = 1
    ) -> None:
        for slot, sums in amounts.items():
            if not slot.is_copy:
                whose = (state.tenant, MonthsBy.BOTH.value, utc_month_of(slot.quarter), state.owner)
                priced_by = (slot.provider, slot.model, slot.size, slot.has_cost)
                add_sums(self._months[*whose, project, state.harness, *priced_by], sums, sign)


def _replacing(key: str, columns: Sequence[str]) -> str:
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns)
    return f"ON CONFLICT ({key}) DO UPDATE SET {updates}"


def _add_to(
    tx: Transaction, table: str, key: Sequence[str], named: Sequence[str], added: _Added
) -> None:
    """Adds to rows, whose columns `named` are the keys of `added`. Removes rows that come to 0."""
    changed = sorted(item for item in added.items() if any(item[1]))
    updates = ", ".join(f"{column} = {table}.{column} + excluded.{column}" for column in COLUMNS)
    insert(
        tx,
        f"{table} ({', '.join((*named, *COLUMNS))})",
        [(*names, *sums) for names, sums in changed],
        then=f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {updates}",
    )
    if lowered := [names[: len(key)] for names, sums in changed if min(sums) < 0]:
        is_empty = [*(f"{column} = ?" for column in key), *(f"{it} = 0" for it in COLUMNS)]
        tx.executemany(f"DELETE FROM {table} WHERE {' AND '.join(is_empty)}", lowered)
