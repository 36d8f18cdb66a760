"""The models of `IdentityService`."""

from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from minutebook.api.models import RowsPage
from minutebook.domain import limits
from minutebook.domain.events import AccessRole
from minutebook.domain.identity.events import HOME_ISSUER
from minutebook.domain.values import Identifier, Instant, Model, Name


def _printable(name: str) -> str:
    if not name.isprintable() or name != name.strip() or "\ufffd" in name:
        raise ValueError("it has a control character, or a space at one end")
    return name


Who = Annotated[Name, Field(min_length=1, max_length=255), AfterValidator(_printable)]


class Principal(Model):
    id: str
    tenant: str
    issuer: str
    subject: str


class GetIdentity(Model):
    pass


class Identity(Model):
    principal: Principal
    role: AccessRole
    credential: str


class ListPrincipals(Model):
    tenant: Identifier | None = None
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class PrincipalPage(Model):
    principals: list[Principal] = []
    next_page_token: str = ""


class CreateToken(Model):
    subject: Who
    issuer: Who = HOME_ISSUER
    tenant: Identifier | None = None
    role: AccessRole = "member"
    name: Name = ""
    expires_at: Instant | None = None
    never_expires: bool = False


class ApiToken(Model):
    id: str
    principal: Principal
    role: AccessRole
    name: str = ""
    created_at: datetime
    expires_at: datetime | None = None


class IssuedToken(Model):
    token: ApiToken
    secret: str = Field(repr=False)


class RevokeToken(Model):
    id: Name


class Revoked(Model):
    pass


class ListTokens(ListPrincipals):
    pass


class TokenPage(Model):
    tokens: list[ApiToken] = []
    next_page_token: str = ""
