"""Roles, API tokens, sign-ins, and the events that say who looked at what."""

from datetime import datetime
from typing import Literal

from minutebook.domain.events import AccessRole, Claim, Content, Facts, Json

HOME_SUBJECT = "owner"
HOME_ISSUER = "home"
"""The issuer of the home's owner, and of principals who have only API tokens."""
ENDED_SIGN_INS = "ended-sign-ins"


def tokens_of(tenant: str) -> str:
    """The claim scope that lists a tenant's tokens. A token's claim ends when it is revoked."""
    return f"tokens:{tenant}"


def questions_of(tenant: str) -> str:
    """The claim scope of the audit events that still hold what was asked."""
    return f"questions:{tenant}"


def enrolled_by(owner_or_token: str) -> str:
    """The claim scope of the unrevoked tokens that a person enrolled, or that a token did."""
    return f"enrolled-by:{owner_or_token}"


def claim_of_ended(id_: str, expires_at: datetime) -> Claim:
    """The claim that marks a sign-in as ended or a link as used. It sorts by expiry."""
    return Claim(ENDED_SIGN_INS, f"{int(expires_at.timestamp()):012}/{id_}")


def principal_of(subject_digest: str) -> str:
    """The claim scope that holds the id of the principal that this subject signs in as."""
    return f"principal-of:{subject_digest}"


def subject_of(owner: str) -> str:
    """The claim scope that holds the digest of the one subject linked to this principal."""
    return f"subject-of:{owner}"


class OwnerLinked(Facts):
    """The owner was permanently linked to a value of their issuer's `subject_claim`.

    `same_person` is another principal that belongs to the same person. `signs_in` is false if the
    person continues to sign in as that other principal.
    """

    type = "owner.linked"

    same_person: str | None = None
    signs_in: bool


class TokenDetails(Content):
    name: str = ""
    secret_sha256: str = ""
    host: str = ""


class TokenCreated(Facts):
    """An API token was issued for the owner. The stream's id is the token's.

    If the owner enrolled a collector, `enrolled_with` is the credential that they used: a token's
    id, `oidc` or `home`. `fixed_expiry` means that an admin chose `expires_at`, so neither a
    renewal nor a token that this one enrols goes past it.
    """

    type = "token.created"
    content_model = TokenDetails

    role: AccessRole
    expires_at: datetime | None = None
    fixed_expiry: bool = False
    enrolled_with: str | None = None


class TokenRenewed(Facts):
    """A collector's token now lasts until `expires_at`. Its secret is unchanged."""

    type = "token.renewed"

    expires_at: datetime


class TokenRevoked(Facts):
    """The token is refused from now on."""

    type = "token.revoked"


class AccessContent(Content):
    """Where a call came from, and the fields that its request set."""

    source_address: str | None = None
    asked: Json | None = None


class Access(Facts):
    """An audit event, in a stream of its own. `credential` is a token's id, `oidc` or `home`.

    `content_lost` means that the event should have content, but no key could be made to seal it.
    """

    content_model = AccessContent

    method: str
    role: AccessRole
    credential: str
    session_id: str | None = None
    of_owner: str | None = None
    content_lost: bool = False


class PrivilegedRead(Access):
    """The actor read data that belongs to `of_owner`, which is `*` for the whole tenant.

    The event is recorded before the reply is sent. It also covers repeats in the next minute.
    """

    type = "access.privileged_read"


class Exported(Access):
    """The actor exported their own or someone else's data. Repeats within a minute count once."""

    type = "access.exported"


class CommandIssued(Access):
    """The actor issued a command that grants access, or that changes what is kept.

    The event is recorded before the command runs, so the command may then have been refused. If it
    was not, its first event has the same trace id as this one.
    """

    type = "access.command_issued"


class AccessDenied(Access):
    """A call was refused.

    `unrecorded` counts the actor's refused calls that got no event, since their last such event.
    """

    type = "access.denied"

    reason: Literal["role", "revoked", "expired"]
    unrecorded: int = 0


class SignedOut(Facts):
    """The actor ended a sign-in to the console, which would have lasted until `expires_at`."""

    type = "access.signed_out"

    id: str
    expires_at: datetime


class LinkUsed(Facts):
    """A link signed a browser in to the console as the operator. The link cannot be used again."""

    type = "access.link_used"

    id: str
    expires_at: datetime
