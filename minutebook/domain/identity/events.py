"""Roles, API tokens, sign-ins, and the events that say who looked at what."""

from datetime import datetime
from typing import Literal

from minutebook.domain.events import AccessRole, Claim, Content, Facts

HOME_SUBJECT = "owner"
HOME_ISSUER = "home"
"""Vouches for the home's owner, and for those who have only API tokens."""
ENDED_SIGN_INS = "ended-sign-ins"


def tokens_of(tenant: str) -> str:
    """The scope in which a token claims its own id until it is revoked."""
    return f"tokens:{tenant}"


def claim_of_ended(id_: str, expires_at: datetime) -> Claim:
    """For a sign-in or a link. The expiry comes first, so the oldest are found from the index."""
    return Claim(ENDED_SIGN_INS, f"{int(expires_at.timestamp()):012}/{id_}")


def principal_of(subject_digest: str) -> str:
    """The scope in which the principal that a linked subject signs in as claims its own id."""
    return f"principal-of:{subject_digest}"


def subject_of(owner: str) -> str:
    """The scope in which a principal claims the digest of the one subject that it is linked to."""
    return f"subject-of:{owner}"


class OwnerLinked(Facts):
    """The owner was tied to a value of their issuer's `subject_claim`, for good.

    `same_person` is another principal of the same person's. `signs_in` is false if the person goes
    on signing in as that one.
    """

    type = "owner.linked"

    same_person: str | None = None
    signs_in: bool


class TokenDetails(Content):
    name: str = ""
    secret_sha256: str = ""


class TokenCreated(Facts):
    """An API token was issued for the owner. The stream's id is the token's."""

    type = "token.created"
    content_model = TokenDetails

    role: AccessRole
    expires_at: datetime | None = None


class TokenRevoked(Facts):
    """The token is refused from now on."""

    type = "token.revoked"


class Access(Facts):
    """A stream of one event, with no key. `credential` is a token's id, `oidc` or `home`."""

    method: str
    role: AccessRole
    credential: str
    session_id: str | None = None
    of_owner: str | None = None


class PrivilegedRead(Access):
    """The actor read what belongs to `of_owner`, which is `*` for the whole tenant.

    It is recorded before the answer is given, and stands for like calls in the next minute too.
    """

    type = "access.privileged_read"


class Exported(Access):
    """The actor took a copy out, of their own record or another's. Like calls count as one."""

    type = "access.exported"


class AccessDenied(Access):
    """A call was refused. `unrecorded` counts the actor's refusals since the last such event."""

    type = "access.denied"

    reason: Literal["role", "revoked", "expired"]
    unrecorded: int = 0


class SignedOut(Facts):
    """The actor ended a sign-in to the console, which would have lasted until `expires_at`."""

    type = "access.signed_out"

    id: str
    expires_at: datetime


class LinkUsed(Facts):
    """A link signed a browser in to the console as the operator. It is refused from now on."""

    type = "access.link_used"

    id: str
    expires_at: datetime
