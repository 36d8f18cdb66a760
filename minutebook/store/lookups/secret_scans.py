"""Runs the secret scanner over a stored body."""

from collections.abc import Iterator

from minutebook.domain.secrets.detection import LONGEST_BYTES, Secret, secrets_in
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.session_content import Body, windows


def secrets_of(log: Log, body: Body) -> Iterator[Secret]:
    """Yields the body's secrets. One that it has several times may be yielded again."""
    for window in windows(body.chunks(log), LONGEST_BYTES):
        yield from secrets_in(window.data, window.own)
