"""Errors as gRPC statuses that carry a `google.rpc.ErrorInfo`, and back."""

from collections.abc import Iterable
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from minutebook.domain import errors
from minutebook.wire.errors import DOMAIN, TABLE, rebuild

_DETAILS = "grpc-status-details-bin"
_UNKNOWN_OUTCOME = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    # What gRPC itself reports when a write meets a connection that has just died.
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
}


def to_status(error: errors.MinutebookError) -> tuple[grpc.StatusCode, str, Any]:
    """The arguments of `context.abort`."""
    code = grpc.StatusCode[TABLE[error.code].grpc]
    status = status_pb2.Status(code=code.value[0], message=str(error))
    info = error_details_pb2.ErrorInfo(reason=error.code, domain=DOMAIN, metadata=error.details)
    status.details.add().Pack(info)
    return code, str(error), ((_DETAILS, status.SerializeToString()),)


def from_status(
    code: grpc.StatusCode, trailers: Iterable[Any] | None
) -> errors.MinutebookError | None:
    """None if the server gave no answer, so that the outcome is unknown."""
    for name, value in trailers or ():
        if name == _DETAILS:
            status, info = status_pb2.Status.FromString(value), error_details_pb2.ErrorInfo()
            if any(detail.Unpack(info) for detail in status.details):
                return rebuild(info.reason, status.message, info.metadata)
    if code in _UNKNOWN_OUTCOME:
        return None
    return errors.MinutebookError(f"The server answered with the gRPC status {code.name}.")
