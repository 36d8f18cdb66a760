"""Erasures. Each is recorded before it destroys anything, and any process can carry it on."""

import uuid
from asyncio import to_thread
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress

from minutebook.commands import destruction
from minutebook.commands.sessions import SessionCommands
from minutebook.domain import erasure as rules
from minutebook.domain import errors, limits
from minutebook.domain.erasure import ErasureCompleted, ErasureStarted, Reason, Survivor
from minutebook.domain.events import Caller, Event, Facts
from minutebook.domain.identity import HOME_ISSUER, HOME_SUBJECT, TokenCreated
from minutebook.domain.schedule.events import ScheduleCreated
from minutebook.domain.session import events as e
from minutebook.domain.session import lifecycle
from minutebook.domain.session.state import Session
from minutebook.store import directory
from minutebook.store.committer import Committer
from minutebook.store.log import Log
from minutebook.store.pending import Pending
from minutebook.store.terms import Overtaken, ScopeEmpty

Confirm = Callable[[Caller, int], Awaitable[None]]
"""Returns once no read model has words that were erased by this position, and otherwise raises."""

_PAGE_EVENTS = 500


class Erasures:
    def __init__(
        self, log: Log, committer: Committer, sessions: SessionCommands, confirm: Confirm
    ) -> None:
        self._log = log
        self._committer = committer
        self._sessions = sessions
        self._confirm = confirm

    async def erase(self, caller: Caller, facts: ErasureStarted) -> str:
        """Returns its id. What it destroys is gone by then, though its purge may be unconfirmed."""
        erasure_id = str(uuid.uuid4())
        [started] = await self.commit(lambda: self._starting(caller, facts, erasure_id))
        await self.carry_out(started)
        return erasure_id

    async def finish_all(self) -> None:
        for erasure_id in await to_thread(self._log.recorder.holders_in, rules.ERASING):
            await self.carry_out((await to_thread(self._log.page, erasure_id, 0, 1))[0])

    def _starting(self, caller: Caller, facts: ErasureStarted, erasure_id: str) -> Pending:
        scopes = [rules.holds_on(caller.owner)]
        if facts.session_id:
            whole = facts.version is None
            session = self._log.session(caller, facts.session_id, deleted=whole)
            scopes = self._log.hold_scopes(session)
            if facts.version is None:
                facts = facts.changed({"key": session.origin.key})
            else:
                lifecycle.existing_version(session.version, facts.version)
                first = destruction.first_redacted(self._log, session, facts.version)
                facts = facts.changed({"first": first})
        else:
            who = directory.principal(self._log, caller.tenant, caller.owner)
            if (who.tenant, who.issuer, who.subject) == ("default", HOME_ISSUER, HOME_SUBJECT):
                raise errors.InvalidArgument(
                    "The home's owner runs the store and cannot be erased; erase their sessions."
                )
        if self._log.is_held(scopes):
            raise errors.OnHold
        pending = destruction.beginning(caller, facts, erasure_id)
        pending.terms.guards += map(ScopeEmpty, scopes)
        return pending

    async def carry_out(self, started: Event, aims: Sequence[Facts] | None = None) -> None:
        """After a restore, `aims` are what the log has in place of what `started` names."""
        walk = _Walk(self._log, self.commit, self._sessions, started)
        for aim in [started.facts] if aims is None else aims:
            await walk.run(aim)
        with suppress(errors.ProjectionBehind, errors.StreamParked, errors.Overloaded, Overtaken):
            await self._confirm(
                walk.caller, await to_thread(self._log.recorder.max_notification_id)
            )
            pending = Pending(walk.caller)
            pending.note(await to_thread(walk.outcome), started.stream_id, 2)
            pending.terms.releases = [(rules.ERASING, started.stream_id)]
            await self._committer.commit_pending(pending)

    async def commit(self, decide: Callable[[], Pending]) -> list[Event]:
        for _ in range(limits.COMMAND_ATTEMPTS.value):
            pending = await to_thread(decide)
            if not (pending.drafts or pending.terms.claims):
                return []
            with suppress(Overtaken):
                events = await self._committer.commit_pending(pending)
                for stream_id in pending.terms.destroys:
                    self._log.keys.forget(stream_id)
                return events
        raise errors.Overloaded


