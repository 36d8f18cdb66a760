"""Says whose data a call may read. Authorisation works out the scope, and each query obeys it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from minutebook.domain.errors import InvalidArgument

EVERY_OWNER = "*"
"""How a request, a cursor and the audit log name the whole tenant."""


class Owned(Protocol):
    """Anything that has a tenant and an owner, such as an event or an aggregate."""

    @property
    def tenant(self) -> str: ...

    @property
    def owner(self) -> str: ...


class NameAccess(NamedTuple):
    """Whose names a caller may learn. By default, nobody's."""

    tenant: str = ""
    viewer: str = ""
    """The caller's id, if they may see their own name."""
    others: Literal["names", "pseudonyms", "nothing"] = "nothing"


_NO_NAMES = NameAccess()


@dataclass(frozen=True, slots=True)
class OwnerScope:
    """One owner, a set of owners, or a whole tenant."""

    tenant: str
    owners: frozenset[str] | None
    """None stands for every owner in the tenant."""
    is_own: bool = False
    """Whether the scope is exactly the data of the person who is asking."""
    sees_held: bool = False
    """Whether data that is deleted but kept or held is included, as for auditors and admins."""
    sees_content: bool = True
    """False for an analyst or a collector, who read nothing that a person or a model wrote."""
    is_collector: bool = False
    """Whether only the owner's collected sessions are included, hidden or not."""
    names: NameAccess = _NO_NAMES

    def covers(self, it: Owned) -> bool:
        return it.tenant == self.tenant if self.owners is None else it.owner in self.owners

    @property
    def only_owner(self) -> str | None:
        return min(self.owners) if self.owners and len(self.owners) == 1 else None

    @property
    def owner(self) -> str:
        """The only owner, for a query that cannot span several. Raises for any other scope."""
        if (owner := self.only_owner) is None:
            raise InvalidArgument("owner: this takes one owner's id.", field="owner")
        return owner

    @property
    def name(self) -> str:
        """Identifies the owners in cursors and in the audit log."""
        return EVERY_OWNER if self.owners is None else ",".join(sorted(self.owners))
