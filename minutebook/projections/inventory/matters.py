"""Selects the sessions of a legal matter as of one position in the log."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from minutebook.api.matters import Matter, MatterSession, SelectMatter
from minutebook.domain import errors, limits
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.lifecycle import forks_of
from minutebook.domain.session.state import Session
from minutebook.projections.engine.projection import Reader
from minutebook.projections.inventory.current_sessions import current_sessions
from minutebook.projections.inventory.message_times import sessions_between
from minutebook.projections.inventory.projection import EVER_LABELLED
from minutebook.projections.query_support.owner_filter import (
    Condition,
    all_of,
    one_of,
    owner_condition,
)
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import labelled
from minutebook.store.lookups.label_holds import LabelHolds
from minutebook.store.lookups.owners import owners_with_keys

_LOADED_SESSIONS = 500


class Selection:
    """`people` narrows the scope, unless it is empty."""

    def __init__(
        self,
        inventory: Reader,
        log: Log,
        scope: OwnerScope,
        people: Sequence[str],
        position: int,
    ) -> None:
        self._inventory = inventory
        self._log = log
        self._scope = scope
        self._people = people
        self._position = position

    def matter(self, query: SelectMatter, hits: Mapping[str, int] | None) -> Matter:
        """`hits` has the first version at which a search found the text in each session."""
        criteria = []
        if hits is not None:
            in_time = {id_: at for id_, at in hits.items() if at <= self._version(id_)}
            criteria.append(self._with_subagents(self._with_heirs(in_time)))
        if query.since or query.until:
            criteria.append(self._with_heirs(dict.fromkeys(self._between(query), 1)))
        left_out: set[str] = set()
        if query.labels:
            selected, left_out = self._labelled(query)
            left_out = left_out.intersection(*criteria)
            criteria.append(selected)
        ids = set.intersection(*criteria) if criteria else self._all()
        rows = [row for _, row in sorted(self._rows(ids), key=lambda it: it[0])]
        former = sorted(row.id for _, row in self._rows(left_out) if row.readable)
        return Matter(sessions=rows, position=self._position, formerly_labelled=former)

    def _all(self) -> set[str]:
        named = [one_of("owner", self._people, self._inventory.dialect)] if self._people else []
        return self._ids("id FROM sessions", owner_condition(self._scope), *named)

    def _between(self, query: SelectMatter) -> list[str]:
        with self._inventory.read() as tx:
            sql, values = sessions_between(
                tx, self._log, self._scope, query.since, query.until, self._position
            )
            return [id_ for (id_,) in tx.execute(sql, values).fetchall()]

    def _labelled(self, query: SelectMatter) -> tuple[set[str], set[str]]:
        """The sessions that the labels select, and those that only former labels would."""
        log, scope = self._log, self._scope
        owners = self._people or scope.owners or owners_with_keys(log, scope.tenant)
        wanted = labelled.wanted_by(log, owners, query.labels)
        firsts = one_of("value", [it.labels[0] for it in wanted.values()], self._inventory.dialect)
        ever = self._ids("session_id FROM facets", ("name = ?", [EVER_LABELLED]), firsts)
        found = labelled.labelled_among(log, ever, wanted, self._position)
        # Whoever removes a held label must not take the session out of the matter by that.
        holds = LabelHolds(log, scope.tenant)
        kept = {
            it.id: it.owner
            for it in self._sessions(found.formerly)
            if query.former_labels
            or (scope.sees_held and holds.held_labels_replaced_at(it, found.replaced_at[it.id]))
        }
        selected = {*labelled.with_offshoots(log, found.now | kept, wanted)}
        return selected, found.formerly.keys() - selected

    def _ids(self, select: str, *conditions: Condition) -> set[str]:
        where, values = all_of(conditions)
        with self._inventory.read() as tx:
            return {
                id_ for (id_,) in tx.execute(f"SELECT {select} WHERE {where}", values).fetchall()
            }

    def _with_heirs(self, firsts: Mapping[str, int]) -> set[str]:
        """Adds the forks that inherit some version. `firsts` has that version of each session."""
        found, parents = set(firsts), dict(firsts)
        while forks := self._log.claims.of_scopes(list(map(forks_of, parents))):
            ids = (id_ for claims in forks.values() for _, id_ in claims)
            parents = {
                fork.id: 1
                for fork in self._sessions(list(ids))
                if (start := fork.forked_from) and start.version >= parents[start.stream_id]
            }
            found.update(parents)
        return found

    def _with_subagents(self, ids: set[str]) -> set[str]:
        new = ids
        while new:
            parents = self._sessions(new)
            new = {id_ for it in parents for id_ in self._log.spawned(it.id, it.origin.key)} - ids
            ids = ids | new
        return ids

    def _rows(self, ids: Collection[str]) -> Iterator[tuple[tuple[object, ...], MatterSession]]:
        """Yields each session that the caller may know of, after the key that it sorts by."""
        count = 0
        for session in self._sessions(ids):
            is_named = not self._people or session.owner in self._people
            is_known = self._scope.covers(session) and (
                self._scope.sees_held or not session.deleted
            )
            if not (is_named and is_known):
                continue
            is_unchanged = session.position <= self._position
            if version := session.version if is_unchanged else self._version(session.id):
                limits.MATTER_SESSIONS.check(count := count + 1)
                yield (session.created_at, session.id), self._row(session, version)

    def _row(self, session: Session, version: int) -> MatterSession:
        readable = not session.deleted
        if session.deleted:
            with suppress(errors.SessionNotFound):
                readable = bool(self._log.session(self._scope, session.id))
        parent_id, relation = session.parent
        spawner = None if parent_id else self._log.spawner(session)
        return MatterSession(
            id=session.id,
            owner=session.owner,
            version=version,
            parent_id=spawner.id if spawner else parent_id,
            relation=relation,
            readable=readable,
        )

    def _sessions(self, ids: Collection[str]) -> Iterator[Session]:
        listed = list(ids)
        for start in range(0, len(listed), _LOADED_SESSIONS):
            some = listed[start : start + _LOADED_SESSIONS]
            yield from current_sessions(self._inventory, self._log, some).values()

    def _version(self, session_id: str) -> int:
        return self._log.rows.version_at(session_id, position=self._position)
