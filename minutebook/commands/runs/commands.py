"""Commands on runs, which come from users, from runners, or from timeouts and lost leases."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from minutebook.api.runners import ClaimRun, FinishTurn
from minutebook.commands.debugging import replay_prompts
from minutebook.commands.executor import Decision, Done, Executor
from minutebook.commands.sessions.commands import append_to_session, current, store_blobs
from minutebook.domain import errors
from minutebook.domain.events import Caller, Claim
from minutebook.domain.large_bodies import Blobs, detach
from minutebook.domain.memory.reflection import is_ones_own
from minutebook.domain.runs import commands as c
from minutebook.domain.runs import interactions, pending_claims
from minutebook.domain.runs import rules as runs
from minutebook.domain.runs.choices import Choices, offered_for
from minutebook.domain.session import collected
from minutebook.domain.session import events as e
from minutebook.domain.session.briefing import SessionBriefed
from minutebook.domain.session.commands import SessionCommand
from minutebook.domain.session.event_batch import EventBatch
from minutebook.domain.session.project_names import memory_project
from minutebook.domain.session.state import Session
from minutebook.store.log.commit_conditions import Guard
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import memories

REAPER = "policy:reaper"
_REAPER = Caller("", "", REAPER)
_CANDIDATES = 8
_DEADLINES = 256

Rule = Callable[[EventBatch], Sequence[Guard] | None]
"""A rule that adds events to the batch. It returns guards on any other streams that it read."""


def deciding(log: Log, session: Session) -> EventBatch:
    live = session.live
    versions = [steer.version for steer in live.steers.values()]
    versions += [v for it in live.interactions.values() for v in (it.version, it.answer_version)]
    versions += islice(live.requests, 1)
    if live.run and live.run.seeding and live.run.request:
        versions.append(live.run.request)
    contents = log.contents((session.id, version) for version in versions)
    return EventBatch(session, log.now(), {version: it for (_, version), it in contents.items()})


class RunCommands:
    def __init__(self, log: Log, executor: Executor) -> None:
        self._log = log
        self._executor = executor

    # Commands from users

    async def prompt(self, caller: Caller, command: c.Prompt) -> Done[Session]:
        def rule(d: EventBatch) -> None:
            choices = self._offered(d, command.choices, command.needs())
            runs.prompt(d, self._said(d, command), choices)

        return await self._decide(caller, command, rule)

    async def steer(self, caller: Caller, command: c.Steer) -> Done[Session]:
        def rule(d: EventBatch) -> None:
            runs.check_named(d.session, command.run_id)
            if not d.session.run_id:
                runs.configure(d, self._offered(d, None, command.needs()))
            elif command.needs():
                self._offered(d, None, command.needs())
            runs.steer(d, self._said(d, command), bound=bool(command.run_id))

        return await self._decide(caller, command, rule)

    async def retract(self, caller: Caller, command: c.RetractSteer) -> Done[Session]:
        return await self._control(caller, command, lambda d: runs.retract(d, command.steer_id))

    async def cancel(self, caller: Caller, command: c.CancelRun) -> Done[Session]:
        if child := command.subagent_id:
            return await self._control(caller, command, lambda d: runs.cancel_subagent(d, child))
        return await self._control(caller, command, runs.cancel)

    async def configure(self, caller: Caller, command: c.ConfigureSession) -> Done[Session]:
        def rule(d: EventBatch) -> None:
            again = command.choices.workspace == d.live.choices.workspace
            choices = self._offered(d, command.choices)
            runs.configure(d, choices, unpin=again and bool(d.live.place) and not d.live.run)

        return await self._control(caller, command, rule)

    async def compact(self, caller: Caller, command: c.CompactSession) -> Done[Session]:
        return await self._decide(
            caller, command, lambda d: runs.compact(d, self._offered(d, None, ["compact"]))
        )

    async def retry(self, caller: Caller, command: c.RetryRun) -> Done[Session]:
        def rule(d: EventBatch) -> None:
            runs.check_retryable(d, command.run_id)
            runs.retry(d, self._offered(d, command.choices))

        return await self._decide(caller, command, rule)

    async def close(self, caller: Caller, command: c.CloseSession) -> Done[Session]:
        return await self._control(caller, command, runs.close)

    async def answer(self, caller: Caller, command: c.Answer) -> Done[Session]:
        def rule(d: EventBatch) -> None:
            if command.mode != "default":
                self._offered(d, Choices(mode=command.mode))
            always = interactions.remembering(d.session, command.interaction_id)
            interactions.answer(d, command, is_remembered=bool(self._log.claims.holders(always)))

        return await self._decide(caller, command, rule)

    async def brief(self, caller: Caller, command: c.BriefSession) -> Done[Session]:
        """Brief a session with its owner's memory. This is for agents that no runner drives."""

        def rule(d: EventBatch) -> None:
            if not d.live.briefing:
                runs.check_writer(d.session, caller.actor, None)
                self._recall(d)

        return await self._decide(caller, command, rule)

    # Commands from runners

    async def claim(self, caller: Caller, command: ClaimRun) -> Session | None:
        """Lease the oldest queued run that this runner can take, and return its session."""
        queues = {
            pending_claims.queue_of(caller.tenant, harness, name, pin): place
            for harness in command.harnesses
            for name, place in [(None, None), *command.places.items()]
            for pin in (None, place)
        }
        waiting = await to_thread(
            self._log.claims.lowest, list(queues), _CANDIDATES, command.session_id
        )

        def rule(queued: Claim, d: EventBatch) -> None:
            if queued in pending_claims.claims_for(d.session):
                seconds, is_first = command.lease_seconds, not d.live.ever_claimed
                runs.claim(d, caller.actor, command.runner, seconds, queues[queued.scope])
                if lease := pending_claims.lease_id(d.session):
                    self._log.runners.grant(lease, seconds)
                    if is_first and is_ones_own(d.session):
                        self._recall(d)

        for queued, session_id in waiting:
            done = await self._as_owner(caller, session_id, partial(rule, queued))
            if done and done.events and pending_claims.lease_id(done.state):
                return done.state
        return None

    async def finish_turn(self, caller: Caller, command: FinishTurn) -> Done[Session]:
        def rule(d: EventBatch) -> Sequence[Guard] | None:
            runs.leased(d.session, caller.actor, command.lease)
            ending = command.model_dump(include={"error", "retryable"})
            runs.finish_turn(d, command.outcome, command.stop_reason, **ending)
            if d.live.replay and d.session.state == "completed":
                return replay_prompts.send_next(self._log, d, self._log.key(d.session.id))
            return None

        return await self._decide(caller, command, rule)

    # Timeouts and recovery

    async def reap(self) -> list[Exception]:
        """Fail the runs whose lease is lost, and act on the deadlines that have passed.

        Failures are returned instead of raised, so that one session cannot block the others.
        """
        lost = await to_thread(self._log.runners.lost)
        now = pending_claims.at(self._log.now())
        due = await to_thread(
            self._log.claims.in_scope, pending_claims.DEADLINES, _DEADLINES, before=now
        )
        work: list[Callable[[], Awaitable[None]]] = [partial(self._lose, id_) for id_ in lost]
        work += [partial(self._meet_deadlines, session_id) for _, session_id in due]
        failures = []
        for each in work:
            try:
                await each()
            except Exception as error:
                failures.append(error)
        return failures

    async def after_restore(self) -> None:
        for session_id in await to_thread(self._log.runners.unfinished):
            await self._as_owner(_REAPER, session_id, runs.restored)

    async def _lose(self, lease_id: str) -> None:
        def rule(d: EventBatch) -> None:
            if pending_claims.lease_id(d.session) == lease_id:
                said = "Its runner stopped renewing the lease."
                runs.finish_turn(d, "failed", "lease_lost", error=said, retryable=True)

        await self._as_owner(_REAPER, lease_id.partition("/")[0], rule)

    async def _meet_deadlines(self, session_id: str) -> None:
        def rule(d: EventBatch) -> None:
            interactions.expire(d)
            runs.meet_deadline(d)

        await self._as_owner(_REAPER, session_id, rule)

    async def _as_owner(self, caller: Caller, session_id: str, rule: Rule) -> Done[Session] | None:
        """Apply a rule as the session's owner. Returns None for a deleted or erased session."""
        if session := await to_thread(self._log.load, session_id, fresh=False):
            caller = replace(caller, tenant=session.tenant, owner=session.owner)
            with suppress(errors.SessionNotFound, errors.SessionErased):
                return await self._decide(caller, SessionCommand(session_id=session_id), rule)
        return None

    async def _control(self, caller: Caller, command: c.Control, rule: Rule) -> Done[Session]:
        def checked(d: EventBatch) -> None:
            runs.check_named(d.session, command.run_id)
            rule(d)

        return await self._decide(caller, command, checked)

    async def _decide(self, caller: Caller, command: SessionCommand, rule: Rule) -> Done[Session]:
        def decide(fresh: bool) -> Decision:
            session = current(self._log, caller, command, fresh)
            if caller.actor != REAPER:
                collected.check_may_run(session)
            guards = rule(d := deciding(self._log, session))
            decision = append_to_session(self._log, caller, session, d.changes)
            decision.pending.conditions.guards += guards or ()
            return decision

        return await self._executor.run(caller, command.session_id, decide, command)

    def _recall(self, d: EventBatch) -> None:
        """Brief the session with memory, unless it has a briefing already."""
        if d.live.briefing:
            return
        owner, origin = d.session.owner, d.session.origin
        held = memories.reaching(self._log, owner, memory_project(origin), origin.project)
        recalled, left_out = memories.recall(self._log, held)
        if recalled:
            d.emit(SessionBriefed(purpose="memory", memory=recalled, left_out=left_out))

    def _offered(self, d: EventBatch, given: Choices | None, needs: Sequence[str] = ()) -> Choices:
        offers = self._log.runners.harnesses(d.session.tenant)
        return offered_for(d.live.choices.under(given), offers, needs)

    def _said(self, d: EventBatch, command: c.Saying) -> e.MessageContent:
        command.check_sayable()
        bodies = Blobs()
        message = detach(command.message(), bodies)
        blobs = [part.blob for part in message.parts if part.blob]
        store_blobs(self._log, d.session, blobs, bodies)
        return e.MessageContent(parts=message.parts, preview=message.preview or None)
