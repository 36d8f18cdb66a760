"""Runs a command to a durable end: decide, commit, and decide again if it was overtaken."""

import asyncio
import hashlib
import logging
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakValueDictionary

import orjson

from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Event
from minutebook.domain.session.commands import Command
from minutebook.domain.session.state import Session, fold
from minutebook.store.committer import Committer
from minutebook.store.group import Write
from minutebook.store.log import Log
from minutebook.store.pending import Pending
from minutebook.store.sealing import Key
from minutebook.store.snapshots import EVERY_VERSIONS, Snapshot
from minutebook.store.terms import Idempotency, Overtaken
from minutebook.stream import cursors

_NOT_PAYLOAD = {"idempotency_key", "trace_id", "expected_version", "read"}
_BACKOFF_SECONDS = 0.002
_logger = logging.getLogger("minutebook")


@dataclass(slots=True)
class Decision:
    """`before` holds the sessions that it was decided on. With no events, it is the result."""

    pending: Pending
    before: list[Session] = field(default_factory=list)
    only_read: bool = False
    """A retry could do no harm, so there is no outcome to remember."""


class Done(NamedTuple):
    """The last session that the command wrote to, as it left it, and its events there."""

    session: Session
    events: list[Event]
    token: str


Decide = Callable[[bool], Decision]
"""Called in a thread. Its argument says whether cached aggregates must be brought up to date."""


class _Sealed(NamedTuple):
    decision: Decision
    write: Write


class Executor:
    def __init__(self, log: Log, committer: Committer) -> None:
        self._log = log
        self._committer = committer
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._under_way = 0
        self._snapshotting: set[asyncio.Task[None]] = set()

    async def run(
        self, caller: Caller, turn: str, decide: Decide, command: Command | None = None
    ) -> Done:
        """Commands with the same `turn` run in order of arrival, so they never race each other."""
        if self._under_way >= limits.QUEUED_COMMANDS.value:
            raise errors.Overloaded
        self._under_way += 1
        try:
            async with self.turn(turn):
                return await self._attempts(caller, decide, command)
        finally:
            self._under_way -= 1

    def turn(self, name: str) -> asyncio.Lock:
        return self._turns.setdefault(name, asyncio.Lock())

    async def close(self) -> None:
        await asyncio.gather(*self._snapshotting)

    async def _attempts(self, caller: Caller, decide: Decide, command: Command | None) -> Done:
        for attempt in range(limits.COMMAND_ATTEMPTS.value):
            sealed = await asyncio.to_thread(self._prepare, caller, decide, command, attempt > 0)
            if isinstance(sealed, Done):
                return sealed
            drafts = sealed.decision.pending.drafts
            try:
                events = await self._committer.commit([d.event for d in drafts], sealed.write)
            except Overtaken:
                await asyncio.sleep(random.uniform(0, attempt * _BACKOFF_SECONDS))
            else:
                if not events:
                    return await asyncio.to_thread(self._done, sealed.decision.before[-1], [])
                return self._advance(sealed.decision.before, events)
        raise errors.Overloaded

    def _prepare(
        self, caller: Caller, decide: Decide, command: Command | None, careful: bool
    ) -> _Sealed | Done:
        """The first try trusts the cache, since the recorder catches whatever it gets wrong.

        A refusal or a no-op never reaches the recorder, so it counts only when decided on fresh
        state. The idempotency key is looked up after that state is read: a twin of this command
        that is in the state, and may be the cause of a refusal, is then sure to be found.
        """
        if not careful:
            try:
                decision = decide(False)
                if decision.pending.drafts:
                    return self._seal(caller, decision, command)
            except errors.MinutebookError:
                pass
        try:
            decision = decide(True)
        except errors.MinutebookError:
            if done := self._first_result(caller, command):
                return done
            raise
        if done := self._first_result(caller, command):
            return done
        # A command that changes nothing now might on a retry, so its key is remembered too.
        if decision.pending.drafts or (
            command and command.idempotency_key and not decision.only_read
        ):
            return self._seal(caller, decision, command)
        return self._done(decision.before[-1], [])

    def _seal(self, caller: Caller, decision: Decision, command: Command | None) -> _Sealed:
        pending = decision.pending
        if command and command.idempotency_key:
            if pending.drafts and (key := pending.drafts[-1].key):
                unchanged = None
            else:
                session = decision.before[-1]
                key, unchanged = (
                    self._log.key(session.id),
                    (session.id, session.version, session.position),
                )
            digests = self._key_digest(caller, command), _fingerprint(key, command)
            pending.terms.idempotency = Idempotency(*digests, unchanged)
        rows = [self._log.mapper.to_stored_event(draft) for draft in pending.drafts]
        return _Sealed(decision, Write(rows, pending.terms))

    def _done(self, session: Session, events: list[Event]) -> Done:
        [last] = events[-1:] or self._log.read(session.position - 1, 1)
        return Done(session, events, cursors.token(last.epoch, last.position))

    def _first_result(self, caller: Caller, command: Command | None) -> Done | None:
        if not (command and command.idempotency_key):
            return None
        first = self._log.recorder.remembered(self._key_digest(caller, command))
        if first is None:
            return None
        session = self._log.session(caller, first.stream_id)
        if session.key_destroyed:
            raise errors.SessionErased
        if first.fingerprint != _fingerprint(self._log.key(session.id), command):
            raise errors.IdempotencyConflict
        span = self._log.stream(
            session.id, after=first.first_version - 1, up_to=first.version, sealed=False
        )
        return self._done(self._log.as_of(session, first.version), list(span))

    def _key_digest(self, caller: Caller, command: Command) -> bytes:
        key = self._log.key(caller.actor)
        return bytes.fromhex(key.digest("idempotency", command.idempotency_key))

    def _advance(self, before: list[Session], events: list[Event]) -> Done:
        sessions = {session.id: session for session in before}
        for event in events:
            if session := fold(sessions.get(event.stream_id), event):
                sessions[session.id] = session
                if session.version % EVERY_VERSIONS == 0:
                    task = asyncio.create_task(self._snapshot(session))
                    self._snapshotting.add(task)
                    task.add_done_callback(self._snapshotting.discard)
        for stream_id in {event.stream_id for event in events}:
            self._log.remember(sessions[stream_id])
        last = events[-1]
        own = [event for event in events if event.stream_id == last.stream_id]
        return self._done(sessions[last.stream_id], own)

    async def _snapshot(self, session: Session) -> None:
        try:
            await asyncio.to_thread(self._log.snapshots.put, [Snapshot.take(session)])
        except errors.MinutebookError as error:
            # A missing snapshot only makes one cold load longer.
            _logger.warning(
                "snapshot_skipped", extra={"session_id": session.id, "code": error.code}
            )


def _fingerprint(key: Key, command: Command) -> bytes:
    payload = _fields(command.changed(dict.fromkeys(_NOT_PAYLOAD)))
    digest = hashlib.sha256(orjson.dumps(payload, _fields, orjson.OPT_SORT_KEYS))
    return bytes.fromhex(key.digest(type(command).__name__, digest.hexdigest()))


def _fields(value: object) -> object:
    """Absent fields are left out, so that a retry still matches after a release adds one."""
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    return {name: given for name, given in vars(value).items() if given is not None}
