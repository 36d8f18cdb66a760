"""A loopback gRPC proxy that forwards calls from a runner's agents to the gateway.

Agents then need none of the runner's connection secrets, such as a client certificate's key. Only
calls with a run credential are forwarded, and the gateway verifies that credential as usual.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing
from functools import partial
from typing import Any

import grpc

from minutebook.client.transport.channel import Call, Channel
from minutebook.client.transport.route import Route
from minutebook.connections.server_file import Address
from minutebook.connections.settings import ClientSettings
from minutebook.domain import errors
from minutebook.domain.runs import credentials
from minutebook.wire.grpc_status import to_status

_CONNECT_SECONDS = 60

Locate = Callable[[], Awaitable[Address]]


class GatewayRelay(grpc.GenericRpcHandler):
    def __init__(self, settings: ClientSettings, locate: Locate) -> None:
        """`locate` is called for every request, since a server may restart on another port."""
        self._settings = settings
        self._locate = locate
        self._channels: dict[Address, Channel] = {}
        self._server: grpc.aio.Server | None = None
        self._address = ""
        self._starting = asyncio.Lock()

    async def address(self) -> str:
        """Return the relay's address. The first call starts the listener."""
        async with self._starting:
            if not self._server:
                server = grpc.aio.server(handlers=[self], options=[("grpc.so_reuseport", 0)])
                self._address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
                self._server = server
                await asyncio.shield(server.start())
        return self._address

    async def close(self) -> None:
        if self._server:
            await self._server.stop(None)
        for channel in self._channels.values():
            await channel.close()

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        # On the wire every kind of call is a bidirectional stream, so one handler serves all.
        return grpc.stream_stream_rpc_method_handler(
            partial(self._pass_on, handler_call_details.method)
        )

    async def _pass_on(self, method: str, requests: Any, context: Any) -> AsyncIterator[bytes]:
        bearer = dict(context.invocation_metadata()).get("authorization", "")
        try:
            if not bearer.startswith(f"Bearer {credentials.PREFIX}"):
                raise errors.Unauthenticated(
                    "Inside an agent, only the run's credential is accepted. To use another "
                    "token, also set MINUTEBOOK_SERVER to the server's own address."
                )
            if (address := await self._locate()) not in self._channels:
                route = Route(address, self._settings)
                self._channels[address] = Channel(route, "", _CONNECT_SECONDS)
            token = bearer.removeprefix("Bearer ")
            with closing(await self._channels[address].open(method, token)) as call:
                sending = asyncio.create_task(_send(requests, call))
                try:
                    while (answer := await call.read()) is not None:
                        yield answer
                finally:
                    sending.cancel()
        except OSError:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "The gateway did not answer.")
        except errors.MinutebookError as error:
            await context.abort(*to_status(error))


async def _send(requests: AsyncIterator[bytes], call: Call) -> None:
    async for request in requests:
        await call.write(request)
    call.end_writing()
