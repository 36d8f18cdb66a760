"""Assembles a gateway's authentication from its settings."""

from asyncio import to_thread
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from minutebook.commands.debugging import holder_of
from minutebook.gateways.auth import Door, Proven
from minutebook.gateways.oidc import Oidc
from minutebook.gateways.throttle import Rates, Throttle
from minutebook.host.settings import Settings
from minutebook.host.stack import Stack
from minutebook.store.directory import caller_for


@asynccontextmanager
async def door(stack: Stack, settings: Settings, home_token: str) -> AsyncIterator[Door]:
    async def federated(token: str) -> Proven:
        who = await oidc.verify(token)
        caller = await to_thread(caller_for, stack.store.log, who.tenant, who.issuer, who.subject)
        return Proven(replace(caller, role=who.role, credential="oidc"), who.expires_at)

    throttle = Throttle(Rates(*(getattr(settings, name) for name in Rates._fields)))
    oidc = Oidc(settings.oidc)
    try:
        yield Door(
            home_token,
            stack.owner,
            stack.tokens,
            stack.journal,
            throttle,
            federated,
            partial(holder_of, stack.store.log),
        )
    finally:
        await oidc.close()
