"""The gRPC server: Minutebook's services, with standard health and reflection."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, duration_pb2
from google.rpc import error_details_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2, reflection_pb2_grpc

from minutebook.domain import errors, limits
from minutebook.gateways.grpc.health_and_reflection import Tokenless
from minutebook.gateways.grpc.services import Services
from minutebook.gateways.tls import ServerTls
from minutebook.wire.protobuf import POOL

_Health = health_pb2.HealthCheckResponse
_AUDIT_SERVICE = "minutebook.v1.AuditService"
_HEALTH_SECONDS = 1.0
_FLUSH_SECONDS = 1.0
_PING_SECONDS = 30
_OPTIONS = [
    # Twice our limit, so that most oversized requests get our named error instead of gRPC's.
    ("grpc.max_receive_message_length", 2 * limits.REQUEST_BYTES.value),
    # Keep these equal. gRPC randomly refuses calls whose metadata size is between the two.
    ("grpc.max_metadata_size", limits.HEADER_BYTES.value),
    ("grpc.absolute_max_metadata_size", limits.HEADER_BYTES.value),
    # Load balancers drop a connection that has been silent for a minute, with or without calls.
    ("grpc.keepalive_time_ms", _PING_SECONDS * 1000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    # Never disconnect a client or proxy for pinging too often.
    ("grpc.http2.max_ping_strikes", 0),
]


@asynccontextmanager
async def serving_grpc(
    services: Services,
    address: str,
    problems: Callable[[], list[str]],
    alarms: Callable[[], object],
    tls: Callable[[], ServerTls] | None = None,
    *,
    is_shared: bool = False,
) -> AsyncIterator[int]:
    """Serve gRPC within the block, and yield the bound port. Leaving it drains the server.

    While there are `alarms`, health reports only the audit service as not serving.
    With `is_shared`, other processes may listen on the same port, and each gets some connections.
    """
    server = grpc.aio.server(options=[*_OPTIONS, ("grpc.so_reuseport", int(is_shared))])
    handlers = services.handlers()
    tables = handlers | services.otlp_handlers()
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(name, table) for name, table in tables.items()]
    )
    tokenless: Any = Tokenless(server)
    status = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(status, tokenless)
    # Include the error details, so that a client which relies on reflection can decode errors.
    for standard in (health_pb2, reflection_pb2, duration_pb2, error_details_pb2):
        POOL.Add(descriptor_pb2.FileDescriptorProto.FromString(standard.DESCRIPTOR.serialized_pb))
    names = [*handlers, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflecting = reflection.aio.ReflectionServicer(names, POOL)
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(reflecting, tokenless)  # type: ignore[no-untyped-call]
    try:
        if tls:
            port = server.add_secure_port(address, _credentials(tls))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise errors.Misconfigured(f"Cannot listen on {address}; is it in use?") from None

    async def report_health() -> None:
        while True:
            for name in ("", *handlers):
                is_down = problems() or (name == _AUDIT_SERVICE and alarms())
                await status.set(name, _Health.NOT_SERVING if is_down else _Health.SERVING)
            await asyncio.sleep(_HEALTH_SECONDS)

    reporting = asyncio.create_task(report_health())
    await server.start()
    try:
        yield port
    finally:
        reporting.cancel()
        await status.enter_graceful_shutdown()
        refusing = asyncio.create_task(server.stop(limits.DRAIN_SECONDS.value + _FLUSH_SECONDS))
        await services.drain()
        # Only unsent responses remain. Wait briefly, since a stalled client would never read them.
        await server.stop(_FLUSH_SECONDS)
        await refusing


def _credentials(current: Callable[[], ServerTls]) -> grpc.ServerCredentials:
    """Return credentials that give each new connection the current certificate."""
    given = current()

    def configuration() -> grpc.ServerCertificateConfiguration:
        authorities = given.client_authorities.encode() if given.client_authorities else None
        pairs = [(given.pair.key_pem, given.pair.chain_pem)]
        return grpc.ssl_server_certificate_configuration(pairs, authorities)

    def if_changed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal given
        before, given = given, current()
        return None if given is before else configuration()

    mutual = bool(given.client_authorities)
    return grpc.dynamic_ssl_server_credentials(configuration(), if_changed, mutual)  # type: ignore[arg-type]
