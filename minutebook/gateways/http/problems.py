"""An error as an RFC 9457 response."""

from http import HTTPStatus

from starlette.responses import JSONResponse

from minutebook.domain.errors import MinutebookError
from minutebook.wire.errors import TABLE

_RETRY_SECONDS = "1"


def problem(error: MinutebookError) -> JSONResponse:
    status = TABLE[error.code].http
    headers = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
    if status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
        headers["Retry-After"] = _RETRY_SECONDS
    body = {
        "type": f"urn:minutebook:error:{error.code}",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": str(error),
        "code": error.code,
        "details": error.details,
    }
    return JSONResponse(body, status, headers, media_type="application/problem+json")
