"""Turns an exception into the error that a caller sees, and logs unexpected ones."""

import logging

from minutebook.domain import errors
from minutebook.domain.failures import as_coded_error, failure_log_fields

_logger = logging.getLogger("minutebook")


def reported(failure: Exception) -> errors.MinutebookError:
    """Return the coded error for the caller. An internal error is logged, without its message."""
    error = as_coded_error(failure)
    if error.code == "internal":
        _logger.error("call_failed", extra=failure_log_fields(failure))
    return error