class _Walk:
    """Everything that one erasure reaches. Walking it again repeats nothing and misses nothing."""

    def __init__(
        self,
        log: Log,
        commit: Callable[[Callable[[], Pending]], Awaitable[list[Event]]],
        sessions: SessionCommands,
        started: Event,
    ) -> None:
        self.caller = Caller(started.tenant, started.owner, started.actor)
        self._log = log
        self._commit = commit
        self._sessions = sessions
        self._started = started
        self._id = started.stream_id
        self._survivors: dict[str, Reason] = {}

    async def run(self, aim: Facts) -> None:
        wanted = vars(aim)
        if (session_id := wanted["session_id"]) is None:
            await self._person()
        elif wanted["version"] is None:
            await self._session_and_subagents(session_id)
        else:
            await self._message(session_id, wanted["version"])

    def outcome(self) -> ErasureCompleted:
        """Counted from the log, since another process may have done some of it."""

        def count(facts: type[e.SessionFacts]) -> int:
            return sum(1 for _ in self._owned([facts.type], self._started.position, self._id))

        survivors = [Survivor(stream_id=id_, reason=why) for id_, why in self._survivors.items()]
        most = limits.LISTED_SURVIVORS.value
        return ErasureCompleted(
            session_id=vars(self._started.facts)["session_id"],
            sessions=count(e.KeyDestroyed),
            redactions=count(e.ContentRedacted),
            survivors=survivors[:most],
            unlisted=len(survivors[most:]),
        )

    async def _message(self, session_id: str, version: int) -> None:
        def shared() -> bool:
            return destruction.shares_a_blob(self._log, self._load(session_id), version)

        if await self._redact(session_id, version) and await to_thread(shared):
            self._survivors[session_id] = "blob_shared"
        await self._derived_from(session_id)
        if self._survivors.get(session_id) != "held":
            await self._settings_from(session_id, version)

    async def _settings_from(self, source: str, version: int) -> None:
        """Redact the first event of each successor or fork that copied from this one."""
        waiting = await to_thread(self._heirs, source, version)
        for heir in waiting:
            if await self._redact(heir, 1):
                waiting += await to_thread(self._heirs, heir, 1)

    def _heirs(self, source: str, version: int) -> list[str]:
        parent, heirs = self._load(source), []
        for child in filter(rules.copies_from_parent, self._continuations(source)):
            [first], fork = self._log.page(child.id, 0, 1), child.forked_from
            cleared = self._log.recorder.version_at(source, position=first.position)
            then = self._log.as_of(parent, fork.version if fork else cleared)
            if version in rules.copied_versions(then, self._log.open(first)):
                heirs.append(child.id)
        return heirs

    async def _derived_from(self, source: str) -> None:
        """Redact the messages that the server made from what is now gone of a session."""
        for copy in await to_thread(self._stale_copies, source):
            await self._redact(copy.stream_id, copy.version)

    def _stale_copies(self, source: str) -> list[e.EventRef]:
        everything = self._load(source).key_destroyed
        redactions = self._log.stream(source, types=[e.ContentRedacted.type], sealed=False)
        gone = {version for event in redactions for version in vars(event.facts)["versions"]}
        claims = self._log.recorder.claims_in(rules.copies_of(source))
        copies = (rules.copy_in(claim) for claim, _ in claims)
        return [copy for version, copy in copies if everything or version in gone]

    async def _session_and_subagents(self, root: str) -> None:
        if not await self._erase(root):
            return
        reached = [root]
        for session_id in reached:
            children = await to_thread(self._subagents, session_id)
            reached += [child for child in children if child not in reached]
        for session_id in reached:
            await self._copies_of(session_id)
            await self._erase(session_id)
            await self._derived_from(session_id)
        for session_id in reached:
            if self._survivors.get(session_id) == "own_messages":
                del self._survivors[session_id]

    async def _copies_of(self, source: str) -> None:
        waiting = [source]
        while waiting:
            for child in await to_thread(self._continuations, waiting.pop()):
                waiting.append(child.id)
                if not child.key_destroyed:
                    self._survivors.setdefault(child.id, "own_messages")
                    if rules.copies_from_parent(child):
                        await self._redact(child.id, 1)

    async def _person(self) -> None:
        """Nobody can begin a session once the owner's key is gone, so a second pass ends it."""
        kinds = [TokenCreated.type, e.SessionCreated.type, rules.HoldPlaced.type]
        kinds.append(ScheduleCreated.type)
        after = 0
        for last_pass in (False, True):
            pages = self._pages(kinds, after)
            while events := await to_thread(next, pages, None):
                after = events[-1].position
                for event in events:
                    if isinstance(event.facts, e.SessionCreated):
                        await self._erase(event.stream_id, hide=True)
                    elif not await self._destroy_other(event.stream_id) and isinstance(
                        event.facts, rules.HoldPlaced
                    ):
                        self._survivors[event.stream_id] = "hold"
            if not last_pass:
                await self._destroy_other(self.caller.owner)

    async def _erase(self, session_id: str, *, hide: bool = False) -> bool:
        def decide() -> Pending:
            session = self._load(session_id)
            return destruction.erase(self._log, self.caller, session, self._id, hide=hide)

        return await self._unless_held(session_id, decide)

    async def _redact(self, session_id: str, version: int) -> bool:
        def decide() -> Pending:
            session = self._load(session_id)
            return destruction.redact(self._log, self.caller, session, version, self._id)

        return await self._unless_held(session_id, decide)

    async def _destroy_other(self, stream_id: str) -> bool:
        return await self._unless_held(
            stream_id,
            lambda: destruction.destroy_other(self._log, self.caller, stream_id, self._id),
        )

    async def _unless_held(self, stream_id: str, decide: Callable[[], Pending]) -> bool:
        try:
            async with self._sessions.turn(stream_id):
                await self._commit(decide)
        except errors.OnHold:
            self._survivors[stream_id] = "held"
            return False
        return True

    def _load(self, session_id: str) -> Session:
        return self._log.session(self.caller, session_id, deleted=True)

    def _subagents(self, session_id: str) -> list[str]:
        return self._log.spawned(session_id, self._load(session_id).origin.key)

    def _continuations(self, session_id: str) -> list[Session]:
        clears = self._log.stream(session_id, types=[e.SessionCleared.type], sealed=False)
        successors = [vars(event.facts)["successor_id"] for event in clears]
        forks = self._log.recorder.holders_in(lifecycle.forks_of(session_id))
        return [self._load(id_) for id_ in (*forks, *successors)]

    def _owned(self, types: Sequence[str], after: int, naming: str) -> Iterator[Event]:
        for page in self._pages(types, after):
            yield from (event for event in page if vars(event.facts).get("erasure") == naming)

    def _pages(self, types: Sequence[str], after: int) -> Iterator[list[Event]]:
        select, owner = self._log.recorder.select_headers, self.caller.owner
        while rows := select(after, 2**62, _PAGE_EVENTS, owner, types, ()):
            yield [self._log.mapper.to_domain_event(row) for row in rows]
            after = rows[-1].id
