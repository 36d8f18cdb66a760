"""One reader of the log for a whole process, shared by its watchers and workers."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from weakref import WeakValueDictionary

from minutebook.domain import errors, limits
from minutebook.domain.aggregate import OtherKeyDestroyed
from minutebook.domain.events import Event
from minutebook.domain.secrets.events import ContentMasked
from minutebook.domain.session.events import ContentRedacted, KeyDestroyed
from minutebook.store.log.event_log import Log

_PAGE_EVENTS = 1000
_EVENT_OVERHEAD_BYTES = 2048
_ERASING = frozenset({KeyDestroyed, ContentRedacted, ContentMasked, OtherKeyDestroyed})
_TRANSIENT = (errors.Overloaded, errors.Unavailable, errors.StorageFull, errors.LogWentBack)


class _Awaited(asyncio.Event):
    """Wakes the readers that are waiting for one stream's next event."""

    position = 0


class Follower:
    """Keeps the newest events in memory. A reader that falls further behind reads the log instead.

    This process's commits are passed in directly. Other processes' commits are found through
    database notifications, and by polling in case a notification is lost. Writers never wait for
    readers, and no reader has a buffer of its own.
    """

    def __init__(self, log: Log) -> None:
        self.head = log.rows.head().position
        self._log = log
        self._tail: deque[Event] = deque()
        self._tail_bytes = 0
        self._moved = asyncio.Event()
        self._missed = asyncio.Event()
        self._awaited: WeakValueDictionary[str, _Awaited] = WeakValueDictionary()

    def publish(self, events: list[Event]) -> None:
        """Add committed events to the in-memory tail. After a gap, `run` fetches them instead."""
        is_awaited = bool(self._awaited)
        for event in events:
            if event.position > self.head + 1:
                self._missed.set()
            elif event.position > self.head:
                self._keep(event, is_awaited)
        self._moved.set()
        self._moved = asyncio.Event()

    def recent(self, after: int, limit: int) -> list[Event] | None:
        """Events after a position, or None if they are no longer in memory."""
        behind = self.head - after
        if behind > len(self._tail):
            return None
        return list(islice(reversed(self._tail), max(behind, 0)))[::-1][:limit]

    def at(self, position: int) -> Event | None:
        """The event at a position, if it is in memory."""
        behind = self.head - position
        return self._tail[-1 - behind] if 0 <= behind < len(self._tail) else None

    async def read(self, after: int, limit: int) -> list[Event]:
        recent = self.recent(after, limit)
        return await asyncio.to_thread(self._log.read, after, limit) if recent is None else recent

    async def wait_beyond(self, position: int) -> None:
        while self.head <= position:
            await self._moved.wait()

    async def wait_for_stream(self, stream_id: str, position: int) -> int:
        """Like `wait_beyond`, but it sleeps through other streams' events.

        Returns a position to resume from: the stream has no event between `position` and it.
        """
        while self.head <= position:
            awaited = self._awaited.setdefault(stream_id, _Awaited())
            await awaited.wait()
            position = max(position, awaited.position - 1)
        return position

    async def until(self, position: int, wakes: Callable[[Event], bool], seconds: float) -> None:
        """Wait up to `seconds` for an event past `position` that `wakes` accepts.

        It may return early, so the caller must check its condition again.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    await self.wait_beyond(position)
                    events = self.recent(position, _PAGE_EVENTS)
                    if not events or any(map(wakes, events)):
                        return
                    position = events[-1].position

    def look(self) -> None:
        """Wake `run` to read the log, because another process may have committed."""
        self._missed.set()

    async def run(self) -> None:
        while await self._missed.wait():
            self._missed.clear()
            # Ignore an outage here: requests that use the store report it to their callers.
            with suppress(*_TRANSIENT):
                while events := await asyncio.to_thread(self._log.read, self.head, _PAGE_EVENTS):
                    self.publish(events)

    def _keep(self, event: Event, is_awaited: bool) -> None:
        if (kind := type(event.facts)) in _ERASING:
            self._log.keys.forget(event.stream_id)
            if kind is not OtherKeyDestroyed:
                self._tail, self._tail_bytes = deque(), 0  # The tail may hold the erased content.
        self.head = event.position
        if is_awaited and (awaited := self._awaited.pop(event.stream_id, None)):
            awaited.position = event.position
            awaited.set()
        self._tail.append(event)
        self._tail_bytes += _size(event)
        while self._tail_bytes > limits.TAIL_BYTES.value:
            self._tail_bytes -= _size(self._tail.popleft())


def _size(event: Event) -> int:
    return _EVENT_OVERHEAD_BYTES + len(event.sealed or b"")
