"""The settings of an OIDC issuer. Every process reads them; only a gateway loads `oidc`."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from minutebook.client.discovery import is_loopback
from minutebook.domain.events import Role
from minutebook.domain.values import Model, is_identifier


def origin(url: str) -> tuple[str, str, int]:
    """Scheme, host and port. Raises `ValueError` for a URL that keys may not be fetched from."""
    parts = urlsplit(url)
    plain = url.isascii() and url.isprintable() and " " not in url
    if not (plain and parts.hostname) or "@" in parts.netloc or parts.fragment:
        raise ValueError("it must be a URL with a host, and no user or fragment")
    if parts.scheme != "https" and not (parts.scheme == "http" and is_loopback(parts.hostname)):
        raise ValueError("it must be https, or http on loopback")
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _fetchable(url: str) -> str:
    origin(url)
    return url


_Url = Annotated[str, AfterValidator(_fetchable)]
_Text = Annotated[str, Field(min_length=1)]


class Issuer(Model):
    """Of the claim's values that `roles` maps, the one that it lists first decides."""

    issuer: _Url
    audience: _Text
    jwks_url: _Url | None = None
    tenant: str | None = None
    tenant_claim: _Text | None = None
    role_claim: _Text | None = None
    roles: dict[str, Role] = {}
    default_role: Role | None = None
    ca_file: Path | None = None
    # With a client id, the console offers to sign in here.
    client_id: _Text | None = None
    client_secret: str = Field(default="", repr=False)
    scopes: list[_Text] = ["openid"]
    token_url: _Url | None = None

    @model_validator(mode="after")
    def _admits_someone(self) -> Self:
        if "?" in self.issuer:
            raise ValueError("an issuer's URL has no query")
        if (self.tenant is None) == (self.tenant_claim is None):
            raise ValueError("give either tenant or tenant_claim")
        if self.tenant is not None and not is_identifier(self.tenant):
            raise ValueError("tenant must be a plain identifier")
        if bool(self.role_claim) != bool(self.roles):
            raise ValueError("role_claim and roles go together")
        if not (self.roles or self.default_role):
            raise ValueError("give role_claim and roles, or default_role")
        if "openid" not in self.scopes:
            raise ValueError("scopes must include openid")
        return self
