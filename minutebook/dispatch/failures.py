"""What a caller is told of a failure, and what is logged."""

import logging

from minutebook.domain import errors

_logger = logging.getLogger("minutebook")


def reported(failure: Exception) -> errors.MinutebookError:
    """The failure as its caller may see it. One with no code is logged, without its message."""
    error = errors.as_coded(failure)
    if error.code == "internal":
        _logger.error("call_failed", extra=errors.whereabouts(failure))
    return error
