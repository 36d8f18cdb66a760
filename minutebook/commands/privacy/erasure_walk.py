"""Finds everything that one erasure reaches, and destroys it a commit at a time."""

from asyncio import to_thread
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

from minutebook.commands.executor import Executor
from minutebook.commands.privacy import destruction, erase_memory, inline_originals, side_files
from minutebook.domain import errors, limits
from minutebook.domain.aggregate import OtherKeyDestroyed
from minutebook.domain.events import Event, Facts
from minutebook.domain.identity.events import (
    AccessDenied,
    CommandIssued,
    Exported,
    PrivilegedRead,
    TokenCreated,
)
from minutebook.domain.memory import events as m
from minutebook.domain.memory.rules import touching
from minutebook.domain.memory.state import Proposal
from minutebook.domain.privacy import erasure as rules
from minutebook.domain.privacy.erasure import ErasureCompleted, ErasureStarted, Reason, Survivor
from minutebook.domain.schedules.events import ScheduleCreated
from minutebook.domain.services.events import ServiceCreated
from minutebook.domain.session import events as e
from minutebook.domain.session import lifecycle
from minutebook.domain.session.briefing import needed_by
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups import event_indexes, labelled, questions
from minutebook.store.lookups.holds import HoldCheck
from minutebook.store.lookups.redactions import redacted_versions

_Destruction = e.KeyDestroyed | e.ContentRedacted | OtherKeyDestroyed

_PAGE_EVENTS = 500
_KEYED: tuple[type[Facts], ...] = (
    *(TokenCreated, e.SessionCreated, rules.HoldPlaced, ScheduleCreated, ServiceCreated),
    *(m.ProposalStaged, m.TextWritten, m.ReasonGiven, m.MemoryOpened, m.AttemptQueued),
    ErasureStarted,
    *(PrivilegedRead, Exported, AccessDenied, CommandIssued),
)
"""The events that can create a stream key, other than the owner's own key."""


