"""A runner's components, whether it runs in a server, standalone, or for a single CLI command."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from minutebook.client.asynchronous import AsyncClient
from minutebook.connections.server_file import Address, running_server
from minutebook.domain import errors
from minutebook.host.lifecycle import plugins
from minutebook.host.lifecycle.capabilities import Capabilities, Capability
from minutebook.host.lifecycle.components import Component, Scope
from minutebook.host.lifecycle.process import Process
from minutebook.host.settings import RELOADABLE, Settings
from minutebook.runner.run_config import Pinned, ReadyHarness, RunConfig
from minutebook.runner.sandbox.containment import Containment
from minutebook.runner.sandbox.policy import Protected
from minutebook.runner.service import Runner
from minutebook.runner.settings import HarnessSettings, RunnerSettings
from minutebook.runner.workspaces.folders import Workspaces

T = TypeVar("T")

RUNNER_CLIENT = Capability[AsyncClient]("runner-client")
WORKSPACES = Capability[Workspaces]("workspaces")
RUN_CONFIG = Capability[RunConfig]("toolkit")
RUNNER = Capability[Runner]("runner")

_CALL_SECONDS = 60
_FIRST_OFFER_SECONDS = 15
_logger = logging.getLogger("minutebook")


def components(
    settings: Settings,
    process: Process,
    outlasting: Capabilities = (),
    *,
    temporary: bool = False,
    alone: bool = False,
    store: Settings | None = None,
) -> list[Component]:
    """Declare the runner, its harnesses, its workspaces and its `RunConfig`.

    The runner only `follows` the `RunConfig`, so it keeps running when a reload replaces harnesses
    or workspaces. `alone` means that its server is in another process. Give the settings of the
    runner's `store` if that is not the one that `settings` name.
    """
    if not settings.harnesses:
        raise errors.Misconfigured(
            f"No harness is configured. Add a [harnesses.NAME] table with a command to "
            f"{settings.home / 'minutebook.toml'}."
        )
    folders, harnesses = Workspaces(settings), [*map(_ready_harness, settings.harnesses)]
    own = {name: getattr(settings, name) for name in RELOADABLE & {*RunnerSettings.model_fields}}

    def servers_of(harness: HarnessSettings) -> object:
        return [settings.mcp_servers[name] for name in harness.mcp_servers]

    reloadable = partial(Component, reloadable=True, start_seconds=None)
    found = [
        reloadable(
            _ready_harness(name).name,
            partial(_harness, ReadyHarness(name, settings), temporary),
            provides=[_ready_harness(name)],
            settings=(it, servers_of(it), settings.require_harness_check),
        )
        for name, it in settings.harnesses.items()
    ]
    needed = partial(reloadable, essential=True)
    return [
        *found,
        needed(
            WORKSPACES.name,
            partial(_given, WORKSPACES, folders),
            provides=[WORKSPACES],
            settings=(settings.workspaces, folders.places),
        ),
        needed(
            RUN_CONFIG.name,
            partial(_run_config, settings),
            provides=[RUN_CONFIG],
            requires=[WORKSPACES],
            optional=harnesses,
            settings=(own, Protected.of(settings).secrets),
        ),
        needed(
            RUNNER.name,
            partial(_runner, f"runner-{process.name}", store or settings, temporary, alone),
            provides=[RUNNER],
            requires=[RUNNER_CLIENT, *outlasting],
            follows=[RUN_CONFIG],
        ),
    ]


async def run_alone(settings: Settings, read_again: Callable[[], Settings]) -> None:
    # Keep retrying a write through any outage that the lease could survive.
    server, patience = settings.server or None, max(settings.lease_seconds, _CALL_SECONDS)
    async with AsyncClient(server, home=settings.home, timeout_seconds=patience) as book:
        process = Process(settings, partial(_plan, book, False), read_again)
        process.install_signal_handlers()
        async with process.running():
            about = {"harnesses": list(process.get(RUN_CONFIG).harnesses)}
            _logger.info("ready", extra={"runner": process.get(RUNNER).name, **about})
            await process.until_stopped(lambda report: book.report_reload(**vars(report)))
    _logger.info("stopped")


@asynccontextmanager
async def temporary_runner(
    book: AsyncClient, settings: Settings, store: Settings | None = None
) -> AsyncIterator[Runner]:
    """Run a runner for one command. It takes only runs of the sessions that it is given."""
    async with Process(settings, partial(_plan, book, True, store=store)).running() as process:
        yield process.get(RUNNER)


def _plan(
    book: AsyncClient,
    temporary: bool,
    settings: Settings,
    process: Process,
    store: Settings | None = None,
) -> list[Component]:
    client = Component("client", partial(_given, RUNNER_CLIENT, book), provides=[RUNNER_CLIENT])
    agents = settings if temporary else plugins.with_harnesses(settings)
    alone = not temporary or bool(settings.server)
    return [client, *components(agents, process, temporary=temporary, alone=alone, store=store)]


def _ready_harness(name: str) -> Capability[ReadyHarness]:
    return Capability(f"harness:{name}")


async def _given(capability: Capability[T], value: T, scope: Scope) -> None:
    scope.provide(capability, value)


async def _harness(harness: ReadyHarness, temporary: bool, scope: Scope) -> None:
    """Start probing a harness, and provide it even if it is unusable.

    An unusable harness reports its problem, and is probed again until it works.
    """
    scope.spawn(harness.keep_probing(quiet=temporary), "probes")
    # Limit the wait for the first probe at startup, so that a slow agent cannot hold up a server.
    # A reload or a temporary runner waits for the result, as it must know if the harness works.
    with suppress(TimeoutError):
        seconds = None if temporary or scope.generation > 1 else _FIRST_OFFER_SECONDS
        await asyncio.wait_for(harness.answered.wait(), seconds)
    scope.trouble = lambda: harness.probed.harness.problem or None
    scope.provide(_ready_harness(harness.name), harness)


async def _run_config(settings: Settings, scope: Scope) -> None:
    found = {name: it for name in settings.harnesses if (it := scope.find(_ready_harness(name)))}
    scope.provide(
        RUN_CONFIG, RunConfig(settings, scope.get(WORKSPACES), found, Containment(settings))
    )


async def _runner(
    name: str, settings: Settings, temporary: bool, alone: bool, scope: Scope
) -> None:
    from minutebook.runner.sandbox.gateway_relay import GatewayRelay  # It loads gRPC.

    # Give each runner a new name, since one from before a reload may still be finishing runs.
    name += f"-{scope.generation}" * (scope.generation > 1)
    gateway = _AgentsGateway(settings, alone)
    scope.defer(gateway.close, "agents' gateway")
    scope.defer((relay := GatewayRelay(settings, gateway.locate)).close, "relay")
    runner = Runner(scope.get(RUNNER_CLIENT), name, _RunConfigs(scope), relay, temporary=temporary)
    scope.watch(await scope.enter(runner.serving(), "runs", bounded=False))
    scope.after_reload(runner.catch_up)
    scope.provide(RUNNER, runner)


class _AgentsGateway:
    """Finds the gateway for agents' calls: the runner's server, or else a temporary gateway."""

    def __init__(self, settings: Settings, alone: bool) -> None:
        self._settings = settings
        self._alone = alone
        self._exits = AsyncExitStack()
        self._own: asyncio.Task[Settings] | None = None

    async def locate(self) -> Address:
        if self._alone and self._settings.server:
            return Address(self._settings.server, "")
        running = running_server(self._settings.home)
        # If the server uses TLS, only a standalone runner sends agents to it. Other runners may
        # have only server settings, and so lack the client settings needed to trust the
        # certificate.
        if running and (self._alone or not running.tls):
            return running._replace(token="")
        if self._own is None:
            # Imported lazily, since most agents never call the API.
            from minutebook.host.startup.temporary_gateway import own_gateway

            self._own = asyncio.create_task(
                self._exits.enter_async_context(own_gateway(self._settings))
            )
        try:
            return Address((await asyncio.shield(self._own)).server, "", tls=False)
        except errors.MinutebookError:
            self._own = None
            raise

    async def close(self) -> None:
        if self._own:
            await asyncio.gather(self._own, return_exceptions=True)
        await self._exits.aclose()


@dataclass(frozen=True)
class _RunConfigs:
    scope: Scope

    def latest(self) -> RunConfig:
        return self.scope.latest(RUN_CONFIG)

    def pin(self) -> Pinned | None:
        pin = self.scope.pin(RUN_CONFIG)
        return Pinned(pin.value, pin.generation, pin.overdue, pin.release) if pin else None

    def are_withdrawn(self) -> bool:
        return self.scope.is_retiring
