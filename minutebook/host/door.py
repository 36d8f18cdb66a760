"""Assembles a gateway's authentication from its settings."""

from asyncio import to_thread
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from minutebook.commands.debugging import holder_of
from minutebook.domain.events import Caller
from minutebook.gateways.auth import OIDC_CREDENTIAL, Door
from minutebook.gateways.oidc import Oidc, Verified
from minutebook.gateways.throttle import Rates, Throttle
from minutebook.host.settings import Settings
from minutebook.host.stack import Stack
from minutebook.store.directory import caller_for


@asynccontextmanager
async def door(stack: Stack, settings: Settings, home_token: str) -> AsyncIterator[Door]:
    async def caller_of(who: Verified) -> Caller:
        caller = await to_thread(caller_for, stack.store.log, who.tenant, who.issuer, who.subject)
        return replace(caller, role=who.role, credential=OIDC_CREDENTIAL)

    throttle = Throttle(Rates(*(getattr(settings, name) for name in Rates._fields)))
    oidc = Oidc(settings.oidc)
    try:
        yield Door(
            home_token,
            stack.owner,
            stack.tokens,
            stack.journal,
            throttle,
            oidc,
            caller_of,
            partial(holder_of, stack.store.log),
        )
    finally:
        await oidc.close()
