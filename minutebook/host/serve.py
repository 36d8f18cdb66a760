"""A server process: the stack behind its gateways, until a signal drains it."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from starlette.routing import BaseRoute

from minutebook.client.discovery import announcing, is_loopback, running_server
from minutebook.domain import limits
from minutebook.domain.errors import Misconfigured, from_os_error
from minutebook.gateways.console import links
from minutebook.gateways.console.admission import Admission
from minutebook.gateways.console.app import Console
from minutebook.gateways.grpc.server import serving_grpc
from minutebook.gateways.grpc.services import Services
from minutebook.gateways.http import probes
from minutebook.gateways.http.api import HttpApi
from minutebook.gateways.http.server import serving_http
from minutebook.gateways.http.webhook import Webhook
from minutebook.gateways.tls import ServerTls
from minutebook.host import home
from minutebook.host.door import door
from minutebook.host.metrics import Metrics
from minutebook.host.readiness import Readiness
from minutebook.host.runner import runner_role
from minutebook.host.settings import Settings
from minutebook.host.stack import running

_ANNOUNCE_SECONDS = 1.0
_logger = logging.getLogger("minutebook")


async def serve(settings: Settings) -> None:
    try:
        await _serve(settings)
    except OSError as error:
        raise from_os_error(error) from None


async def _serve(settings: Settings) -> None:
    tls = settings.server_tls()
    protected = settings.behind_proxy or tls is not None
    if "gateway" in settings.roles:
        grpc_host, grpc_port = _bind_address(settings.grpc, protected)
    http_host, http_port = _bind_address(settings.http, protected)
    if settings.roles == ["relay"] and not settings.kafka_bootstrap:
        raise Misconfigured("A relay needs kafka_bootstrap (MINUTEBOOK_KAFKA_BOOTSTRAP).")
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    threads = ThreadPoolExecutor(limits.SERVER_THREADS.value, thread_name_prefix="minutebook")
    asyncio.get_running_loop().set_default_executor(threads)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as exits:
        stack = await exits.enter_async_context(running(settings))
        listener = exits.enter_context(_listen(http_host, http_port))
        readiness, metrics = Readiness(stack, settings), Metrics(stack, settings)
        stack.tasks.append(asyncio.create_task(readiness.watch_store(), name="readiness"))
        routes: list[BaseRoute] = [*probes.routes(readiness.problems, metrics.page)]
        if "gateway" in settings.roles:
            token = home.access_token(settings)
            entrance = await exits.enter_async_context(door(stack, settings, token))
            hooks = Webhook(stack.serving, entrance.throttle).routes()
            routes.append(HttpApi(stack.api, entrance).mount(hooks, settings.cors_origins))
            key = stack.store.log.key(stack.owner.owner)
            admission = Admission(entrance, key, token, settings.oidc, protected)
            routes += Console(stack.api, stack.follower, admission).routes()
        hosts = [http_host, *settings.http_hosts, *(tls.names() if tls else ())]
        await exits.enter_async_context(serving_http(listener, routes, hosts, tls))
        addresses = {"http": f"{http_host}:{listener.getsockname()[1]}"}
        if "gateway" in settings.roles:
            services = Services(stack.api, entrance)
            grpc = serving_grpc(services, f"{grpc_host}:{grpc_port}", readiness.problems, tls)
            addresses["grpc"] = f"{grpc_host}:{await exits.enter_async_context(grpc)}"
        # Clients find the server once its harnesses are on offer, and until its runs have drained.
        announcement = await exits.enter_async_context(AsyncExitStack())
        if "runner" in settings.roles and (settings.harnesses or settings.roles == ["runner"]):
            await exits.enter_async_context(runner_role(stack, settings))
        if "gateway" in settings.roles:
            await announcement.enter_async_context(
                _announced(settings.home, tls, token=token, **addresses)
            )
        _keep_collections_short()
        _logger.info(
            "ready",
            extra={
                "home": str(settings.home),
                "store": stack.store.log.database.dialect,
                "roles": settings.roles,
                **addresses,
            },
        )
        # A link signs in as the operator, so it is kept out of what a cluster collects as its log.
        if "gateway" in settings.roles and (is_loopback(http_host) or sys.stdout.isatty()):
            with suppress(OSError):
                link = links.signing_in(addresses["http"], token, tls=tls is not None)
                print(f"Console: {link}", flush=True)
        stopping = asyncio.create_task(stop.wait())
        await asyncio.wait([stopping, *stack.tasks], return_when=asyncio.FIRST_COMPLETED)
        stack.raise_if_dead()
        _logger.info("draining")
    _logger.info("stopped")


@asynccontextmanager
async def _announced(
    folder: Path, tls: ServerTls | None, **announcement: Any
) -> AsyncIterator[None]:
    """A later server on the home takes `server.json` over, and this one takes it back after it."""
    if tls:
        mutual = bool(tls.client_authorities)
        announcement |= {"tls": True, "tls_server_name": tls.name(), "mutual_tls": mutual}

    async def take_back() -> None:
        while True:
            await asyncio.sleep(_ANNOUNCE_SECONDS)
            if running_server(folder) is None:
                current.close()
                with suppress(OSError):
                    current.enter_context(announcing(folder, **announcement))

    with ExitStack() as current:
        current.enter_context(announcing(folder, **announcement))
        task = asyncio.create_task(take_back())
        try:
            yield
        finally:
            task.cancel()


def _keep_collections_short() -> None:
    """Each stops every thread. `kafka-python` leaves cycles, so a rare one takes 200 ms or more."""
    gc.freeze()
    gc.set_threshold(2000, 5)


def _bind_address(address: str, protected: bool) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 2**16):
        raise Misconfigured(f"{address!r} is not HOST:PORT, as in 127.0.0.1:7411.")
    if not (protected or is_loopback(host)):
        raise Misconfigured(
            f"{address} is beyond loopback, and the server has no TLS. "
            "Pass --tls-cert-file and --tls-key-file, or --behind-proxy if a proxy terminates TLS."
        )
    return host, int(port)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except OSError:
        raise Misconfigured(f"Cannot listen on {host}:{port}; is it in use?") from None
