"""Whose rows a query covers: one owner's, or a whole tenant's."""

from typing import NoReturn

from minutebook.domain.errors import InvalidArgument
from minutebook.domain.events import Caller
from minutebook.domain.identity.events import EVERY_OWNER
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.store.log.event_log import Log


def rows_of(caller: Caller) -> tuple[str, list[str]]:
    """A condition on the columns `tenant` and `owner`, with its parameters."""
    if caller.owner == EVERY_OWNER:
        return "tenant = ?", [caller.tenant]
    return "owner = ?", [caller.owner]


def naming_of(log: Log, caller: Caller) -> OwnerNameHasher:
    if caller.owner == EVERY_OWNER:
        return OwnerNameHasher(_needs_one_owner)
    return log.owner_name_hasher(caller.owner)


def _needs_one_owner(_purpose: str, _value: str) -> NoReturn:
    raise InvalidArgument(
        "owner: name one, to filter by a label or by a name that is no plain identifier.",
        field="owner",
    )
