"""Finds the fork through which a deleted session's messages can still be read."""

from collections.abc import Iterator
from contextlib import suppress

from minutebook.domain import errors
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.lifecycle import forks_of
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log


class Heirs:
    """Remembers its answers, so make a new one for each query."""

    def __init__(self, log: Log, scope: OwnerScope) -> None:
        self._log = log
        self._scope = scope
        self._known: dict[str, tuple[str, int] | None] = {}

    def of(self, deleted_id: str) -> tuple[str, int] | None:
        """The readable fork that inherits the most of a deleted session, and up to what version."""
        if deleted_id not in self._known:
            forks = filter(None, map(self._log.load, self._forks(deleted_id)))
            starts = [(it.forked_from.version, it.id) for it in forks if it.forked_from]
            heirs = (
                (heir, version)
                for version, fork_id in sorted(starts, reverse=True)
                for heir in self._readable_from(fork_id)
            )
            self._known[deleted_id] = next(heirs, None)
        return self._known[deleted_id]

    def _readable_from(self, session_id: str) -> Iterator[str]:
        """Yields the session, its forks, their forks and so on, if the caller may read them."""
        session = readable(self._log, self._scope, session_id)
        if session and not session.key_destroyed:
            yield session_id
        for fork_id in self._forks(session_id):
            yield from self._readable_from(fork_id)

    def _forks(self, session_id: str) -> list[str]:
        return self._log.claims.holders_in(forks_of(session_id))


def readable(log: Log, scope: OwnerScope, session_id: str) -> Session | None:
    with suppress(errors.SessionNotFound):
        return log.session(scope, session_id)
    return None
