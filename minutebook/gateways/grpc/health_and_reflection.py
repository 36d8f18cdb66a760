"""Limits the request size of gRPC health and reflection, which need no token."""

from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from minutebook.domain import errors, limits
from minutebook.gateways.grpc.requests import Context
from minutebook.wire.grpc_status import to_status


class Tokenless:
    """Wraps the server while generated code registers a service, to add the size limit."""

    def __init__(self, server: grpc.aio.Server) -> None:
        self._server = server

    def add_generic_rpc_handlers(self, _handlers: object) -> None:
        """Do nothing. Generated code also passes the same handlers to the method below."""

    def add_registered_method_handlers(self, service: str, handlers: dict[str, Any]) -> None:
        bounded = {name: _bounded(handler) for name, handler in handlers.items()}
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service, bounded)]
        )


def _bounded(handler: Any) -> Any:
    async def parsed(data: bytes, context: Context) -> Any:
        try:
            limits.TOKENLESS_BYTES.check(len(data))
            return handler.request_deserializer(data)
        except errors.LimitExceeded as refusal:
            await context.abort(*to_status(refusal))
        except DecodeError:
            await context.abort(*to_status(errors.InvalidArgument("The bytes are not a request.")))

    async def one(data: bytes, context: Context) -> Any:
        answer = handler.unary_unary or handler.unary_stream
        return await answer(await parsed(data, context), context)

    async def many(stream: AsyncIterator[bytes], context: Context) -> None:
        requests = (await parsed(data, context) async for data in stream)
        async for response in handler.stream_stream(requests, context):
            await context.write(response)

    kind = "unary_stream" if handler.response_streaming else "unary_unary"
    return handler._replace(
        request_deserializer=None,
        **{"stream_stream": many} if handler.request_streaming else {kind: one},
    )
