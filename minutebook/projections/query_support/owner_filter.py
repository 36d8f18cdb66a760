"""Applies a query's scope to a read model: which rows it covers, and how names are hashed."""

from collections.abc import Sequence
from functools import cached_property
from typing import NoReturn

import orjson

from minutebook.domain.errors import InvalidArgument
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.values import is_identifier
from minutebook.store.database import Dialect, marks
from minutebook.store.keys.sealing import Key
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.owners import owners_with_keys

Condition = tuple[str, Sequence[object]]
"""A condition in SQL, with its parameters."""

ELEMENTS: dict[Dialect, str] = {
    "sqlite": "(SELECT value FROM json_each(?))",
    "postgres": "(SELECT json_array_elements_text(CAST(? AS json)))",
}
"""The texts in a parameter that is a JSON array, which may be of any length."""


def one_of(column: str, texts: Sequence[str], dialect: Dialect) -> Condition:
    if len(texts) == 1:
        return f"{column} = ?", texts
    return f"{column} IN {ELEMENTS[dialect]}", [orjson.dumps(texts).decode()]


def of_project(column: str, stored: Sequence[str], dialect: Dialect) -> Condition:
    """Like `one_of`, but a short name such as `api` also selects `acme/api`."""
    exact, values = one_of(column, stored, dialect)
    if len(stored) != 1 or "/" in stored[0]:
        return exact, values
    ending = f"substr({column}, length({column}) - {len(stored[0])}) = ?"
    return f"({exact} OR {ending})", [*values, f"/{stored[0]}"]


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


def owner_keys(log: Log, scope: OwnerScope) -> dict[str, Key]:
    """The key of each owner in the scope who has not been erased."""
    owners = owners_with_keys(log, scope.tenant) if scope.owners is None else scope.owners
    return log.keys.get_many(owners)


class StoredNames:
    """Gives each form in which the facts of a scope's owners can hold a name or a label.

    A label's digest is made with its owner's key, so that erasing the owner destroys it. A filter
    across owners therefore looks for one digest of each owner's, in one query.
    """

    def __init__(self, log: Log, scope: OwnerScope) -> None:
        self._log = log
        self._scope = scope

    def name(self, name: str) -> list[str]:
        if is_identifier(name):
            return [name]
        return self.aliases(name) if name else []

    def aliases(self, name: str) -> list[str]:
        return [hasher.alias(name) for hasher in self._hashers]

    def label(self, key: str, value: str) -> list[str]:
        """An empty value stands for any value."""
        return [hasher.label(key, value) for hasher in self._hashers]

    @cached_property
    def _hashers(self) -> list[OwnerNameHasher]:
        return [OwnerNameHasher(key.digest) for key in owner_keys(self._log, self._scope).values()]


def name_hasher_for(log: Log, scope: OwnerScope) -> OwnerNameHasher:
    """Return the owner's name hasher. With several owners, filters can use only plain names."""
    owner = scope.only_owner
    return log.owner_name_hasher(owner) if owner else OwnerNameHasher(_needs_one_owner)


def _needs_one_owner(_purpose: str, _value: str) -> NoReturn:
    raise InvalidArgument(
        "owner: give a single owner to filter by a name that is not a plain identifier.",
        field="owner",
    )
