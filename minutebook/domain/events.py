"""The structure of every event: a header and facts in clear, and content that is encrypted."""

import builtins
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from pydantic import ConfigDict

from minutebook.domain.messages import Blob, Original
from minutebook.domain.owner_scope import NameAccess, OwnerScope
from minutebook.domain.runs.credentials import RunGrant
from minutebook.domain.values import UNIX_EPOCH, Model

HOME_CREDENTIAL = "home"
OIDC_CREDENTIAL = "oidc"

AccessRole = Literal["member", "runner", "analyst", "auditor", "admin", "collector"]
Json = dict[str, Any]
Upcast = Callable[[Json], Json]


class Content(Model):
    """Whatever a person, model or tool wrote. `names` maps each alias in the facts to its name."""

    upcasts: ClassVar[Mapping[int, Upcast]] = {}

    names: dict[str, str] | None = None
    original: Original | None = None


class Facts(Model):
    """What happened, with no free text. A subclass that sets `type` declares an event type.

    To change the stored format, raise `schema_version` and add a conversion from the previous
    version to `upcasts`, here or on the content model. A field at its default is not stored, so
    changing a default also changes the format.
    """

    type: ClassVar[str]
    schema_version: ClassVar[int] = 1
    upcasts: ClassVar[Mapping[int, Upcast]] = {}
    content_model: ClassVar[builtins.type[Content]] = Content


F = TypeVar("F", bound=Facts)


class UnknownFacts(Facts):
    """An event from a newer release. Every reader passes it through."""

    model_config = ConfigDict(extra="allow")


class UnknownContent(Content):
    model_config = ConfigDict(extra="allow")


class Event(NamedTuple):
    """An event with its header. The log fills in the fields from `epoch` on."""

    stream_id: str
    version: int
    type: str
    schema_version: int
    tenant: str
    owner: str
    actor: str
    command_id: str
    facts: Facts
    occurred_at: datetime | None = None
    run_id: str | None = None
    caused_by: int | None = None
    trace_id: str | None = None
    key_commitment: str | None = None
    blobs: tuple[str, ...] = ()
    epoch: str = ""
    position: int = 0
    recorded_at: datetime = UNIX_EPOCH
    leaf_hash: bytes = b""
    has_content: bool = False
    sealed: bytes | None = None

    def facts_as(self, kind: builtins.type[F]) -> F:
        """Returns the facts as `kind`, for code that cannot go on without them.

        An event from a newer release has `UnknownFacts`, even if its type is known, and then this
        raises. Code that can skip such an event must use `isinstance` instead.
        """
        if not isinstance(self.facts, kind):
            raise TypeError(f"Expected {kind.__name__}, and found an event of type {self.type}.")
        return self.facts

    @property
    def happened_at(self) -> datetime:
        """When the event occurred according to its writer, but never later than it was recorded."""
        return min(self.occurred_at, self.recorded_at) if self.occurred_at else self.recorded_at


class Claim(NamedTuple):
    """A value that at most one stream can hold within a scope, like a row of a unique index."""

    scope: str
    digest: str


@dataclass(slots=True)
class Change:
    """An event that the rules have decided on, before it is given a header."""

    facts: Facts
    content: Content | None = None
    occurred_at: datetime | None = None
    run_id: str | None = None
    claims: tuple[Claim, ...] = ()
    blobs: tuple[Blob, ...] = ()
    actor: str | None = None
    """If a policy caused the event, its name. It is recorded as the actor instead of the caller."""
    claims_with_holders: tuple[tuple[Claim, str], ...] = ()
    """Claims whose holder need not be the event's stream."""
    drops: tuple[Claim, ...] = ()


@dataclass(frozen=True, slots=True)
class Caller:
    """Who is asking. It comes from the credential, never from a payload.

    `owner` is whose data a command changes. That is the actor, unless their role lets them act
    for someone else. A query takes an `OwnerScope` instead.
    """

    tenant: str
    owner: str
    actor: str
    trace_id: str | None = None
    role: AccessRole = "member"
    credential: str = ""
    run: RunGrant | None = None
    """Set for an agent that uses its run's credential, which allows far less than the role does."""
    overrides_retention: bool = False
    """Set in an admin's erasure that has a reason, which a minimum retention does not stop."""
    address: str = ""
    """The IP address that the call came from. It is personal data, so never store it in clear."""

    @property
    def scope(self) -> OwnerScope:
        """What a command by this caller may read: the data of `owner`."""
        return OwnerScope(
            self.tenant,
            frozenset({self.owner}),
            is_own=self.owner == self.actor,
            is_collector=self.role == "collector",
        )

    @property
    def name_access(self) -> NameAccess:
        if self.run or self.role == "collector":
            return NameAccess()
        if self.role in ("admin", "auditor"):
            return NameAccess(self.tenant, self.actor, "names")
        is_analyst = self.role == "analyst"
        return NameAccess(self.tenant, self.actor, "pseudonyms" if is_analyst else "nothing")

    @property
    def is_operator(self) -> bool:
        """Whether the caller may act on every tenant, through the home's token or store access."""
        return self.credential == HOME_CREDENTIAL
