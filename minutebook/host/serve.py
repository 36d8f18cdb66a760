"""`minutebook serve`: runs the stack and its listeners until a signal stops them."""

import asyncio
import gc
import logging
import secrets
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from minutebook.connections.server_file import is_loopback
from minutebook.domain import limits
from minutebook.domain.errors import HistoryChanged, MinutebookError, Misconfigured
from minutebook.domain.failures import from_os_error
from minutebook.gateways.console import sign_in_links
from minutebook.host import home
from minutebook.host.extra_gateways import supervisor
from minutebook.host.lifecycle import plugins
from minutebook.host.lifecycle.components import Component
from minutebook.host.lifecycle.process import Process
from minutebook.host.settings import Settings
from minutebook.host.startup import listeners, local_client, runner, stack
from minutebook.process_memory import use_one_heap
from minutebook.store.keys.sealing import KEY_BYTES

_RESTART_SECONDS = 1
_logger = logging.getLogger("minutebook")


async def serve(settings: Settings, read_again: Callable[[], Settings] | None = None) -> None:
    """Serve until stopped. After a loss of events, drop caches by restarting on the same ports."""
    add_threads()
    first, ports = settings, dict[str, str]()
    load = read_again or (lambda: first)
    while True:
        process = Process(settings, _plan, partial(_with_ports, load, dict(ports)))
        try:
            return await _serve(settings, process, ports)
        except OSError as error:
            raise from_os_error(error) from None
        except MinutebookError as error:
            is_restart = ports and not process.assembly.current.number
            if not (is_restart or isinstance(error, HistoryChanged)):
                raise
            _logger.warning("restarting", extra={"code": error.code, "reason": str(error)})
            # The database may be down again during a restart, so keep retrying instead of exiting.
            await asyncio.sleep(_RESTART_SECONDS if is_restart else 0)
        if process.was_told_to_stop:
            return None
        settings = process.settings.model_copy(update=ports)


def _with_ports(load: Callable[[], Settings], ports: dict[str, str]) -> Settings:
    return load().model_copy(update=ports)


def _plan(settings: Settings, process: Process) -> list[Component]:
    found, is_gateway = listeners.ports(settings), "gateway" in settings.roles
    if settings.roles == ["relay"] and not settings.kafka_bootstrap:
        raise Misconfigured("A relay needs kafka_bootstrap (MINUTEBOOK_KAFKA_BOOTSTRAP).")
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if is_gateway:
        # The component writes the new token, so that a refused reload leaves no token file behind.
        renewing = process.assembly.current.number > 0 and not settings.token_path().exists()
        token = secrets.token_hex(KEY_BYTES) if renewing else home.access_token(settings)
        found += listeners.authenticator(settings, token)
        found.append(listeners.announcement(settings))
    if settings.workers > 1:
        found.append(supervisor.component(settings, process))
    agents = plugins.with_harnesses(settings)
    if "runner" in settings.roles and (agents.harnesses or settings.roles == ["runner"]):
        # These components must stop after the runner, because draining runs still need them.
        of_roles = {"gateway": listeners.ANNOUNCE, "scheduler": stack.SCHEDULER, "jobs": stack.JOBS}
        outlasting: list[Any] = [
            listeners.HTTP,
            *(it for role, it in of_roles.items() if role in settings.roles),
        ]
        found += [
            local_client.runner_client(settings),
            *runner.components(agents, process, outlasting),
        ]
    found += [local_client.client(settings), *plugins.components(settings)]
    return [*stack.components(settings, process, serves=True), *found]


async def _serve(settings: Settings, process: Process, addresses: dict[str, str]) -> None:
    process.install_signal_handlers()
    async with process.running():
        own, addresses["http"] = process.get(stack.STACK), process.get(listeners.HTTP)
        if "gateway" in settings.roles:
            addresses["grpc"] = process.get(listeners.GRPC)
            process.get(listeners.ANNOUNCE)()  # Not earlier: the harnesses must be offered first.
        tune_collections(settings)
        about = {"home": str(settings.home), "store": own.store.log.database.dialect}
        about |= {"process_name": process.name}
        _logger.info("ready", extra={**about, "roles": settings.roles, **addresses})
        if "gateway" in settings.roles:
            _print_link(settings, process)
        await process.until_stopped(partial(own.api.backend.access_log.reloaded, own.owner))
    _logger.info("stopped")


def _print_link(settings: Settings, process: Process) -> None:
    """Print the console link only on loopback or a terminal, since it signs in as the operator."""
    address, token = process.get(listeners.HTTP), process.get(listeners.CREDENTIALS).home_token
    if is_loopback(address.rpartition(":")[0]) or sys.stdout.isatty():
        with suppress(OSError):
            link = sign_in_links.signing_in(address, token, tls=bool(settings.tls_cert_file))
            print(f"Console: {link}", flush=True)


def add_threads() -> None:
    use_one_heap()
    threads = ThreadPoolExecutor(limits.SERVER_THREADS.value, thread_name_prefix="minutebook")
    asyncio.get_running_loop().set_default_executor(threads)


def tune_collections(settings: Settings) -> None:
    """Tunes garbage collection, which pauses every thread.

    `kafka-python` leaves reference cycles, so a process that uses it collects often and briefly.
    Elsewhere there is little garbage, and a collection would only scan the requests in flight.
    """
    uses_kafka = settings.kafka_bootstrap and {"relay", "projector"} & {*settings.roles}
    gc.freeze()
    gc.set_threshold(2000 if uses_kafka else 50_000, 5)
