"""Creates many imported sessions, each with its first entries, in one commit."""

from functools import cache
from typing import NamedTuple

from minutebook.commands.counting.copy_links import link_copies
from minutebook.commands.counting.lookups import Arriving, arriving, look_up
from minutebook.commands.counting.subagent_sums import withdraw_sums
from minutebook.commands.executor import Executor
from minutebook.commands.secrets import barred_texts
from minutebook.commands.sessions import deleted_keys
from minutebook.domain import errors
from minutebook.domain.counting.counts import Counts
from minutebook.domain.events import Caller, Change, Claim, Event
from minutebook.domain.large_bodies import needs_blobs
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.privacy.erasure import tombstones
from minutebook.domain.session import append_rules, collected, lifecycle
from minutebook.domain.session.commands import (
    CreateSession,
    ImportedSession,
    ImportedSubagent,
    ImportSessions,
)
from minutebook.domain.session.state import Session
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_conditions import KeyAlive
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups.kept import kept


class ImportCommands:
    def __init__(self, log: Log, executor: Executor) -> None:
        self._log = log
        self._executor = executor

    async def import_sessions(
        self, caller: Caller, command: ImportSessions
    ) -> tuple[list[str], list[Event]]:
        """Returns each session's id, or "" if it was left out, and the events that were stored.

        The events are the same as if each session had been created and appended to in turn.
        """
        ids: list[str] = []

        def decide() -> UnitOfWork:
            if why := next(filter(None, map(_why_refused, _every_session(command))), ""):
                raise errors.InvalidArgument(f"sessions: {why}.", field="sessions")
            masked = barred_texts.without_barred(self._log, caller, command)
            batch = _Batch(self._log, caller, masked)
            ids[:] = map(batch.add, masked.sessions)
            return batch.finish()

        events = await self._executor.commit_with_retry(decide)
        later = await link_copies(self._log, self._executor, caller, events)
        later += await withdraw_sums(self._log, self._executor, caller, events)
        return ids, events + later


class _New(NamedTuple):
    key: Key
    created: Change
    arriving: Arriving


class _Batch:
    """Decides the sessions in order. Each one sees the keys and responses of those before it."""

    def __init__(self, log: Log, caller: Caller, command: ImportSessions) -> None:
        self.pending = UnitOfWork(caller)
        self.pending.conditions.guards.append(KeyAlive(caller.owner))
        self._log = log
        self._caller = caller
        self._owner = caller.owner
        self._keys = collected.keys_of(caller)
        self._collects = caller.role == "collector"
        # Another process may have erased the owner, in which case their cached key must go.
        log.keys.forget_destroyed([caller.owner])
        self._for_owner = cache(log.key(caller.owner).digest)
        self._holders = log.claims.holders(self._claims_wanted(command))
        self._families: list[list[_New]] = []

    def add(self, imported: ImportedSession) -> str:
        """Returns the new session's id, or "" if it is left out."""
        family = [it.session for it in (imported, *imported.subagents)]
        if len({it.key for it in family}) < len(family) or not all(map(self._may_create, family)):
            return ""
        self._families.append(new := [self._new(it) for it in (imported, *imported.subagents)])
        return new[0].key.id

    def finish(self) -> UnitOfWork:
        """Decides the events, after one lookup of what all the sessions may repeat."""
        batches = [new.arriving for family in self._families for new in family]
        counts = look_up(self._log, batches) if batches else Counts()
        for parent, *subagents in self._families:
            self.pending.start(parent.key, self._log.keys.master, parent.created)
            for subagent in subagents:
                self.pending.start(subagent.key, self._log.keys.master, subagent.created)
                self._append(subagent, counts)
            self._append(parent, counts)
        return self.pending

    def _may_create(self, described: CreateSession) -> bool:
        own, parent = self._key_claim(described.key), self._key_claim(described.parent_key)
        if any(it in self._holders for it in self._obstacles(own)):
            return False
        parent_id = self._holders.get(parent)
        named = filter(None, (own.digest, "" if parent_id else parent.digest))
        if self._collects and any(deleted_keys.refusal(self._log, it, None, None) for it in named):
            return False
        if parent_id:
            # CreateSession hides the subagents of a hidden session, so leave those to it.
            return not (self._collects and kept(self._log, [parent_id]))
        return not any(it in self._holders for it in self._obstacles(parent))

    def _new(self, imported: ImportedSubagent) -> _New:
        key, described = Key.generate(), imported.session
        naming = NameHasher(self._for_owner, key.digest)
        parent_id = self._holders.get(self._key_claim(described.parent_key))
        created = lifecycle.create(key.id, self._owner, described, parent_id, naming)
        if self._collects:
            created = collected.created(created, self._owner, key_is_free=True)
        self._holders[self._key_claim(described.key)] = key.id
        (draft := UnitOfWork(self._caller)).note(created.facts, key.id)
        session = Session.begun(draft.drafts[0].event)
        details = created.content
        return _New(key, created, arriving(self._log, session, naming, imported.entries, details))

    def _append(self, new: _New, counts: Counts) -> None:
        session, naming, entries, identities = new.arriving
        lookups = append_rules.AppendLookups(
            identities=identities, counts=counts, now=self._log.now()
        )
        batch = append_rules.record(session, entries, naming, lookups)
        self.pending.extend(new.key, session.version, batch.changes)

    def _claims_wanted(self, command: ImportSessions) -> list[Claim]:
        sessions = _every_session(command)
        names = {name for it in sessions for name in (it.session.key, it.session.parent_key)}
        keys = [self._key_claim(name) for name in names if name]
        return [claim for key in keys for claim in self._obstacles(key)]

    def _key_claim(self, key: str) -> Claim:
        return Claim(self._keys, self._for_owner("session", key) if key else "")

    def _obstacles(self, key: Claim) -> list[Claim]:
        """The claims that keep a key from being used. For a collector, that includes the owner's.

        An erasure replaces a key's claim with a tombstone, so the tombstones are read last.
        """
        barred = tombstones(self._owner, key.digest, for_collector=self._collects)
        return [*dict.fromkeys([key, Claim(self._owner, key.digest)]), *barred]


def _every_session(command: ImportSessions) -> list[ImportedSubagent]:
    return [it for parent in command.sessions for it in (parent, *parent.subagents)]


def _why_refused(imported: ImportedSubagent) -> str:
    session, entries = imported.session, imported.entries
    if not session.key:
        return "each session needs a key"
    if session.owner or session.parent_id or session.idempotency_key or session.trace_id:
        return "a session cannot have an owner, a parent_id, an idempotency_key or a trace_id"
    if session.resumed_from:
        return "a session is resumed, so create it and then append its entries"
    if not all(entry.source and not vars(entry).get("shared_id") for entry in entries):
        return "each entry needs a source, and cannot have a shared_id"
    if any(map(needs_blobs, entries)):
        return "an entry is large enough to need a blob, so create its session and then append it"
    return ""
