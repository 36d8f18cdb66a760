"""Methods that name principals, and issue and revoke API tokens."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from minutebook.api.access import ADMINISTER, ANYONE, OVERSEE
from minutebook.api.base import RowsPage
from minutebook.api.declarations import DELETE, GET, POST, ApiService, ClientCall
from minutebook.api.names import NameOf
from minutebook.domain import limits
from minutebook.domain.events import AccessRole
from minutebook.domain.identity.events import HOME_ISSUER
from minutebook.domain.values import Identifier, Instant, Model, Name


def _printable(name: str) -> str:
    if not name.isprintable() or name != name.strip() or "\ufffd" in name:
        raise ValueError("it must have no control character, and no space at either end")
    return name


Who = Annotated[Name, Field(min_length=1, max_length=255), AfterValidator(_printable)]


class Principal(Model):
    id: str
    """The opaque id that events record as the owner or the actor."""
    tenant: str
    issuer: str
    subject: str
    name: str = ""
    """The name that the issuer gives the person, or else their e-mail address, or their subject."""
    email: str | None = None


class GetIdentity(Model):
    pass


class Identity(Model):
    principal: Principal
    role: AccessRole
    credential: str
    """How the caller authenticated: the id of an API token, or the word oidc or home."""
    expires_at: datetime | None = None
    """When the caller's API token expires, if it does."""
    ends_collectors: bool = False
    """Whether an admin chose `expires_at`, so that a collector with this token stops then too."""


class ListPrincipals(Model):
    tenant: Identifier | None = None
    """The tenant to list, by default the caller's. Only the home's token may name another."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class PrincipalPage(Model):
    principals: list[Principal] = []
    next_page_token: str = ""


class FindPerson(Model):
    who: Name
    """An id, its prefix, a subject, a name, an e-mail address or a pseudonym."""


class Person(Model):
    id: str
    name: Annotated[str | None, NameOf("id")] = None
    """The person's name. An analyst gets their pseudonym instead."""


class CreateToken(Model):
    subject: Who
    """Who the token is for. Tokens with the same issuer and subject share their sessions."""
    issuer: Who = HOME_ISSUER
    """The issuer, which is home by default. Give an OIDC issuer's URL to make a token for one of
    that issuer's subjects.
    """
    tenant: Identifier | None = None
    """The token's tenant, by default the caller's. Only the home's token may name another
    tenant, and that tenant need not exist yet.
    """
    role: AccessRole = "member"
    """The token's role, which is member by default."""
    name: Name = ""
    expires_at: Instant | None = None
    """When the token expires, which is in 90 days by default. Heartbeats renew a collector's
    token only if this is not given. A given time also ends the tokens that this one enrols.
    """
    never_expires: bool = False


class ApiToken(Model):
    id: str
    principal: Principal
    role: AccessRole
    name: str = ""
    created_at: datetime
    expires_at: datetime | None = None
    last_used_at: datetime | None = None
    """When a gateway last accepted the token, to within a minute. It is absent if none has."""
    host: str = ""
    """For a token that its holder enrolled for a collector, the collector's host."""


class IssuedToken(Model):
    token: ApiToken
    secret: str = Field(repr=False)
    """The bearer token. The server keeps only its hash."""


class RevokeToken(Model):
    id: Name


class Revoked(Model):
    pass


class ListTokens(ListPrincipals):
    pass


class TokenPage(Model):
    tokens: list[ApiToken] = []
    next_page_token: str = ""


IDENTITY = ApiService(
    "IdentityService",
    "identity.proto",
    "Names principals, and issues and revokes their API tokens.",
)

GET_IDENTITY = IDENTITY.method(
    GetIdentity,
    Identity,
    GET("/identity"),
    doc="Returns the caller's principal and role.",
    access=ANYONE,
    agent_grant="sessions",
    client=ClientCall("identity"),
)

LIST_PRINCIPALS = IDENTITY.method(
    ListPrincipals,
    PrincipalPage,
    GET("/principals"),
    doc="Lists the people and services that the tenant's owner and actor ids stand for.",
    access=OVERSEE,
    client=ClientCall("principals", each="principals"),
)

FIND_PERSON = IDENTITY.method(
    FindPerson,
    Person,
    GET("/person"),
    doc="Finds one principal's id. Admins and auditors may name anyone, analysts may give a "
    "pseudonym, and others may name only themselves.",
    access=ANYONE,
)

CREATE_TOKEN = IDENTITY.method(
    CreateToken,
    IssuedToken,
    POST("/tokens"),
    doc="Issues an API token, which lasts 90 days by default. Its secret is returned only "
    "once. If the reply is lost, that secret is lost too, and a retry issues another token.",
    access=ADMINISTER,
    audits_reply=False,
    client=ClientCall(positional=["subject", "role"]),
)

REVOKE_TOKEN = IDENTITY.method(
    RevokeToken,
    Revoked,
    DELETE("/tokens/{id}"),
    doc="Revokes an API token. Every gateway refuses it, and ends its watches, within about a "
    "second. The collectors' tokens that it enrolled are revoked with it. Revoking it again "
    "changes nothing.",
    access=ADMINISTER,
    audits_reply=False,
    client=ClientCall(gives=None, renamed={"id": "token_id"}),
)

LIST_TOKENS = IDENTITY.method(
    ListTokens,
    TokenPage,
    GET("/tokens"),
    doc="Lists the tenant's API tokens that are not revoked, including expired ones.",
    access=OVERSEE,
    client=ClientCall("tokens", each="tokens"),
)
