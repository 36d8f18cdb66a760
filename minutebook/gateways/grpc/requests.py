"""Reads, counts and decodes gRPC requests."""

from typing import Any

import grpc

from minutebook.api.declarations import Method
from minutebook.domain import errors, limits
from minutebook.gateways.request_limits import in_protobuf
from minutebook.gateways.request_limits.decoder import counted, is_short
from minutebook.wire import protobuf

Context = grpc.aio.ServicerContext[bytes, bytes]


async def only_message(context: Context) -> bytes:
    if not isinstance(data := await context.read(), bytes):
        raise errors.InvalidArgument("The call ended before the client sent a request.")
    return data


async def elements_in(data: bytes, descriptor: Any) -> int:
    """Count a message's elements, raising if it exceeds a limit. A short message counts as 0."""
    if is_short(data):
        return 0
    limits.REQUEST_BYTES.check(len(data))
    return await counted(in_protobuf.count(data, descriptor))


def descriptor_of(name: str) -> Any:
    return protobuf.message_class(name).DESCRIPTOR


def error_fields(error: errors.MinutebookError) -> dict[str, object]:
    """Return the fields of an error that is sent inside a stream, which stays open."""
    return {"code": error.code, "message": str(error), "details": error.details}


def decode(method: Method[Any, Any], data: bytes) -> Any:
    return protobuf.decode(protobuf.parse(data, f"{method.name}Request"), method.request)
