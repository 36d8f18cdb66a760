"""Repeats the deletes, narrowed settings and review decisions that a restored log has lost.

The ledger has each event's facts but not its content. Where the facts are not enough to repeat a
change exactly, the result is more restrictive than the original, never less.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from minutebook.commands.executor import Executor
from minutebook.commands.memory.proposals import ProposalCommands, policy_change
from minutebook.commands.privacy import minimum_retention
from minutebook.commands.privacy.cleanups import end_cleanup
from minutebook.commands.recovery import restore_labels
from minutebook.commands.schedules.commands import ScheduleCommands, Timing
from minutebook.commands.services.commands import ServiceCommands
from minutebook.commands.services.context_sizes import ContextSizes
from minutebook.commands.sessions import scores
from minutebook.commands.sessions.commands import SessionCommands, append_to_session
from minutebook.domain import errors
from minutebook.domain.aggregate import OtherKeyDestroyed
from minutebook.domain.events import Caller, Change, Event
from minutebook.domain.memory import events as m
from minutebook.domain.memory import rules as memory_rules
from minutebook.domain.memory.commands import DecideProposal
from minutebook.domain.memory.state import Memory, Proposal
from minutebook.domain.privacy.retention import CLEANING, CleanupEnded, MinimumRetentionSet
from minutebook.domain.schedules import events as schedule_events
from minutebook.domain.schedules.commands import PauseSchedule, ScheduleCommand
from minutebook.domain.schedules.state import Schedule
from minutebook.domain.scores.events import ScoreWithdrawn
from minutebook.domain.services import events as service_events
from minutebook.domain.services import rules as service_rules
from minutebook.domain.services.commands import ServiceChange
from minutebook.domain.services.state import Service
from minutebook.domain.session import collected
from minutebook.domain.session.commands import DeleteSession
from minutebook.domain.session.events import KeyDestroyed, SessionDeleted, SessionUpdated
from minutebook.domain.session.state import Session
from minutebook.domain.store_events import SigningKeyRotated
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.committer import Committer
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups import memories
from minutebook.store.proofs import handovers

_REASON = "Applied again from the ledger, after the log had lost the decision."


class LostWithdrawals:
    def __init__(self, log: Log, executor: Executor, committer: Committer) -> None:
        async def measure_nothing(*_: object) -> int:
            raise TypeError("A restore never gives a service a context to measure.")

        self._log = log
        self._executor = executor
        self._committer = committer
        self._sessions = SessionCommands(log, executor)
        self._schedules = ScheduleCommands(log, executor, Timing())
        self._services = ServiceCommands(log, executor, ContextSizes(measure_nothing))
        self._proposals = ProposalCommands(log, executor)
        self._deleted: dict[str, Event] = {}
        self._last: dict[tuple[str, str], Callable[[], UnitOfWork]] = {}

    async def apply(self, event: Event) -> bool:
        """Apply one lost entry, in ledger order. Returns False if the log lacks its subject."""
        caller, found = caller_of(event), self._log.aggregate(event.stream_id)
        match event.facts, found:
            case SessionDeleted(kept=True), Session():
                await self._executor.commit_with_retry(partial(self._adoption, event))
                await self._sessions.hide(caller, event.stream_id)
            case SessionDeleted(key=str(key)), _:
                await self._delete_collected(event, key)
            case SessionDeleted(cleanup=cleanup), Session():
                admin = replace(caller, role="admin")
                await self._sessions.hide(admin, event.stream_id, cleanup_id=cleanup)
            case SessionUpdated(), Session():
                lost = (self._log, caller, event)
                await self._executor.commit_with_retry(partial(restore_labels.set_digests, *lost))
                self._last[event.type, event.stream_id] = partial(
                    restore_labels.add_known_text, *lost
                )
            case ScoreWithdrawn(), Session():
                withdrawal = partial(scores.withdraw_again, self._log, caller, event)
                await self._executor.commit_with_retry(withdrawal)
            case KeyDestroyed(erasure=None), Session():
                await self._sessions.delete(caller, DeleteSession(session_id=event.stream_id))
            case (service_events.ServiceDeleted() | schedule_events.ScheduleDeleted(), _) if found:
                # Delete later, since deleting destroys the key and a later hold may protect it.
                self._deleted[event.stream_id] = event
            case OtherKeyDestroyed(erasure=None), Service() | Schedule():
                await self._delete(event)
            case schedule_events.SchedulePaused() | schedule_events.ScheduleUpdated(), Schedule():
                with suppress(errors.ScheduleNotFound):
                    await self._schedules.pause(caller, PauseSchedule(schedule_id=event.stream_id))
            case service_events.ServiceUpdated() as facts, Service():
                self._last[event.type, event.stream_id] = partial(self._narrowing, event, facts)
            case MinimumRetentionSet(days=days), _:
                await minimum_retention.set_days(self._log, self._committer, caller, days)
            case m.ReviewPolicySet() as facts, _:
                self._last[event.type, event.tenant] = partial(self._policy, caller, facts)
            case m.ProposalRejected() | m.ProposalUndone(), Proposal() as proposal:
                await self._decide(event, proposal)
            case m.MemoryRevised() as facts, Memory() if facts.cause != "erased":
                await self._executor.commit_with_retry(partial(self._revision, event, facts))
            case CleanupEnded(), _ if event.stream_id in self._log.claims.holders_in(CLEANING):
                await end_cleanup(self._committer, caller, event.stream_id, cancelled=True)
            case SigningKeyRotated(handover=note), _:
                handovers.record(self._log, caller, note)
            case _:
                return False
        return True

    async def finish(self) -> None:
        for decide in self._last.values():
            await self._executor.commit_with_retry(decide)
        for event in self._deleted.values():
            await self._delete(event)

    async def _delete_collected(self, event: Event, key: str) -> None:
        """Keep collectors from bringing the session back, even if the log has lost it."""
        admin = replace(caller_of(event), role="admin")
        if session := self._log.load(event.stream_id):
            await self._sessions.hide(admin, session.id)
        if not (session and session.collected):
            pending = UnitOfWork(admin)
            pending.conditions.claims.append((collected.lost_delete(key), event.command_id))
            with suppress(WriteConflict):  # An earlier restore has added the claim.
                await self._committer.commit_pending(pending)

    async def _delete(self, event: Event) -> None:
        caller, id_ = caller_of(event), event.stream_id
        match self._log.aggregate(id_):
            case Service():
                await self._services.delete(caller, ServiceChange(service_id=id_))
            case Schedule():
                await self._schedules.delete(caller, ScheduleCommand(schedule_id=id_))

    async def _decide(self, event: Event, proposal: Proposal) -> None:
        command = DecideProposal(
            proposal_id=proposal.id,
            decision="undo" if isinstance(event.facts, m.ProposalUndone) else "reject",
            expected_version=proposal.version,
            reason=_REASON,
        )
        with suppress(errors.ProposalConflict, errors.EvidenceErased, errors.MemoryNotFound):
            await self._proposals.decide(caller_of(event), command)

    def _adoption(self, hidden: Event) -> UnitOfWork:
        """Adopt the session again if the log has lost that too, or hiding would destroy it."""
        caller, session = caller_of(hidden), self._log.load(hidden.stream_id)
        if session is None or session.collected or session.deleted or session.key_destroyed:
            return UnitOfWork(caller)
        adoption = collected.adopted(session)
        if self._log.claims.holders(adoption.claims):
            adoption.claims = ()
        return append_to_session(self._log, caller, session, [adoption]).pending

    def _narrowing(self, event: Event, lost: service_events.ServiceUpdated) -> UnitOfWork:
        pending, service = UnitOfWork(caller_of(event)), self._log.aggregate(event.stream_id)
        if not isinstance(service, Service) or service.deleted:
            return pending
        if (terms := service_rules.narrowed(service.terms, lost.terms)) != service.terms:
            ref = (service.id, service.revision)
            facts = service_events.ServiceUpdated(name=service.name, terms=terms)
            change = Change(facts, self._log.contents([ref])[ref])
            pending.extend(self._log.key(service.id), service.version, [change])
        return pending

    def _policy(self, caller: Caller, lost: m.ReviewPolicySet) -> UnitOfWork:
        return policy_change(caller, memories.policy(self._log, caller.tenant), lost)

    def _revision(self, event: Event, lost: m.MemoryRevised) -> UnitOfWork:
        """Set a memory key to the lost revision's text, or clear it if that text is lost too."""
        pending, memory = UnitOfWork(caller_of(event)), self._log.aggregate(event.stream_id)
        if not isinstance(memory, Memory) or self._will_be_undone(lost):
            return pending
        text = lost.text if memories.text(self._log, lost.text) else None
        if lost.slot in memory.entries and memory.text_of(lost.slot) != text:
            write = memory_rules.Write(lost.kind, lost.slot, text)
            [facts] = memory_rules.revisions(memory, [write], "rolled_back" if text else "archived")
            source = text and memories.proposal_of(self._log, text)
            pending.note(facts.changed({"proposal_id": source}), memory.id, memory.version + 1)
        return pending

    def _will_be_undone(self, revision: m.MemoryRevised) -> bool:
        """Whether the next ledger entry, which undoes a proposal, will write this revision."""
        proposal = revision.cause == "undone" and self._log.aggregate(revision.proposal_id or "")
        return isinstance(proposal, Proposal) and proposal.state == "promoted"


def caller_of(event: Event) -> Caller:
    return Caller(event.tenant, event.owner, event.actor)
