"""Assembles the due groups of one sender."""

import logging
from asyncio import to_thread
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from minutebook.commands.executor import each
from minutebook.commands.otlp.routing import Router
from minutebook.commands.otlp.staged import Reader
from minutebook.commands.otlp.writer import Material, Writer
from minutebook.commands.sessions.commands import SessionCommands
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.domain.failures import failure_log_fields
from minutebook.domain.session import telemetry
from minutebook.domain.session.commands import CreateSession, SessionCommand, UpdateSession
from minutebook.formats.otlp.conversations import Conversation, conversations, unassembled
from minutebook.formats.otlp.observations import Observation
from minutebook.formats.otlp.steps import hold
from minutebook.store.keys.sealing import Key
from minutebook.store.log.event_log import Log
from minutebook.store.otlp_staging import SECOND, Group, Progress, StagedRecord
from minutebook.wire.errors import TABLE

_AFTER_FAILURE_SECONDS = 60
_BESIDE = ":telemetry"
_logger = logging.getLogger("minutebook")


class Batch:
    """Traces of one conversation are written together, in order, so that few need a rewrite."""

    def __init__(
        self, log: Log, sessions: SessionCommands, caller: Caller, groups: Sequence[Group]
    ) -> None:
        self._log = log
        self._sessions = sessions
        self._writer = Writer(log, sessions)
        self._caller = caller
        self._groups = groups
        self._key: Key
        self._records: dict[Observation, StagedRecord] = {}
        self._progress = Progress({}, [], set(), set())
        self._written: dict[str, int] = {}

    async def run(self) -> None:
        log = self._log
        await to_thread(log.keys.forget_destroyed, [self._caller.owner])
        if (key := await to_thread(log.keys.get, self._caller.owner)) is None:
            return await to_thread(partial(log.otlp.forget, owner=self._caller.owner))
        self._key = key
        found = await to_thread(self._read)
        named = [it for it in found if it.is_named]
        failures: list[BaseException] = []
        for is_subagent in (False, True):
            some = (it for it in named if bool(it.session.get("parent_key")) == is_subagent)
            failures += await each([partial(self._write, it) for it in some])
        for conversation in (it for it in found if not it.is_named):  # One may continue another.
            failures += await each([partial(self._write, conversation)])
        await to_thread(self._save)
        if failures:
            raise failures[0]
        return None

    def _read(self) -> list[Conversation]:
        """A group that cannot be read or joined must not hold up the others."""
        reader, now = Reader(self._log.otlp, self._key), self._log.otlp.now()
        groups = []
        for group in self._groups:
            if reader.size < limits.OTLP_GROUP_BYTES.value:
                try:
                    groups.append(records := reader.read(group.id))
                    self._records |= records
                except Exception as error:
                    _log_or_raise(error)
                    self._log.otlp.postpone(group.id, _AFTER_FAILURE_SECONDS)
        with suppress(Exception):
            return conversations(self._records, now)
        found = []
        for records in groups:
            try:
                found += conversations(records, now)
            except Exception as error:
                _log_or_raise(error)
                found += unassembled(records)
        return found

    async def _write(self, conversation: Conversation) -> None:
        pending = [it for it in conversation.observations if not it.is_done]
        kept = [it.kept for it in pending if it.kept]
        try:
            if conversation.only_embeds and not await to_thread(self._has_session, conversation):
                return await self._count_embeddings(conversation)
            try:
                await self._append(
                    conversation, Material(conversation.key, conversation.steps, kept)
                )
            except errors.SessionErased:
                raise
            except Exception as error:
                _log_or_raise(error)
                whole = [it.as_json() for it in pending]
                await self._append(conversation, Material(conversation.key, kept=whole))
        except errors.SessionErased:
            records = (self._records[seen] for seen in conversation.observations)
            self._progress.discarded.extend((it.group_id, it.id) for it in records)
        except Exception as error:
            wait = 1 if _is_passing(error) else _AFTER_FAILURE_SECONDS
            groups = self._group_ids(conversation)
            for seen in (it for it, record in self._records.items() if record.group_id in groups):
                seen.due = self._log.otlp.now() + wait * SECOND
            raise

    def _has_session(self, conversation: Conversation) -> bool:
        if conversation.is_named:
            return bool(self._sessions.id_of_key(self._sender(conversation), conversation.key))
        router = Router(self._log, self._caller, self._key, self._progress)
        return bool(router.session_of(conversation, min(self._group_ids(conversation))))

    async def _count_embeddings(self, conversation: Conversation) -> None:
        """Stores the usage, and nothing else, of embeddings that are part of no conversation."""
        now, arrived = self._log.otlp.now(), min(it.arrived for it in conversation.observations)
        until = arrived + limits.OTLP_WAIT_SECONDS.value * SECOND
        if conversation.is_named and now < until:  # Its first request of a model may follow.
            pause = max(now - arrived, limits.OTLP_BATCH_SECONDS.value * SECOND)
            return hold(conversation.observations, min(now + pause, until), now)
        if not (embeddings := conversation.as_embeddings()).steps:
            return None
        new = CreateSession.model_validate({"runtime": telemetry.RUNTIME, **embeddings.session})
        session = (await self._sessions.create(self._caller, new)).state
        if session.version == 1:
            archive = UpdateSession(session_id=session.id, archived=True)
            await self._sessions.update(self._caller, archive)
        material = Material(embeddings.key, embeddings.steps)
        await self._writer.write(self._caller, session.id, material)
        return None

    def _sender(self, conversation: Conversation) -> Caller:
        """A person's telemetry joins the session that their collector brought.

        That gives them no new power, since whoever may send telemetry may also enrol a collector.
        """
        collector = _collector(self._caller)
        keys = filter(None, (conversation.key, conversation.session.get("parent_key")))
        is_collected = any(self._sessions.id_of_key(collector, key) for key in keys)
        return collector if is_collected else self._caller

    def _group_ids(self, conversation: Conversation) -> set[str]:
        return {self._records[seen].group_id for seen in conversation.observations}

    async def _append(self, conversation: Conversation, material: Material) -> None:
        router = Router(self._log, self._caller, self._key, self._progress)
        group_ids, sender = (
            self._group_ids(conversation),
            await to_thread(self._sender, conversation),
        )
        if conversation.is_named:
            session_id = await self._begun_unnamed(conversation, router)
        else:
            session_id = await to_thread(router.session_of, conversation, min(group_ids))
        new = CreateSession.model_validate({"runtime": telemetry.RUNTIME, **conversation.session})
        session_id = session_id or (await self._sessions.create(sender, new)).state.id
        router.note(conversation, group_ids, session_id)
        try:
            session = await self._writer.write(sender, session_id, material)
        except errors.PermissionDenied:  # A collector has adopted the session.
            session = await self._writer.write(_collector(sender), session_id, material)
        except errors.RunActive:  # Only its runner may add to the session.
            beside = new.changed({"key": new.key + _BESIDE, "harness_session_id": ""})
            session_id = (await self._sessions.create(self._caller, beside)).state.id
            router.note(conversation, group_ids, session_id)
            session = await self._writer.write(self._caller, session_id, material)
        self._written[session.id] = session.version

    async def _begun_unnamed(self, conversation: Conversation, router: Router) -> str | None:
        """A root span that ends after the wait for it gives its id to the session of its trace."""
        id_of_key = partial(self._sessions.id_of_key, self._caller)
        if session_id := await to_thread(router.named_late, conversation):
            return session_id
        if not conversation.trace_keys or await to_thread(id_of_key, conversation.key) is not None:
            return None
        if session_id := await to_thread(id_of_key, conversation.trace_keys[0]):
            own_id = conversation.session.get("harness_session_id") or ""
            command = SessionCommand(session_id=session_id)
            with suppress(errors.SessionErased):  # The route then keeps later traces out too.
                await self._sessions.change(self._caller, command, partial(telemetry.named, own_id))
            router.note_late_name(conversation, session_id)
        return session_id

    def _save(self) -> None:
        for seen, record in self._records.items():
            if not record.is_done:
                self._progress.due[record.group_id, record.id] = seen.due or None
        self._log.otlp.save(self._progress)
        # An erasure since the append found these records still due, and so left them.
        for session in filter(None, map(self._log.load, self._written)):
            is_newer = session.version > self._written[session.id]
            if is_newer and (session.key_destroyed or session.has_redactions):
                self._log.otlp.forget(session_id=session.id)


def _collector(caller: Caller) -> Caller:
    return replace(caller, role="collector")


def _is_passing(error: Exception) -> bool:
    """Whether the error is the store's, or a race, so that the same records may yet succeed."""
    if isinstance(error, errors.SessionNotFound):  # It was deleted just now.
        return True
    return isinstance(error, errors.MinutebookError) and TABLE[error.code].http in (429, 503, 507)


def _log_or_raise(error: Exception) -> None:
    """Raises an error that will pass. Any other would recur, so the caller does without."""
    if _is_passing(error):
        raise error
    _logger.error("otlp_unmapped", extra=failure_log_fields(error))
