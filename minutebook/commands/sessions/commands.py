"""Session commands: each loads what its rules need, decides, and commits the events."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cache, reduce
from itertools import chain
from typing import Literal

from minutebook.commands.counting.copy_links import link_copies
from minutebook.commands.counting.subagent_sums import withdraw_sums
from minutebook.commands.executor import Decide, Decision, Done, Executor, Job
from minutebook.commands.partial_failure import after_first_commit
from minutebook.commands.secrets import barred_texts
from minutebook.commands.sessions import adoption, deleted_keys, fork_points
from minutebook.commands.sessions.append_lookups import gather
from minutebook.domain import errors, limits
from minutebook.domain.entries import Entry
from minutebook.domain.events import Caller, Change, Claim
from minutebook.domain.large_bodies import Blobs, blobs_of, detach, generous_size, may_need_blobs
from minutebook.domain.memory.reflection import TO_REFLECT, invites_reflection
from minutebook.domain.messages import Blob
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.privacy.erasure import tombstones
from minutebook.domain.privacy.retention import is_under_way
from minutebook.domain.runs import rules as runs
from minutebook.domain.runs.events import RunQueued
from minutebook.domain.runs.pending_claims import claims_for
from minutebook.domain.session import append_rules, collected, lifecycle, side_files, telemetry
from minutebook.domain.session import commands as c
from minutebook.domain.session import events as e
from minutebook.domain.session.briefing import needed_by
from minutebook.domain.session.description import described_by, inheritable
from minutebook.domain.session.event_batch import EventBatch
from minutebook.domain.session.labels import Labelling
from minutebook.domain.session.state import Session
from minutebook.store.keys.master_file import MasterKeyFile
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_conditions import KeyAlive, ScopeEmpty, StreamAt
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups import memories
from minutebook.store.lookups.holds import HoldCheck
from minutebook.store.lookups.minimum_retention import guards_for_delete, minimum_of
from minutebook.stream import cursors

_SMALL_BYTES = 400 * limits.KIB
"""Smaller appends are decided on the event loop: about 30 messages of 1 KiB, or 3 ms of work."""


class SessionCommands:
    def __init__(self, log: Log, executor: Executor, *, approve_plans: bool = False) -> None:
        self._approve_plans = approve_plans
        self._log = log
        self._executor = executor
        self.turn, self.run_together = executor.turn, executor.run_together

    async def create(self, caller: Caller, command: c.CreateSession) -> Done[Session]:
        """Create a session. If `command.key` already names one, return that, with no events.

        A collector adopts the owner's session with that key instead, if it is an earlier import.
        """
        key, collects = Key.generate(), caller.role == "collector"

        def decide(fresh: bool) -> Decision:
            pending = UnitOfWork(caller)
            if existing := self.id_of_key(caller, command.key):
                found = self._log.session(caller.scope, existing, deleted=True)
                if changes := self._described_by_file(caller, found, command):
                    return append_to_session(self._log, caller, found, changes)
                return Decision(pending, [found], only_read=True)
            parent_id = command.parent_id or self.id_of_key(caller, command.parent_key)
            if command.parent_id:
                unless_erased(self._log.session(caller.scope, command.parent_id))
            if fresh:
                # The owner may have been erased since the first attempt, so drop their cached key.
                self._log.keys.forget_destroyed([caller.owner])
            naming = self._log.owner_name_hasher(caller.owner)
            described = command
            if command.runtime == "import":
                described = barred_texts.without_barred(self._log, caller, command)
            created = lifecycle.create(key.id, caller.owner, described, parent_id, naming)
            named = (command.key, "" if parent_id else command.parent_key)
            keys = list(filter(None, map(naming.session_key, named)))
            bars = [it for k in keys for it in tombstones(caller.owner, k, for_collector=collects)]
            if self._log.claims.holders(bars):
                raise errors.SessionErased
            if collects:
                for each in keys:
                    if why := deleted_keys.refusal(self._log, each, parent_id, command.occurred_at):
                        raise why
                own_id = self.id_of_key(replace(caller, role="member"), command.key)
                own = self._log.load(own_id) if own_id else None
                if own and own.collected:  # Another of the owner's collectors has just been first.
                    return Decision(pending, [own], only_read=True)
                if own and adoption.may_adopt(self._log, own, created.facts):
                    changes = [
                        collected.adopted(own),
                        *self._described_by_file(caller, own, command),
                    ]
                    return append_to_session(self._log, caller, own, changes)
                created = collected.created(created, caller.owner, key_is_free=own is None)
            if source := fork_points.source_of(self._log, caller, command):
                created = lifecycle.resumed(key.id, created, source)
                pending.conditions.guards.append(KeyAlive(source.id))
            pending.conditions.guards += map(
                KeyAlive, filter(None, (caller.owner, command.parent_id))
            )
            pending.start(key, self._log.keys.master, created)
            return Decision(pending)

        # Wrapping a key may call a key provider, which must not block the event loop.
        small = isinstance(self._log.keys.master, MasterKeyFile) and not command.meta
        small &= not fork_points.may_be_resumed(command)
        done = await self._executor.run(caller, key.id, decide, command, small=small)
        if small and done.state.id == key.id:
            self._log.keys.remember(key)
        origin = done.state.origin
        if collects and done.events and origin.parent_id and not origin.fork:
            parent = await asyncio.to_thread(self._log.load, origin.parent_id)
            if parent and parent.kept:  # The owner has hidden the conversation.
                return done._replace(state=(await self.hide(caller, done.state.id)).state)
        return done

    def _described_by_file(
        self, caller: Caller, session: Session, command: c.CreateSession
    ) -> list[Change]:
        naming = self._log.owner_name_hasher(caller.owner)
        changes = telemetry.described_by_file(session, command, naming)
        if changes := [*changes, *fork_points.late_link(self._log, caller, session, command)]:
            collected.check_writer(session, caller)
        return changes

    async def append(self, caller: Caller, command: c.Append) -> Done[Session]:
        decide, shared_ids, small = self._appending(caller, command)
        # Many sessions may write to one shared state stream. Lock it to avoid write conflicts.
        async with AsyncExitStack() as turns:
            for shared_id in shared_ids:
                await turns.enter_async_context(self.turn(f"shared:{shared_id}"))
            done = await self._executor.run(
                caller, command.session_id, decide, command, small=small
            )
        if not command.entries[0].source:
            return done
        later = await link_copies(self._log, self._executor, caller, done.events, done.state)
        later += await withdraw_sums(self._log, self._executor, caller, done.events, done.state)
        return done._replace(token=cursors.token(later[-1])) if later else done

    def small_append(self, caller: Caller, command: c.Append) -> Job | None:
        """The append as a job for `run_together`, or None if it has to go through `append`."""
        decide, _, small = self._appending(caller, command)
        is_live = not command.entries[0].source
        return Job(caller, command.session_id, decide, command) if small and is_live else None

    def _appending(self, caller: Caller, command: c.Append) -> tuple[Decide, list[str], bool]:
        """Returns how to decide, the ids of the shared state to write, and whether it is small."""
        *shared, (_, own) = append_rules.by_session(command.session_id, command.entries).items()
        sizes = list(map(generous_size, command.entries))
        has_large = may_need_blobs(sizes)

        def decide(fresh: bool) -> Decision:
            session = current(self._log, caller, command, fresh)
            collected.check_writer(session, caller)
            decision = Decision(UnitOfWork(caller))
            decision.pending.conditions.guards += self._fence(caller, session, command.lease, fresh)
            for shared_id, entries in shared:
                state = unless_erased(self._log.session(caller.scope, shared_id, fresh=fresh))
                collected.check_writer(state, caller)
                if state.origin.kind != "state":
                    raise errors.InvalidArgument("shared_id: must name a session of kind state.")
                changes = self._record(state, entries, has_large, fresh).changes
                append_to_session(self._log, caller, state, changes, decision)
            batch = self._record(session, own, has_large, fresh)
            decision.state_after = batch.session.recorded
            return append_to_session(self._log, caller, session, batch.changes, decision)

        return decide, sorted(dict(shared)), not shared and sum(sizes) < _SMALL_BYTES

    async def update(self, caller: Caller, command: c.UpdateSession) -> Done[Session]:
        def rule(session: Session) -> list[Change]:
            naming = self._log.owner_name_hasher(caller.owner)
            return lifecycle.update(session, command, naming, self._labelling(session))

        return await self.change(caller, command, rule)

    def _labelling(self, session: Session) -> Labelling:
        [event] = self._log.page(session.id, session.labels_version - 1, 1)
        text = details.labels if isinstance(details := self._log.open(event), e.Details) else None
        return Labelling(text or {}, vars(event.facts).get("labels") or [])

    async def change(
        self, caller: Caller, command: c.SessionCommand, rule: Callable[[Session], list[Change]]
    ) -> Done[Session]:
        """Loads the session, and appends the events that `rule` decides on.

        The rule may refuse by raising. It runs again if another writer gets in first.
        """

        def decide(fresh: bool) -> Decision:
            session = current(self._log, caller, command, fresh)
            return append_to_session(self._log, caller, session, rule(session))

        return await self._executor.run(caller, command.session_id, decide, command)

    async def fork(self, caller: Caller, command: c.ForkSession) -> Done[Session]:
        key = Key.generate()

        def decide(_fresh: bool) -> Decision:
            # Nothing is written to the parent, so the recorder would not notice a stale one.
            parent = current(self._log, caller, command, fresh=True)
            version = lifecycle.existing_version(parent.version, command.at_version)
            parent = self._log.as_of(parent, version)
            forked = lifecycle.fork(key.id, parent, command.title, self._settings(parent).names)
            pending = UnitOfWork(caller)
            pending.start(key, self._log.keys.master, forked)
            pending.conditions.guards.append(KeyAlive(parent.id))
            return Decision(pending)

        return await self._executor.run(caller, key.id, decide, command)

    async def clear(self, caller: Caller, command: c.ClearSession) -> Done[Session]:
        key = Key.generate()

        def decide(fresh: bool) -> Decision:
            session = current(self._log, caller, command, fresh)
            collected.check_may_run(session)
            naming = self._log.owner_name_hasher(caller.owner)
            changes, successor = lifecycle.clear(key.id, session, self._settings(session), naming)
            decision = append_to_session(self._log, caller, session, changes)
            decision.pending.start(key, self._log.keys.master, successor)
            return decision

        return await self._executor.run(caller, command.session_id, decide, command)

    async def delete(self, caller: Caller, command: c.DeleteSession) -> Done[Session]:
        """Hide the session and its subagents, then destroy the keys that nothing else needs.

        A session that is protected from the caller keeps its key, and only its owner loses it.

        Each step is idempotent, and `finish_deletes` completes an interrupted delete.
        """
        done = await self.hide(caller, command.session_id, command.expected_version)
        with after_first_commit("delete"):
            return done._replace(token=await self._after_delete(caller, done.state))

    def protection(self, session: Session) -> Literal["running", "held", "retained"] | None:
        """Why a cleanup may not delete the session, because of itself or any of its subagents."""
        family = self._family(session)
        if any(map(is_under_way, family)):
            return "running"
        if any(map(HoldCheck(self._log).is_held, family)):
            return "held"
        minimum = minimum_of(self._log, session.tenant)
        return "retained" if any(minimum.keeps_until(self._log, it.id) for it in family) else None

    async def expire(self, caller: Caller, planned: e.EventRef, cleanup_id: str) -> bool:
        """Delete a session unless changed or protected. Returns False if the cleanup has ended."""
        session = await asyncio.to_thread(self._log.load, planned.stream_id)
        if session is None:
            return True
        caller, ended = replace(caller, owner=session.owner, role="admin"), False

        def decide(_fresh: bool) -> Decision:
            nonlocal ended
            session = self._log.session(caller.scope, planned.stream_id, deleted=True)
            ended, family = bool(self._log.page(cleanup_id, 1, 1)), self._family(session)
            unheld = list(map(HoldCheck(self._log).guards, family))
            expired = [guards_for_delete(self._log, it.tenant, it.id) for it in family]
            is_protected = None in unheld or None in expired or any(map(is_under_way, family))
            if ended or session.version != planned.version or is_protected:
                return Decision(UnitOfWork(caller), [session])
            decision = self._hiding(caller, session, cleanup_id)
            guards = decision.pending.conditions.guards
            guards += [StreamAt(cleanup_id, 1), *(StreamAt(s.id, s.version) for s in family)]
            guards += {guard for some in (*unheld, *expired) for guard in some or ()}
            return decision

        if (done := await self._executor.run(caller, planned.stream_id, decide)).events:
            await self._after_delete(caller, done.state)
        return not ended

    async def finish_deletes(self) -> None:
        holds = HoldCheck(self._log)
        seen: set[str] = set()
        for session_id in await asyncio.to_thread(self._log.claims.holders_in, lifecycle.DELETED):
            if session_id in seen:
                continue
            if session := await asyncio.to_thread(self._log.load, session_id):
                caller = Caller(session.tenant, session.owner, session.owner)
                await self._after_delete(caller, session, holds, seen)

    def id_of_key(self, caller: Caller, key: str) -> str | None:
        digest = self._log.owner_name_hasher(caller.owner).session_key(key)
        claim = Claim(collected.keys_of(caller), digest or "")
        return self._log.claims.holders([claim]).get(claim) if digest else None

    def _fence(
        self, caller: Caller, session: Session, lease: int | None, fresh: bool
    ) -> list[StreamAt]:
        """Refuse a writer that lacks the active run's lease, and return the guards to add.

        A subagent is written under its parent's lease, so its guard is on the parent's version.
        """
        origin, parent = session.origin, None
        may_be_driven = origin.relation == "subagent" and (lease or origin.runtime == "acp")
        if may_be_driven and origin.parent_id and not session.live.run:
            parent = self._log.load(origin.parent_id, fresh=fresh)
        if parent is None:
            runs.check_writer(session, caller.actor, lease)
            return []
        runs.check_subagents_writer(parent, session.id, caller.actor, lease)
        return [StreamAt(parent.id, parent.version)]

    def record(self, session: Session, entries: list[Entry]) -> EventBatch:
        """Decides what appending the entries would add, for a rule that is given to `change`."""
        return self._record(session, entries, has_large=True, fresh=True)

    def _record(
        self, session: Session, entries: list[Entry], has_large: bool, fresh: bool
    ) -> EventBatch:
        bodies = Blobs()
        if has_large:
            entries = [detach(entry, bodies) for entry in entries]
        naming = self._log.name_hasher(session)
        if entries[0].source:  # An import asks for each digest several times.
            naming = NameHasher(cache(naming.for_owner), cache(naming.for_stream))
        entries = adoption.verified(self._log, session, entries, naming)
        lookups = gather(self._log, session, entries, naming, fresh=fresh)
        lookups.now, lookups.approve_plans = self._log.now(), self._approve_plans
        try:
            batch = append_rules.record(session, entries, naming, lookups)
        except errors.InvalidArgument as error:
            # Each import uploads a redacted side file again, so no sweep would ever delete it.
            if error.details.get("reason") == side_files.REDACTED:
                self._log.blobs.discard(self._log.key(session.id), chain(*map(blobs_of, entries)))
            raise
        if blobs := {blob for change in batch.changes for blob in change.blobs}:
            store_blobs(self._log, session, blobs, bodies)
        if any(entry.source for entry in entries):
            barred_texts.mask_changes(self._log, session, batch.changes)
        return batch

    async def hide(
        self,
        caller: Caller,
        session_id: str,
        expected: int | None = None,
        cleanup_id: str | None = None,
    ) -> Done[Session]:
        def decide(fresh: bool) -> Decision:
            session = self._log.session(caller.scope, session_id, fresh=fresh, deleted=True)
            if session.deleted and (not session.kept or collected.is_protected(session, caller)):
                return Decision(UnitOfWork(caller), [session])
            session.check_version(expected)
            return self._hiding(caller, session, cleanup_id)

        return await self._executor.run(caller, session_id, decide)

    def _hiding(self, caller: Caller, session: Session, cleanup_id: str | None = None) -> Decision:
        if collected.is_protected(session, caller) and not session.key_destroyed:
            changes = lifecycle.delete_for_owner(session)
            decision = append_to_session(self._log, caller, session, changes)
            # Free only the key. The session still grows, so it needs its claims on responses.
            keyed = self._log.claims.holders([Claim(session.owner, session.origin.key or "")])
            decision.pending.conditions.drops += (it for it in keyed if keyed[it] == session.id)
            return decision
        changes = lifecycle.delete(session, cleanup_id)
        decision = append_to_session(self._log, caller, session, changes)
        scopes = lifecycle.released_by_delete(session)
        decision.pending.conditions.releases = [(scope, session.id) for scope in scopes]
        return decision

    def _family(self, session: Session) -> list[Session]:
        """A live session and all of its subagents, recursively."""
        family = {session.id: session}
        waiting = [session]
        while waiting:
            parent = waiting.pop()
            for name in filter(None, (parent.id, parent.origin.key)):
                for child_id in self._log.claims.holders_in(lifecycle.subagents_of(name)):
                    if child_id not in family and (child := self._log.load(child_id)):
                        family[child_id] = child
                        waiting.append(child)
        return list(family.values())

    async def _after_delete(
        self,
        caller: Caller,
        deleted: Session,
        holds: HoldCheck | None = None,
        seen: set[str] | None = None,
    ) -> str:
        """Hide the subagents, destroy the keys that are no longer needed, and return a token.

        The walk goes through subagents that are hidden already, since whoever hid them may not have
        finished. It skips the sessions in `seen`, and adds to it those that it reaches.

        The token is that of the family's last event, whoever committed it. An earlier token would
        let a query run before a read model has seen the key's destruction, which is what releases a
        parked stream.
        """
        hidden, destroyed, latest = [deleted], False, (0, "")
        holds = holds or HoldCheck(self._log)
        if deleted.collected and not (deleted.kept or deleted.key_destroyed):
            caller = replace(caller, role="admin")  # Only an admin can have begun this delete.
        reached = set() if seen is None else seen
        reached.add(deleted.id)  # Parent keys can form a cycle.

        async def hide_children(parent_id: str, key: str | None) -> None:
            for child_id in await asyncio.to_thread(self._log.spawned, parent_id, key):
                if child_id not in reached:
                    reached.add(child_id)
                    hidden.append((await self.hide(caller, child_id)).state)

        while hidden:
            session = hidden.pop()
            await hide_children(session.id, session.origin.key)
            done = await self._destroy_key(caller, session.id, holds)
            destroyed = destroyed or bool(done.events)
            latest = max(latest, (done.state.position, done.token))
            # A subagent whose creation was under way can commit until its parent's key is gone.
            await hide_children(session.id, None)
            # Destroying a fork's key may leave its deleted parent's key unneeded too.
            while done.state.key_destroyed and done.state.forked_from:
                done = await self._destroy_key(caller, done.state.forked_from.stream_id, holds)
                latest = max(latest, (done.state.position, done.token))
        if destroyed:
            await asyncio.to_thread(self._log.database.empty_wal)
        return latest[1]

    async def _destroy_key(
        self, caller: Caller, session_id: str, holds: HoldCheck
    ) -> Done[Session]:
        def decide(fresh: bool) -> Decision:
            session = self._log.session(caller.scope, session_id, fresh=fresh, deleted=True)
            users = [lifecycle.forks_of(session.id), needed_by(session.id)]
            wanted = session.deleted and not (session.kept or session.key_destroyed)
            expired = guards_for_delete(self._log, session.tenant, session.id) if wanted else None
            if not expired or self._log.is_held(users) or not (unheld := holds.guards(session)):
                return Decision(UnitOfWork(caller), [session])
            decision = append_to_session(self._log, caller, session, [Change(e.KeyDestroyed())])
            decision.pending.conditions.guards += [*map(ScopeEmpty, users), *unheld, *expired]
            decision.pending.conditions.destroys = [session.id]
            return decision

        return await self._executor.run(caller, session_id, decide)

    def _settings(self, session: Session) -> e.Details:
        return inheritable(session, self._log.contents(described_by(session)))


def current(log: Log, caller: Caller, command: c.SessionCommand, fresh: bool) -> Session:
    session = unless_erased(log.session(caller.scope, command.session_id, fresh=fresh))
    session.check_version(command.expected_version)
    return session


def append_to_session(
    log: Log, caller: Caller, session: Session, changes: list[Change], begun: Decision | None = None
) -> Decision:
    decision = begun or Decision(UnitOfWork(caller))
    if session.live.run and session.live.run.subagents:
        _end_subagents(log, caller, session, changes, decision)
    decision.before.append(session)
    pending = decision.pending
    if session.key_destroyed:  # Only a delete gets this far, and it has no content.
        for version, change in enumerate(changes, start=session.version + 1):
            pending.note(change.facts, session.id, version)
        return decision
    pending.extend(log.key(session.id), session.version, changes)
    kinds = {type(change.facts) for change in changes}
    if (before := claims_for(session)) or RunQueued in kinds:
        after = reduce(Session.evolved, (change.facts for change in changes), session)
        pending.exchange_claims(session.id, before, claims_for(after))
    invited = e.RunEnded in kinds and any(invites_reflection(session, it.facts) for it in changes)
    if invited and memories.policy(log, session.tenant).reflect_with:
        due = Claim(TO_REFLECT, f"{session.id}/{session.version}")
        pending.conditions.claims.append((due, session.id))
    return decision


def _end_subagents(
    log: Log, caller: Caller, parent: Session, changes: list[Change], decision: Decision
) -> None:
    """If `changes` end the parent's run early, also end its subagents' runs, recursively.

    The same commit takes away the runner's lease, so the runner can no longer end them itself.
    """
    ended = next((it.facts for it in changes if isinstance(it.facts, e.RunEnded)), None)
    if not (ended and parent.live.run) or ended.outcome == "completed":
        return

    def below(session_id: str) -> list[str]:
        return log.claims.holders_in(lifecycle.subagents_of(session_id))

    family = [id_ for id_ in below(parent.id) if id_ in parent.live.run.subagents]
    for child_id in family:
        family += below(child_id)
        child = log.load(child_id)
        if child and child.run_id and not (child.live.run or child.key_destroyed):
            (d := EventBatch(child, log.now())).end_run(ended.outcome, ended.stop_reason)
            append_to_session(log, caller, child, d.changes, decision)


def store_blobs(log: Log, session: Session, blobs: Iterable[Blob], bodies: Blobs) -> None:
    """Store the blobs whose bodies came in the request, and check that the rest were uploaded."""
    key = log.key(session.id)
    for blob in blobs:
        if blob.sha256 in bodies:
            log.blobs.put(key, blob, bodies[blob.sha256])
        if not log.blobs.has(key, blob):
            raise errors.BlobNotFound


def unless_erased(session: Session) -> Session:
    if session.key_destroyed:
        raise errors.SessionErased
    return session
