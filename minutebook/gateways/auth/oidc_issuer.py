"""An OIDC issuer's settings. Every process imports these, so they are kept out of `oidc.py`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from minutebook.connections.oauth import IssuerUrl, ProxyUrl, SignInOffer
from minutebook.domain.events import AccessRole
from minutebook.domain.values import Model, is_identifier

_Text = Annotated[str, Field(min_length=1)]
_OneOrMore = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)


class Issuer(Model):
    """A trusted issuer. If a token matches several entries of `roles`, the first one wins."""

    issuer: IssuerUrl
    audience: _Text
    jwks_url: IssuerUrl | None = None
    # The person is identified by the first of these claims that the token contains.
    subject_claim: Annotated[list[_Text], _OneOrMore, Field(min_length=1)] = ["sub"]
    tenant: str | None = None
    tenant_claim: _Text | None = None
    role_claim: _Text | None = None
    roles: dict[str, AccessRole] = {}
    default_role: AccessRole | None = None
    # The person's name and address are the first of these claims that the token contains.
    name_claim: Annotated[list[_Text], _OneOrMore] = ["name", "preferred_username"]
    email_claim: Annotated[list[_Text], _OneOrMore] = ["email"]
    groups_claim: _Text | None = None
    # Only the claim's values that match one of these patterns become groups.
    groups: Annotated[list[_Text], _OneOrMore] = ["*"]
    ca_file: Path | None = None
    proxy: ProxyUrl | None = Field(default=None, repr=False)
    # If this is set, the console's sign-in page offers this issuer.
    client_id: _Text | None = None
    client_secret: str = Field(default="", repr=False)
    scopes: list[_Text] = ["openid"]
    token_url: IssuerUrl | None = None
    # The public client of `minutebook login`. By default it is the console's, if that is public.
    device_client_id: _Text | None = None
    device_scopes: list[_Text] | None = None

    def sign_in_offer(self) -> SignInOffer | None:
        """What `minutebook login` needs to know, or None if it cannot use this issuer."""
        client_id = self.device_client_id or (None if self.client_secret else self.client_id)
        if not client_id:
            return None
        # Without offline_access, most issuers give no refresh token, or one that ends overnight.
        scopes = self.device_scopes or dict.fromkeys([*self.scopes, "offline_access"])
        return SignInOffer(issuer=self.issuer, client_id=client_id, scope=" ".join(scopes))

    @model_validator(mode="after")
    def _admits_someone(self) -> Self:
        if "?" in self.issuer:
            raise ValueError("an issuer's URL must not have a query")
        if "sub" in self.subject_claim[:-1]:
            raise ValueError("every token has sub, so it must come last in subject_claim")
        if (self.tenant is None) == (self.tenant_claim is None):
            raise ValueError("give either tenant or tenant_claim")
        if self.tenant is not None and not is_identifier(self.tenant):
            raise ValueError("tenant must be a plain identifier")
        if bool(self.role_claim) != bool(self.roles):
            raise ValueError("give both role_claim and roles, or neither")
        if not (self.roles or self.default_role):
            raise ValueError("give role_claim and roles, or default_role")
        if self.groups != ["*"] and not self.groups_claim:
            raise ValueError("groups needs groups_claim")
        if "openid" not in self.scopes:
            raise ValueError("scopes must include openid")
        return self