class ErasureWalk:
    """One erasure's traversal. It is idempotent, so an interrupted one can simply be run again."""

    def __init__(self, log: Log, executor: Executor, started: Event) -> None:
        self.caller = rules.eraser(started)
        self._log = log
        self._executor = executor
        self._started = started
        self._id = started.stream_id
        self._holds = HoldCheck(log)
        self._survivors: dict[str, Reason] = {}
        self._seen: set[tuple[str, bool]] = set()

    async def run(self, aim: ErasureStarted) -> None:
        """Erase the target. A proposal or service that a restore has lost is skipped."""
        if aim.of_person:
            await self._person()
        elif aim.by_label:
            await self._labelled(aim)
        elif aim.proposal_id:
            await self._named_proposal(aim.proposal_id)
        elif aim.service_id:
            await self._service(aim.service_id)
        elif aim.slot:
            await self._memory(aim.slot)
        elif aim.session_id and aim.version is not None:
            await self._message(aim.session_id, aim.version)
        elif aim.session_id and (session := await to_thread(self._log.load, aim.session_id)):
            # A restore repeats an erasure by label session by session, whoever owns each.
            self.caller = rules.eraser(self._started, session.owner)
            await self._session_and_subagents(session.id)

    def outcome(self) -> ErasureCompleted:
        """Build the facts of the erasure's completion.

        The counts are read from the log, because other processes may have done part of the work.
        """

        def count(kind: type[Facts]) -> int:
            pages = self._pages([kind.type], self._started.position)
            facts = (event.facts for page in pages for event in page)
            return sum(isinstance(it, _Destruction) and it.erasure == self._id for it in facts)

        survivors = [Survivor(stream_id=id_, reason=why) for id_, why in self._survivors.items()]
        most = limits.LISTED_SURVIVORS.value
        return ErasureCompleted(
            **self._started.facts.model_dump(include=set(rules.ErasureTarget.model_fields)),
            sessions=count(e.KeyDestroyed),
            redactions=count(e.ContentRedacted),
            other_keys=count(OtherKeyDestroyed),
            survivors=survivors[:most],
            unlisted=len(survivors[most:]),
        )

    async def _labelled(self, aim: ErasureStarted) -> None:
        """Erase the sessions that had the labels when the erasure began, and their offshoots."""
        log, wanted = self._log, aim.labelled
        for stream_id in await to_thread(questions.about_labels, log, self._started):
            await self._destroy_other(stream_id)
        for hold in await to_thread(labelled.released_holds, log, self._started):
            self.caller = rules.eraser(self._started, hold.owner)
            await self._destroy_other(hold.stream_id)
        found = await to_thread(labelled.labelled, log, wanted, self._started.position)
        sessions = await to_thread(labelled.with_offshoots, log, found.now, wanted)
        for session_id, owner in sessions.items():
            self.caller = rules.eraser(self._started, owner)
            await self._session_and_subagents(session_id)
        for session_id in found.formerly:
            self._survivors.setdefault(session_id, "former_label")
        for gone in await to_thread(log.keys.destroyed, list(self._survivors)):
            del self._survivors[gone]

    async def _message(self, session_id: str, version: int) -> None:
        def shared() -> bool:
            return destruction.shares_a_blob(self._log, self._load(session_id), version)

        for holder_id in await to_thread(self._holders_above, session_id):
            await self._side_files(holder_id, session_id, version)
        if await self._redact(session_id, version) and await to_thread(shared):
            self._survivors[session_id] = "blob_shared"
        await self._derived_from(session_id)
        if self._survivors.get(session_id) not in ("held", "collected", "retained"):
            await self._settings_from(session_id, version)

    async def _settings_from(self, source: str, version: int) -> None:
        """Redact the first event of each fork or successor that copied settings from `version`."""
        waiting = await to_thread(self._heirs, source, version)
        for heir in waiting:
            if await self._redact(heir, 1):
                waiting += await to_thread(self._heirs, heir, 1)

    def _heirs(self, source: str, version: int) -> list[str]:
        parent, heirs = self._load(source), []
        for child in filter(rules.copies_from_parent, self._continuations(source)):
            [first], fork = self._log.page(child.id, 0, 1), child.forked_from
            cleared = self._log.rows.version_at(source, position=first.position)
            then = self._log.as_of(parent, fork.version if fork else cleared)
            if version in rules.copied_versions(then, self._log.open(first)):
                heirs.append(child.id)
        return heirs

    async def _derived_from(self, source: str) -> None:
        """Erase whatever holds or was derived from the session's erased or redacted content."""
        for copy in await to_thread(self._stale_copies, source):
            await self._redact(copy.stream_id, copy.version)
        session = await to_thread(self._load, source)
        if session.origin.relation == "subagent":
            for share in await to_thread(inline_originals.shares, self._log, session):
                redact = partial(destruction.redact_share, self._log, self.caller, share, self._id)
                await self._unless_held(share.holder_id, redact)
        for proposal_id in await to_thread(erase_memory.citing, self._log, session):
            await self._proposal(proposal_id)
        for session_id in await to_thread(erase_memory.derived_sessions, self._log, session):
            await self._session_and_subagents(session_id)
        if session.key_destroyed:
            await self._dismiss(source)

    async def _proposal(self, proposal_id: str, *, source_stays: bool = False) -> None:
        """Erase a proposal that derives from erased content, and whatever used its texts.

        An approved proposal is reported as a survivor instead, since only a person may take back an
        approval. `source_stays` means that this proposal merged texts from such a survivor, so it
        is kept too.
        """

        def decide() -> UnitOfWork:
            found = self._log.owned(Proposal, self.caller.scope, proposal_id)
            if found.state == "promoted" or source_stays:
                return UnitOfWork(self.caller)
            return erase_memory.proposal(self._log, self.caller, found, self._id, words=True)

        if (proposal_id, source_stays) not in self._seen:
            self._seen.add((proposal_id, source_stays))
            await self._unless_held(proposal_id, decide)
            await self._follow_texts(proposal_id)

    async def _named_proposal(self, proposal_id: str) -> None:
        def decide() -> UnitOfWork:
            found = self._log.owned(Proposal, self.caller.scope, proposal_id)
            return erase_memory.proposal(self._log, self.caller, found, self._id, words=True)

        if await to_thread(self._log.aggregate, proposal_id):
            await self._unless_held(proposal_id, decide)
            await self._follow_texts(proposal_id)

    async def _follow_texts(self, proposal_id: str) -> None:
        """Report a proposal's surviving texts, and erase whatever used its erased texts."""
        trail = await to_thread(erase_memory.trail, self._log, self.caller, proposal_id)
        if trail.promoted:
            self._survivors.setdefault(proposal_id, "memory")
        if trail.answer:
            await self._redact(trail.answer.stream_id, trail.answer.version)
        for session_id in trail.consolidations:
            await self._session_and_subagents(session_id)
        for plan_id, source_stays in trail.plans:
            await self._proposal(plan_id, source_stays=source_stays)

    async def _memory(self, slot: str) -> None:
        """Erase a memory key's history, except what was proposed after the erasure began."""

        def decide(proposal_id: str) -> UnitOfWork:
            found = self._log.owned(Proposal, self.caller.scope, proposal_id)
            words = found.state != "promoted"  # A plan's other keys keep their values.
            return erase_memory.proposal(self._log, self.caller, found, self._id, words=words)

        ids = await to_thread(self._log.claims.holders_in, touching(slot))
        firsts = await to_thread(self._log.fetch, [(id_, 1) for id_ in ids])
        earlier = [it for it in firsts.values() if it.position < self._started.position]
        for first in sorted(earlier, key=lambda it: isinstance(it.facts, m.ProposalStaged)):
            id_ = first.stream_id
            if isinstance(first.facts, e.SessionCreated):
                await self._session_and_subagents(id_)
            elif isinstance(first.facts, m.ProposalStaged):
                await self._unless_held(id_, partial(decide, id_))
                await self._follow_texts(id_)
            else:
                erase = partial(erase_memory.words, self._log, self.caller, id_, self._id)
                await self._unless_held(id_, erase)

    async def _service(self, service_id: str) -> None:
        if await to_thread(self._log.aggregate, service_id) and await self._destroy_other(
            service_id
        ):
            await self._dismiss(service_id)
            for session_id in await to_thread(erase_memory.summaries, self._log, service_id):
                await self._session_and_subagents(session_id)

    async def _dismiss(self, erased_id: str) -> None:
        def decide(session_id: str) -> UnitOfWork:
            if (session := self._log.load(session_id)) is None:  # It is a service.
                return UnitOfWork(self.caller)
            self._survivors.setdefault(session_id, "own_messages")
            return erase_memory.dismiss(self._log, self.caller, session)

        for id_ in await to_thread(self._log.claims.holders_in, needed_by(erased_id)):
            await self._unless_held(id_, partial(decide, id_))

    def _stale_copies(self, source: str) -> list[e.EventRef]:
        everything = self._load(source).key_destroyed
        gone = redacted_versions(self._log, source)
        claims = self._log.claims.in_scope(rules.copies_of(source))
        copies = (rules.copy_in(claim) for claim, _ in claims)
        return [copy for version, copy in copies if everything or version in gone]

    async def _session_and_subagents(self, root: str) -> None:
        holders = await to_thread(self._holders_above, root)
        for holder_id in holders:
            await self._side_files(holder_id, root)
        if not await self._erase(root):
            return
        reached, seen = [root], {root}
        for session_id in reached:
            children = await to_thread(self._subagents, session_id)
            reached += [child for child in children if child not in seen]
            seen.update(children)
        for holder_id, session_id in product(holders, reached[1:]):
            await self._side_files(holder_id, session_id)
        for session_id in reached:
            await self._copies_of(session_id)
            await self._erase(session_id)
            await self._derived_from(session_id)
        for session_id in reached:
            if self._survivors.get(session_id) == "own_messages":
                del self._survivors[session_id]

    def _holders_above(self, session_id: str) -> list[str]:
        """The ancestors that may have a subagent's side files, since it shares their folder."""
        above = inline_originals.ancestors(self._log, self._load(session_id))
        return [it.id for it in above if it.sources and not it.key_destroyed]

    async def _side_files(self, holder_id: str, session_id: str, version: int = 0) -> None:
        """Call this before the subagent's messages go, because only they name their files."""

        def decide() -> UnitOfWork:
            log, holder, subagent = self._log, self._load(holder_id), self._load(session_id)
            events = log.page(session_id, version - 1, 1) if version else log.stream(session_id)
            stems = side_files.stems_in(log, events)
            is_unreadable = subagent.deleted and subagent.key_destroyed
            if stems and is_unreadable and side_files.versions_in(log, holder):
                self._survivors.setdefault(holder_id, "side_files")
            return destruction.redact_side_files(
                log, self.caller, holder, subagent, stems, self._id
            )

        await self._unless_held(holder_id, decide)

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
        """Erase all of a person's streams, in two passes.

        The owner's key is destroyed between the passes. No session can begin after that, so the
        second pass catches every stream created during the first.
        """
        for stream_id in await to_thread(questions.about_person, self._log, self.caller):
            await self._destroy_other(stream_id)
        kinds, after = [facts.type for facts in _KEYED], 0
        spared: Reason | None = None
        for last_pass in (False, True):
            pages = self._pages(kinds, after)
            while events := await to_thread(next, pages, None):
                after = events[-1].position
                for event in (it for it in events if it.key_commitment):
                    if isinstance(event.facts, ServiceCreated):
                        closing = partial(
                            erase_memory.close, self._log, self.caller, event.stream_id
                        )
                        await self._executor.commit_with_retry(closing)
                    if isinstance(event.facts, e.SessionCreated):
                        if not await self._erase(event.stream_id, hide=True):
                            spared = self._survivors[event.stream_id]
                    elif isinstance(event.facts, ErasureStarted):
                        await self._reason_of(event)
                    elif not await self._destroy_other(event.stream_id) and isinstance(
                        event.facts, rules.HoldPlaced
                    ):
                        self._survivors[event.stream_id] = "hold"
            if not last_pass and spared:  # A session that survives needs its owner's key and name.
                self._survivors[self.caller.owner] = spared
            elif not last_pass:
                await self._destroy_other(self.caller.owner)

    async def _reason_of(self, earlier: Event) -> None:
        """Destroy the reason that was given for a completed erasure of some of a person's data."""
        completion = await to_thread(self._log.page, earlier.stream_id, 1, 1)
        if completion and not earlier.facts_as(ErasureStarted).by_label:
            await self._destroy_other(earlier.stream_id)

    async def _erase(self, session_id: str, *, hide: bool = False) -> bool:
        def decide() -> UnitOfWork:
            session = self._load(session_id)
            return destruction.erase(
                self._log, self.caller, session, self._id, hide=hide, holds=self._holds
            )

        return await self._unless_held(session_id, decide)

    async def _redact(self, session_id: str, version: int) -> bool:
        def decide() -> UnitOfWork:
            session = self._load(session_id)
            return destruction.redact(self._log, self.caller, session, version, self._id)

        return await self._unless_held(session_id, decide)

    async def _destroy_other(self, stream_id: str) -> bool:
        return await self._unless_held(
            stream_id,
            lambda: destruction.destroy_other(self._log, self.caller, stream_id, self._id),
        )

    async def _unless_held(self, stream_id: str, decide: Callable[[], UnitOfWork]) -> bool:
        try:
            async with self._executor.turn(stream_id):
                await self._executor.commit_with_retry(decide)
        except errors.OnHold:
            self._survivors[stream_id] = "held"
            return False
        except errors.UnderRetention:
            self._survivors[stream_id] = "retained"
            return False
        except errors.PermissionDenied:
            self._survivors[stream_id] = "collected"
            return False
        return True

    def _load(self, session_id: str) -> Session:
        return self._log.session(self.caller.scope, session_id, deleted=True)

    def _subagents(self, session_id: str) -> list[str]:
        return self._log.spawned(session_id, self._load(session_id).origin.key)

    def _continuations(self, session_id: str) -> list[Session]:
        versions = event_indexes.linking(self._log, session_id, type_=e.SessionCleared.type)
        clears = self._log.fetch((session_id, version) for version in versions).values()
        successors = [event.facts_as(e.SessionCleared).successor_id for event in clears]
        forks = self._log.claims.holders_in(lifecycle.forks_of(session_id))
        return [self._load(id_) for id_ in (*forks, *successors)]

    def _pages(self, types: Sequence[str], after: int) -> Iterator[list[Event]]:
        select, by_label = self._log.rows.headers, self._started.facts_as(ErasureStarted).by_label
        owner = None if by_label else self.caller.owner
        while rows := select(after, 2**62, _PAGE_EVENTS, owner, types, ()):
            yield [self._log.mapper.to_domain_event(row) for row in rows]
            after = rows[-1].id
