"""Applies a query's scope to a read model: which rows it covers, and how names are hashed."""

from collections.abc import Sequence
from typing import NoReturn

from minutebook.domain.errors import InvalidArgument
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.owner_scope import OwnerScope
from minutebook.store.database import marks
from minutebook.store.log.event_log import Log

Condition = tuple[str, Sequence[object]]
"""A condition in SQL, with its parameters."""


def all_of(conditions: Sequence[Condition]) -> tuple[str, list[object]]:
    where = " AND ".join(sql for sql, _ in conditions)
    return where, [value for _, some in conditions for value in some]


def owner_condition(scope: OwnerScope) -> tuple[str, list[str]]:
    """A condition on the columns `tenant` and `owner`, with its parameters."""
    if scope.owners is None:
        return "tenant = ?", [scope.tenant]
    if owner := scope.only_owner:
        return "owner = ?", [owner]
    return f"owner IN ({marks(len(scope.owners)) or 'NULL'})", sorted(scope.owners)


def name_hasher_for(log: Log, scope: OwnerScope) -> OwnerNameHasher:
    """Return the owner's name hasher. With several owners, filters can use only plain names."""
    owner = scope.only_owner
    return log.owner_name_hasher(owner) if owner else OwnerNameHasher(_needs_one_owner)


def _needs_one_owner(_purpose: str, _value: str) -> NoReturn:
    raise InvalidArgument(
        "owner: give a single owner to filter by a label, "
        "or by a name that is not a plain identifier.",
        field="owner",
    )
