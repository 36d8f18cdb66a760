"""In-process clients, through which a server's own components call its API without a socket."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace

from minutebook.api.declarations import Method, Request, Response
from minutebook.api.events import Frames, WatchEvents
from minutebook.client.asynchronous import AsyncClient
from minutebook.dispatch.dispatcher import Dispatcher
from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.domain.identity.events import HOME_ISSUER
from minutebook.host.lifecycle.capabilities import Capability
from minutebook.host.lifecycle.components import Component, Scope
from minutebook.host.settings import Settings
from minutebook.host.startup.core import essential
from minutebook.host.startup.runner import RUNNER_CLIENT
from minutebook.host.startup.stack import STACK
from minutebook.store.owner_directory import caller_for

CLIENT = Capability[AsyncClient]("client")
"""A client that acts as the home's owner."""


@dataclass
class _LocalTransport:
    """Calls the dispatcher directly, under the same access rules as a remote caller."""

    api: Dispatcher
    caller: Caller

    async def call(self, method: Method[Request, Response], request: Request) -> Response:
        return await self.api.call(self.caller, method, request)

    def watch(self, request: WatchEvents) -> AsyncGenerator[Frames, None]:
        return self.api.watch(self.caller, request)

    async def close(self) -> None:
        pass


class _RunnerTransport(_LocalTransport):
    async def call(self, method: Method[Request, Response], request: Request) -> Response:
        """Report `HistoryChanged` as `LeaseLost`, so that the runner does not retry.

        A recovery ends every run, and retries would only delay the restart that must follow.
        """
        try:
            return await super().call(method, request)
        except errors.HistoryChanged:
            raise errors.LeaseLost from None


def client(settings: Settings) -> Component:
    return essential(settings, _owner, CLIENT, STACK)


def runner_client(settings: Settings) -> Component:
    """The in-process runner's client, which is a separate principal in the home owner's tenant."""
    return essential(settings, _runner, RUNNER_CLIENT, STACK, reloadable=True)


async def _owner(settings: Settings, scope: Scope) -> None:
    stack = scope.get(STACK)
    scope.provide(CLIENT, AsyncClient.over(_LocalTransport(stack.api, stack.owner), settings.home))


async def _runner(settings: Settings, scope: Scope) -> None:
    stack = scope.get(STACK)
    who = (stack.owner.tenant, HOME_ISSUER, "runner")
    caller = await asyncio.to_thread(caller_for, stack.store.log, *who)
    caller = replace(caller, role="runner", credential=stack.owner.credential)
    scope.provide(
        RUNNER_CLIENT, AsyncClient.over(_RunnerTransport(stack.api, caller), settings.home)
    )
