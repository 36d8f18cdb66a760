"""Measures and caches the size of a service's context, which needs the transcript read model."""

from collections.abc import Awaitable, Callable
from threading import Lock
from typing import TypeVar

from cachetools import LRUCache

from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.domain.services.rules import check_budget
from minutebook.domain.session.briefing import Passage

T = TypeVar("T")
Measure = Callable[[Caller, Passage], Awaitable[int]]


class _Unmeasured(Exception):
    def __init__(self, passage: Passage) -> None:
        self.passage = passage


class ContextSizes:
    """Gives sizes to a command's rules, which cannot await.

    If a size is not cached, `during` measures it and runs the command again.
    """

    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self._known: LRUCache[Passage, int] = LRUCache(limits.CACHED_SESSIONS.value)
        self._lock = Lock()  # Decisions read the cache from other threads.

    def checked_size(self, passage: Passage) -> int:
        """Return the passage's size in characters. Call it only from a command run by `during`."""
        with self._lock:
            if passage not in self._known:
                raise _Unmeasured(passage)
            return self._known[passage]

    async def during(self, caller: Caller, command: Callable[[], Awaitable[T]]) -> T:
        for _ in range(limits.COMMAND_ATTEMPTS.value):
            try:
                return await command()
            except _Unmeasured as wanted:
                # Cache only sizes within the budget: a redaction may shrink an oversized passage.
                check_budget(chars := await self._measure(caller, wanted.passage))
                with self._lock:
                    self._known[wanted.passage] = chars
        raise errors.Overloaded
