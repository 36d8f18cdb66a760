"""Keeps a person's name, e-mail address and groups in step with their OIDC tokens."""

import logging
from asyncio import to_thread

from cachetools import LRUCache

from minutebook.commands.identity.groups import Groups
from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.domain.identity.profile import Profile
from minutebook.store import owner_directory
from minutebook.store.log.event_log import Log

_REMEMBERED = 10_000
_logger = logging.getLogger("minutebook")


class Profiles:
    def __init__(self, log: Log, groups: Groups) -> None:
        self._log = log
        self._groups = groups
        self._applied: LRUCache[tuple[str, int, float], bool] = LRUCache(_REMEMBERED)

    async def apply(self, caller: Caller, profile: Profile, expires_at: float) -> None:
        """Applies a token's profile once, although a gateway verifies that token every second.

        A failure does not refuse the call, so that a full disk still allows reads. The next
        verification tries again.
        """
        token = (caller.owner, hash(profile), expires_at)
        if token in self._applied:
            return
        try:
            if profile.name or profile.email:
                names = (caller.owner, profile.name, profile.email)
                await to_thread(owner_directory.describe, self._log, *names)
            if profile.groups is not None:
                issued_at = profile.issued_at or self._log.now()
                await self._groups.follow_claim(caller, profile.groups, issued_at)
        except errors.MinutebookError as error:
            _logger.warning("profile_not_stored", extra={"code": error.code})
        else:
            self._applied[token] = True
