"""The client's methods for identities and API tokens."""

from collections.abc import AsyncGenerator
from datetime import datetime
from typing import Any

from minutebook.api import identity as m
from minutebook.api import methods
from minutebook.api.methods import Method
from minutebook.client.calls.base import Calls
from minutebook.client.items import Items
from minutebook.domain import limits
from minutebook.domain.events import AccessRole


class IdentityCalls(Calls):
    async def identity(self) -> m.Identity:
        """Who this client's credential stands for, and with which role."""
        return await self._call(methods.GET_IDENTITY)

    async def create_token(
        self,
        subject: str,
        role: AccessRole = "member",
        *,
        name: str | None = None,
        issuer: str | None = None,
        tenant: str | None = None,
        expires_at: datetime | None = None,
        never_expires: bool = False,
    ) -> m.IssuedToken:
        """Issue an API token, for 90 days unless told otherwise. Its `secret` is shown once."""
        who = {"subject": subject, "issuer": issuer, "tenant": tenant, "role": role}
        life = {"expires_at": expires_at, "never_expires": never_expires}
        return await self._call(methods.CREATE_TOKEN, name=name, **who, **life)

    async def revoke_token(self, token_id: str) -> None:
        """Every gateway refuses it, and ends its watches, within about a second."""
        await self._call(methods.REVOKE_TOKEN, id=token_id)

    def tokens(self, *, tenant: str | None = None) -> Items[m.ApiToken]:
        """The tenant's tokens that are not revoked."""
        return self._every(methods.LIST_TOKENS, "tokens", tenant)

    def principals(self, *, tenant: str | None = None) -> Items[m.Principal]:
        """The people and services behind the tenant's owner and actor ids."""
        return self._every(methods.LIST_PRINCIPALS, "principals", tenant)

    def _every(self, method: Method[Any, Any], field: str, tenant: str | None) -> Items[Any]:
        async def pages() -> AsyncGenerator[list[Any], None]:
            token, size = None, limits.PAGE_ROWS.value
            while token != "":
                page = await self._call(method, tenant=tenant, page_size=size, page_token=token)
                token = page.next_page_token
                yield getattr(page, field)

        return Items(pages())
