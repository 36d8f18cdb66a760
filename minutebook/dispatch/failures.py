"""What a caller is told of a failure, and what is logged."""

import logging

from minutebook.domain import errors
from minutebook.domain.failures import as_coded_error, failure_log_fields

_logger = logging.getLogger("minutebook")


def reported(failure: Exception) -> errors.MinutebookError:
    """The failure as its caller may see it. One with no code is logged, without its message."""
    error = as_coded_error(failure)
    if error.code == "internal":
        _logger.error("call_failed", extra=failure_log_fields(failure))
    return error
