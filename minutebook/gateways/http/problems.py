"""Converts errors to RFC 9457 problem responses."""

from http import HTTPStatus

from starlette.responses import JSONResponse

from minutebook.domain.errors import MinutebookError
from minutebook.wire.errors import TABLE

MEDIA_TYPE = "application/problem+json"
_RETRY_SECONDS = "1"


def described(error: MinutebookError) -> dict[str, object]:
    status = TABLE[error.code].http
    return {
        "type": f"urn:minutebook:error:{error.code}",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": str(error),
        "code": error.code,
        "details": error.details,
    }


def problem(error: MinutebookError) -> JSONResponse:
    status = TABLE[error.code].http
    headers = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    if status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
        headers["Retry-After"] = _RETRY_SECONDS
    if status == HTTPStatus.METHOD_NOT_ALLOWED:
        headers["Allow"] = error.details["allowed"]
    return JSONResponse(described(error), status, headers, media_type=MEDIA_TYPE)
