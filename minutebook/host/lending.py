"""A gateway for one command's own runner, where there is no server."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from minutebook.gateways.grpc.server import serving_grpc
from minutebook.gateways.grpc.services import Services
from minutebook.host.door import door
from minutebook.host.settings import Settings
from minutebook.host.stack import running

_PLAIN = dict.fromkeys(("tls", "tls_ca_file", "client_cert_file", "client_key_file"))


@asynccontextmanager
async def own_gateway(settings: Settings) -> AsyncIterator[Settings]:
    """Yields the settings that reach it. It is on loopback, unannounced."""
    own = settings.model_copy(update={"roles": ["gateway"], "kafka_bootstrap": "", "oidc": []})
    async with (
        running(own) as stack,
        door(stack, own, secrets.token_hex(32)) as entrance,
        serving_grpc(Services(stack.api, entrance), "127.0.0.1:0", list) as port,
    ):
        reach = {"server": f"127.0.0.1:{port}", "tls_server_name": "", **_PLAIN}
        yield settings.model_copy(update=reach)
