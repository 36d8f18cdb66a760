"""SQL conditions for rows that their owner has deleted or archived but that must be preserved.

A read model keeps a deleted stream's rows until its key is destroyed, since a hold may be placed
until then. Each query asks the log which holds are in force, and for a minimum retention.
"""

from collections.abc import Sequence

import orjson

from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.privacy.erasure import holds_below, holds_of_tenant, holds_on, label_holds_of
from minutebook.domain.privacy.retention import minimum_retention_of
from minutebook.projections.query_support.owner_filter import ELEMENTS, owner_condition
from minutebook.store.database import Transaction
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import holds
from minutebook.store.lookups.kept import kept

Held = tuple[str, Sequence[str]]
"""A condition in SQL, with its parameters."""
NOTHING: Held = ("1 = 0", ())


def held_rows(tx: Transaction, log: Log, scope: OwnerScope, table: str, hidden: str) -> Held:
    """Return a condition that picks, from the rows matching `hidden`, those under a legal hold.

    Under a minimum retention it picks them all. It matches nothing unless the scope includes held
    data. `table` must have the columns `id`, `owner` and `tenant`.
    """
    retention, on_labels = minimum_retention_of(scope.tenant), label_holds_of(scope.tenant)
    scopes = [retention, on_labels, holds_of_tenant(scope.tenant)]
    if not (scope.sees_held and (in_force := holds.occupied(log, scopes))):
        return NOTHING
    if retention in in_force:
        return "1 = 1", ()
    whose, who = owner_condition(scope)
    sql = f"SELECT DISTINCT owner FROM {table} WHERE {whose} AND {hidden}"
    owners = [owner for (owner,) in tx.execute(sql, who).fetchall()]
    taken = holds.occupied(log, [*map(holds_on, owners), *map(holds_below, owners)])
    wholly, ids = [owner for owner in owners if holds_on(owner) in taken], set()
    for owner in owners:
        if (holds_below(owner) in taken or on_labels in in_force) and holds_on(owner) not in taken:
            rows = tx.execute(f"SELECT id FROM {table} WHERE owner = ? AND {hidden}", [owner])
            ids |= holds.covered(log, owner, [id_ for (id_,) in rows.fetchall()])
    if not (wholly or ids):
        return NOTHING
    elements = ELEMENTS[log.database.dialect]
    lists = [orjson.dumps(it).decode() for it in (wholly, sorted(ids))]
    return f"(owner IN {elements} OR id IN {elements})", lists


def kept_or_held_rows(tx: Transaction, log: Log, scope: OwnerScope, table: str) -> Held:
    """Like `held_rows` for a table of deleted sessions, but it also picks those that are kept."""
    held, values = held_rows(tx, log, scope, table, "1 = 1")
    if not scope.sees_held:
        return held, values
    whose, who = owner_condition(scope)
    deleted = tx.execute(f"SELECT id FROM {table} WHERE {whose}", who).fetchall()
    ids = orjson.dumps(sorted(kept(log, [id_ for (id_,) in deleted]))).decode()
    return f"({held} OR id IN {ELEMENTS[log.database.dialect]})", [*values, ids]


def visible_rows(tx: Transaction, log: Log, scope: OwnerScope, table: str) -> Held:
    """Return a condition for rows that are held or not deleted. `table` needs a `deleted` flag."""
    held, values = held_rows(tx, log, scope, table, "deleted = 1")
    return f"(deleted = 0 OR {held})", values
