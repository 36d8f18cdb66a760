"""The HTTP and gRPC listeners, and their reloadable rate limits, credentials and certificates."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.routing import BaseRoute

from minutebook.commands.identity.profiles import Profiles
from minutebook.commands.identity.sign_ins import SignIns
from minutebook.commands.runs.credentials import holder_of
from minutebook.connections.server_file import announcing, is_loopback, running_server
from minutebook.domain.errors import Misconfigured, StorageFull
from minutebook.domain.events import OIDC_CREDENTIAL, Caller
from minutebook.domain.failures import from_os_error
from minutebook.gateways.auth.authenticator import Authenticator, Credentials
from minutebook.gateways.auth.oidc import Oidc, Verified
from minutebook.gateways.auth.rate_limits import RateLimiter, Rates
from minutebook.gateways.console.cookies import CookieAuth
from minutebook.gateways.http import probes
from minutebook.gateways.http.api import HttpApi
from minutebook.gateways.http.server import serving_http
from minutebook.gateways.http.webhook import Webhook
from minutebook.gateways.otlp import http as otlp_http
from minutebook.gateways.otlp.exports import Exports
from minutebook.gateways.tls import ServerTls
from minutebook.host import home
from minutebook.host.lifecycle.capabilities import Capability
from minutebook.host.lifecycle.components import Component, Scope
from minutebook.host.monitoring.metrics import Metrics
from minutebook.host.monitoring.readiness import Readiness
from minutebook.host.settings import Settings
from minutebook.host.startup.core import essential
from minutebook.host.startup.stack import STACK
from minutebook.store.owner_directory import caller_for

RATES = Capability[Rates]("limits")
CREDENTIALS = Capability[Credentials]("credentials")
CERTIFICATES = Capability[ServerTls]("certificates")
AUTHENTICATOR = Capability[Authenticator]("authenticator")
READINESS = Capability[Readiness]("readiness")
METRICS = Capability[Metrics]("metrics")
HTTP = Capability[str]("http")
GRPC = Capability[str]("grpc")
ANNOUNCE = Capability[Callable[[], None]]("announcement")

_ANNOUNCE_SECONDS = 1.0


def ports(settings: Settings, *, is_extra: bool = False) -> list[Component]:
    """Declare the listeners. A reload cannot switch TLS or client certificates on or off.

    An extra gateway serves only gRPC, on the address that the first process has opened.
    """
    tls, is_gateway = settings.server_tls(), "gateway" in settings.roles
    for address in [settings.grpc] * is_gateway + [settings.http]:
        _bind_address(address, settings.behind_proxy or tls is not None)
    found = [
        essential(settings, _readiness, READINESS, STACK),
        essential(settings, _metrics, METRICS, STACK),
    ]
    authenticator = [AUTHENTICATOR] if is_gateway else []
    about: dict[str, Any] = {"settings": tls and bool(tls.client_authorities)}
    if tls:
        about["follows"] = [CERTIFICATES]
        found.append(_renewed(settings, partial(_certificates, tls), CERTIFICATES, tls.content()))
    needs: list[Any] = [STACK, READINESS, *authenticator]
    if not is_extra:
        found.append(essential(settings, _http, HTTP, METRICS, *needs, **about))
    if is_gateway:
        found.append(essential(settings, partial(_grpc, is_extra), GRPC, *needs, **about))
    return found


def authenticator(settings: Settings, home_token: str) -> list[Component]:
    rates = Rates(*(getattr(settings, name) for name in Rates._fields))
    authorities = [it.ca_file and it.ca_file.read_bytes() for it in settings.oidc]
    trusted = (home_token, settings.oidc, authorities, settings.trusted_proxies)
    return [
        _renewed(settings, partial(_rates, rates), RATES, rates),
        _renewed(settings, partial(_credentials, home_token), CREDENTIALS, trusted),
        essential(settings, _authenticator, AUTHENTICATOR, STACK, follows=[RATES, CREDENTIALS]),
    ]


def announcement(settings: Settings) -> Component:
    follows = [CREDENTIALS, *[CERTIFICATES] * bool(settings.tls_cert_file)]
    return essential(settings, _announcement, ANNOUNCE, HTTP, GRPC, follows=follows)


def _renewed(settings: Settings, start: Any, provides: Capability[Any], by: object) -> Component:
    return essential(settings, start, provides, reloadable=True, settings=by)


async def _rates(rates: Rates, _: Settings, scope: Scope) -> None:
    scope.provide(RATES, rates)


async def _credentials(home_token: str, settings: Settings, scope: Scope) -> None:
    if scope.generation > 1 and not (path := settings.token_path()).exists():
        home.make_if_absent(path, home_token)
        scope.defer(lambda: None if scope.took_effect else path.unlink(), "token file")
    oidc = Oidc(settings.oidc)
    scope.defer(oidc.close, "fetches of keys")
    proxies = tuple(settings.trusted_proxies)
    scope.provide(CREDENTIALS, Credentials(home_token, settings.oidc, oidc, proxies))


async def _certificates(tls: ServerTls, _: Settings, scope: Scope) -> None:
    tls.for_http  # noqa: B018  OpenSSL reads the files now, and may refuse them.
    scope.provide(CERTIFICATES, tls)


async def _authenticator(_: Settings, scope: Scope) -> None:
    stack = scope.get(STACK)
    log = stack.store.log
    profiles = Profiles(log, stack.api.backend.groups)

    async def caller_of(who: Verified) -> Caller:
        names = (who.tenant, who.issuer, who.subject, who.sub)
        caller = await asyncio.to_thread(caller_for, log, *names)
        await profiles.apply(caller, who.profile, who.expires_at)
        return replace(caller, role=who.role, credential=OIDC_CREDENTIAL)

    async def catch_up() -> None:
        authenticator.trusted = scope.latest(CREDENTIALS)
        rate_limiter.limit(scope.latest(RATES))

    rate_limiter = RateLimiter(scope.latest(RATES))
    inside = (stack.owner, stack.api.backend.tokens, stack.api.backend.access_log)
    authenticator = Authenticator(
        scope.latest(CREDENTIALS), *inside, rate_limiter, caller_of, partial(holder_of, log)
    )
    scope.after_reload(catch_up)
    scope.provide(AUTHENTICATOR, authenticator)


async def _readiness(settings: Settings, scope: Scope) -> None:
    scope.provide(READINESS, readiness := Readiness(scope.get(STACK), settings))
    scope.spawn(readiness.watch_store(), "readiness")


async def _metrics(settings: Settings, scope: Scope) -> None:
    scope.provide(METRICS, Metrics(scope.get(STACK), settings))


async def _http(settings: Settings, scope: Scope) -> None:
    stack, tls, (host, port) = scope.get(STACK), _tls(scope), _bind_address(settings.http)
    listener = await scope.enter(_listen(host, port), "listener")
    readiness, metrics = scope.get(READINESS), scope.get(METRICS)
    routes: list[BaseRoute] = [
        *probes.routes(readiness.problems, metrics.page, stack.process.unhealthy, readiness.alarms)
    ]
    if AUTHENTICATOR in scope.component.requires:
        from minutebook.gateways.console.app import Console

        authenticator, owner = scope.get(AUTHENTICATOR), stack.owner.owner
        hooks = Webhook(stack.api.backend, authenticator.rate_limiter).routes()
        others = [*hooks, *otlp_http.routes(Exports(stack.api, authenticator))]
        routes.append(HttpApi(stack.api, authenticator).mount(others, settings.cors_origins))
        routes.append(probes.grpc_port_route(partial(stack.process.get, GRPC)))
        sign_ins = SignIns(stack.store.log, stack.committer)
        cookie_auth = CookieAuth(
            authenticator, sign_ins, owner, settings.behind_proxy or tls is not None
        )
        routes += Console(stack.api, stack.follower, cookie_auth).routes()
    await scope.enter(serving_http(listener, routes, [host, *settings.http_hosts], tls), "server")
    scope.provide(HTTP, f"{host}:{listener.getsockname()[1]}")


async def _grpc(is_extra: bool, settings: Settings, scope: Scope) -> None:
    # gRPC and the console take memory that a relay or a projector should not pay for.
    from minutebook.gateways.grpc.server import serving_grpc
    from minutebook.gateways.grpc.services import Services

    services = Services(scope.get(STACK).api, scope.get(AUTHENTICATOR))
    host, port = _bind_address(settings.grpc)
    if (is_shared := settings.workers > 1) and not is_extra:
        # A shared listener would silently join another server's, so check that the port is free.
        with _listen(host, port) as probe:
            port = probe.getsockname()[1]
    health = scope.get(READINESS).problems, scope.get(READINESS).alarms
    server = serving_grpc(services, f"{host}:{port}", *health, _tls(scope), is_shared=is_shared)
    scope.provide(GRPC, f"{host}:{await scope.enter(server, 'server')}")


async def _announcement(settings: Settings, scope: Scope) -> None:
    """Maintain `server.json`. If a newer server replaces it, restore it once that server exits."""
    held = await scope.enter(ExitStack(), "server.json")
    announced, tls = dict[str, Any](), _tls(scope)

    def announce() -> None:
        now: dict[str, Any] = {"grpc": scope.get(GRPC), "http": scope.get(HTTP)}
        now["token"] = scope.latest(CREDENTIALS).home_token
        if tls:
            mutual = bool(tls().client_authorities)
            now |= {"tls": True, "tls_server_name": tls().name(), "mutual_tls": mutual}
        if now != announced or running_server(settings.home) is None:
            # Replace the file atomically, so that no client concludes that the server is gone.
            with held.pop_all():
                try:
                    held.enter_context(announcing(settings.home, **now))
                except OSError as error:
                    # On a full disk, keep serving reads; `keep_announcing` retries the write.
                    if not isinstance(from_os_error(error), StorageFull):
                        raise
            announced.update(now)

    async def again() -> None:
        with suppress(OSError):
            if announced:
                announce()

    async def keep_announcing() -> None:
        while True:
            await asyncio.sleep(_ANNOUNCE_SECONDS)
            await again()

    scope.spawn(keep_announcing(), "announcement")
    scope.after_reload(again)
    scope.provide(ANNOUNCE, announce)


def _tls(scope: Scope) -> Callable[[], ServerTls] | None:
    return partial(scope.latest, CERTIFICATES) if CERTIFICATES in scope.component.follows else None


def _bind_address(address: str, protected: bool = True) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 2**16):
        raise Misconfigured(f"{address!r} is not HOST:PORT, such as 127.0.0.1:7411.")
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
