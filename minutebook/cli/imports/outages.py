"""Tells the user of a command that runs for ever when the server is away."""

import logging


def announce_without_deadline() -> None:
    """The client's notice says how long one call waits, but such a command never gives up."""
    logging.getLogger("minutebook.client.waiting").addFilter(_without_deadline)


def _without_deadline(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.msg, record.args = "Waiting for the server at %s (%s).", record.args[:2]
    return True
