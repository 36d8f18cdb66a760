"""A watch: replays events from a cursor, sends a `live` marker, then follows new events."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

from minutebook.api.events import Frame, Frames, Phase
from minutebook.domain.events import Event
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.events import SessionDeleted
from minutebook.store.log.event_log import Log
from minutebook.stream import cursors
from minutebook.stream.decrypted_events import open_events
from minutebook.stream.follower import Follower
from minutebook.stream.single_flight import SingleFlight

_PAGE_EVENTS = 200


@dataclass(frozen=True, slots=True)
class Filter:
    scope: OwnerScope
    session_id: str = ""
    run_id: str = ""

    @property
    def name(self) -> str:
        return f"{self.scope.name}/{self.session_id}/{self.run_id}"

    def admits(self, event: Event) -> bool:
        return (
            self.scope.covers(event)
            and event.type.startswith("session.")
            and self.session_id in ("", event.stream_id)
            and self.run_id in ("", event.run_id)
        )

    def is_ended_by(self, event: Event) -> bool:
        """Whether the event deletes the watched session, as far as this watcher is concerned."""
        return (
            event.stream_id == self.session_id
            and isinstance(event.facts, SessionDeleted)
            and not (event.facts.kept and self.scope.sees_held)
        )


class Watch:
    """One watch. Replay and live delivery advance the same position, so no event is skipped."""

    def __init__(
        self, log: Log, follower: Follower, opened: SingleFlight[Frames], wanted: Filter
    ) -> None:
        self._opened = opened
        self._log = log
        self._follower = follower
        self._filter = wanted
        self._position = 0
        self._version: int | None = None
        self._ended = False

    async def frames(self, after: str, *, from_now: bool) -> AsyncIterator[Frames]:
        """Yield frames forever, or until the session is deleted if the filter names one."""
        turn, marker = await asyncio.to_thread(self._begin, after, from_now)
        while self._position < turn and not self._ended:
            async for frames in self._next("replay", turn):
                yield frames
        if not self._ended:
            yield Frames(frames=[Frame(phase="live", cursor=marker)])
        while not self._ended:
            if session_id := self._filter.session_id:
                self._position = await self._follower.wait_for_stream(session_id, self._position)
            else:
                await self._follower.wait_beyond(self._position)
            async for frames in self._next("live", self._follower.head):
                yield frames

    def _begin(self, after: str, from_now: bool) -> tuple[int, str]:
        if after:
            self._position = cursors.position_of_cursor(self._log, after, self._filter.name)
        head = self._log.last_event()
        if from_now and not after:
            self._position = head.position
        # Read the head first and the session second, so that a deletion is seen in one or the
        # other. A watcher with a cursor may resume on a deleted session, to learn of the deletion.
        if session_id := self._filter.session_id:
            session = self._log.session(self._filter.scope, session_id, deleted=bool(after))
            if session.deleted:
                deletions = self._log.stream(session_id, types=[SessionDeleted.type])
                past = (it for it in deletions if it.position <= self._position)
                self._ended = any(map(self._filter.is_ended_by, past))
        return head.position, self._cursor(head)

    async def _next(self, phase: Phase, stop: int) -> AsyncIterator[Frames]:
        recent = self._follower.recent(self._position, min(_PAGE_EVENTS, stop - self._position))
        events = recent or await asyncio.to_thread(self._from_log, stop)
        self._position = events[-1].position if events else stop
        self._version = None if recent or not events else events[-1].version
        wanted = []
        for event in events:
            if not self._ended and self._filter.admits(event):
                wanted.append(event)
            if self._filter.is_ended_by(event):
                self._ended = True
        while wanted:
            # Watchers with the same filter wake together, so they share one decryption. The key
            # includes `stop`, since a watcher further along the log may have seen an erasure.
            whose = (self._filter.name, self._filter.scope.sees_held, self._filter.scope.names)
            key = (*whose, phase, wanted[0].position, wanted[-1].position, stop)
            opening = partial(asyncio.to_thread, self._open, phase, wanted)
            yield (batch := await self._opened.result(key, opening))
            wanted = wanted[len(batch.frames) :]

    def _open(self, phase: Phase, events: list[Event]) -> Frames:
        opened = open_events(self._log, events, sees_held=self._filter.scope.sees_held)
        named = self._log.names.fill_in(self._filter.scope.names, opened)
        records = zip(events, named, strict=False)
        return Frames(
            frames=[Frame(phase=phase, cursor=self._cursor(it), event=own) for it, own in records]
        )

    def _from_log(self, stop: int) -> list[Event]:
        stream_id = self._filter.session_id
        if not stream_id:
            return self._log.read(
                self._position, _PAGE_EVENTS, stop=stop, owner=self._filter.scope.only_owner
            )
        if self._version is None:
            self._version = self._log.rows.version_at(stream_id, position=self._position)
        page = self._log.page(stream_id, self._version, _PAGE_EVENTS)
        return [event for event in page if event.position <= stop]

    def _cursor(self, event: Event) -> str:
        return cursors.cursor(event.epoch, event.position, event.leaf_hash, self._filter.name)
