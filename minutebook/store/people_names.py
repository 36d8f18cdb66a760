"""Turns principals' ids into names, and names into ids, as far as a caller may know them.

Admins and auditors get everyone's name. An analyst gets pseudonyms, which are made from the random
id alone, so nothing about a person can be tested against one. Anyone else gets only their own name.
"""

import time
from collections.abc import Collection
from typing import TypeVar

from minutebook.api.names import ids_in, with_names
from minutebook.domain import errors, limits
from minutebook.domain.owner_scope import NameAccess
from minutebook.store.database import Database, lookup

T = TypeVar("T")

PSEUDONYM_PREFIX = "person-"
_ID_CHARS, _SHOWN_ID_CHARS, _LEAST_PREFIX_CHARS = 36, 8, 4
_LISTED_IDS = 5
_REMEMBERED = 10_000
_NAMES = """
    SELECT id, tenant, coalesce(name, email, subject)
    FROM {keys} CROSS JOIN directory WHERE id = column1
"""
_PEOPLE = "SELECT id, subject, name, email FROM directory WHERE tenant = ?"


def pseudonym(principal_id: str) -> str:
    return PSEUDONYM_PREFIX + principal_id[:_SHOWN_ID_CHARS]


class PeopleNames:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._own: dict[str, tuple[dict[str, str], float]] = {}
        """Each recent caller's own name, with the time until which it may be used."""

    def fill_in(self, access: NameAccess, rows: T) -> T:
        """Returns a reply, a row or a list of rows with the names that `api/names.py` declares."""
        ids = set(ids_in(rows))
        return with_names(rows, self.of(access, ids)) if ids else rows

    def of(self, access: NameAccess, ids: Collection[str]) -> dict[str, str]:
        """Maps ids to names. An id is left out if its person is erased or may not be named."""
        if access.others == "pseudonyms":
            # An actor can also be the name of a policy, which is no person.
            return {it: pseudonym(it) for it in ids if len(it) == _ID_CHARS}
        if access.others == "names" and any(it != access.viewer for it in ids):
            return self._stored(access.tenant, ids)
        return self._own_name(access) if access.viewer in ids else {}

    def find(self, access: NameAccess, typed: str, *, by_prefix: bool = False) -> str | None:
        """The id of the one principal that an id, a name, a subject or an e-mail address means.

        An exact id or subject comes first, because people can often edit their own names.
        """
        wanted = typed.strip().casefold()
        if not (wanted and typed.isprintable()):
            return None
        if access.others != "nothing" and self._stored(access.tenant, [typed]):
            return typed
        everyone = self._database.rows(_PEOPLE, [access.tenant])
        named = [it for it in everyone if access.others == "names" or it[0] == access.viewer]
        ids = [it[0] for it in (named if access.others == "nothing" else everyone)]
        is_prefix = by_prefix and len(wanted) >= _LEAST_PREFIX_CHARS
        found = (
            [it for it in ids if it == wanted]
            or [id_ for id_, subject, _, _ in named if subject == typed]
            or [it for it in ids if pseudonym(it) == wanted]
            or [id_ for id_, *names in named if any(it and it.casefold() == wanted for it in names)]
            or [it for it in ids if is_prefix and it.startswith(wanted)]
        )
        if len(found) > 1:
            listed = ", ".join(sorted(found)[:_LISTED_IDS]) + ", ..." * (len(found) > _LISTED_IDS)
            raise errors.AmbiguousId(
                f"{len(found)} principals match; give one of these ids: {listed}.", count=len(found)
            )
        return next(iter(found), None)

    def _own_name(self, access: NameAccess) -> dict[str, str]:
        """Most replies name only the caller, so that name is kept for as long as a credential is.

        Nobody else's name is cached, so an erasure removes it from every other reply at once.
        """
        names, good_until = self._own.get(access.viewer, ({}, 0.0))
        if (now := time.monotonic()) >= good_until:
            names = self._stored(access.tenant, [access.viewer])
            if len(self._own) >= _REMEMBERED:
                self._own.clear()
            self._own[access.viewer] = names, now + limits.CREDENTIAL_SECONDS.value
        return names

    def _stored(self, tenant: str, ids: Collection[str]) -> dict[str, str]:
        with self._database.connection() as tx:
            rows = lookup(tx, _NAMES, zip(ids))
            return {id_: name for id_, its_tenant, name in rows if its_tenant == tenant}
