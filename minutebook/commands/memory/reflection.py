"""Starts and ends reflection attempts. Each commits together with its run or its proposals."""

from asyncio import to_thread
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from minutebook.commands.executor import Decision, Done, Executor, append_with_claims, each
from minutebook.commands.memory.proposals import memory_lock_name
from minutebook.commands.memory.reflection_results import stage_results
from minutebook.commands.sessions import internal_sessions
from minutebook.commands.sessions.commands import append_to_session, unless_erased
from minutebook.domain import errors
from minutebook.domain.events import Caller, Change, Claim
from minutebook.domain.memory import commands as c
from minutebook.domain.memory import events as m
from minutebook.domain.memory import reflection as rules
from minutebook.domain.memory.rules import touching
from minutebook.domain.memory.state import Attempt
from minutebook.domain.runs.choices import Choices, offered_for
from minutebook.domain.runs.pending_claims import IN_FLIGHT
from minutebook.domain.session import events as e
from minutebook.domain.session.briefing import Passage, SessionBriefed
from minutebook.domain.session.event_batch import abandon
from minutebook.domain.session.project_names import memory_project
from minutebook.domain.session.state import Session
from minutebook.store.keys.sealing import Key
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups import memories

POLICY = "policy:reflection"

Rule = Callable[[Attempt, Decision], Change | None]


class AttemptCommands:
    def __init__(self, log: Log, executor: Executor) -> None:
        self._log = log
        self._executor = executor

    async def reflect(self, caller: Caller, command: c.Reflect) -> Done[Attempt]:
        if bool(command.session_id) == command.consolidate or (
            command.session_id and command.project
        ):
            raise errors.InvalidArgument(
                "Give either session_id or consolidate. A project goes only with consolidate."
            )

        def decide(_fresh: bool) -> Decision:
            source = self._source(caller, command.session_id) if command.session_id else None
            project = self._log.owner_name_hasher(caller.owner).name(command.project)
            usual = memories.policy(self._log, caller.tenant).reflect_with
            usual = usual or (
                internal_sessions.agent_of(source.live.choices) if source else Choices()
            )
            choices = self._offered(caller, internal_sessions.unattended(usual, command.choices))
            return Decision(self._queue(caller, source, project, choices))

        return await self._executor.run(caller, memory_lock_name(caller.owner), decide, command)

    async def retry(self, caller: Caller, command: c.RetryAttempt) -> Done[Attempt]:
        def rule(attempt: Attempt, decision: Decision) -> Change:
            rules.check_state(attempt, "failed", "nothing")
            if attempt.source:
                self._source(caller, attempt.source.stream_id)
            self._check_free(attempt)
            choices = self._offered(
                caller, internal_sessions.unattended(attempt.choices, command.choices)
            )
            tried = self._try(attempt, choices, decision.pending)
            return Change(m.AttemptRetried(**vars(tried.changed({"proposer": caller.actor}))))

        return await self._decide(caller, command.attempt_id, rule, command)

    async def abandon(self, caller: Caller, command: c.AbandonAttempt) -> Done[Attempt]:
        def rule(attempt: Attempt, decision: Decision) -> Change:
            rules.check_state(attempt, "running", "failed")
            run = self._log.load(attempt.session_id)
            if run and run.run_id and not run.key_destroyed:
                changes = abandon(run, "cancelled")
                decision.pending = append_to_session(self._log, caller, run, changes).pending
                decision.before.insert(0, run)
            return Change(m.AttemptEnded(outcome="abandoned"))

        return await self._decide(caller, command.attempt_id, rule, command)

    async def tick(self) -> list[BaseException]:
        """End the attempts whose run is over, and queue those that a policy asks for."""
        claims = self._log.claims
        over = await to_thread(claims.unmatched, rules.ATTEMPTING, IN_FLIGHT)
        failures = await each([partial(self._end, id_, session_id) for session_id, id_ in over])
        due = defaultdict(list)
        for claim, session_id in await to_thread(claims.in_scope, rules.TO_REFLECT):
            due[session_id].append(claim)
        return failures + await each([partial(self._by_policy, *it) for it in due.items()])

    async def _end(self, attempt_id: str, session_id: str) -> None:
        def rule(attempt: Attempt, decision: Decision) -> Change | None:
            if attempt.ended or attempt.session_id != session_id:
                return None
            decision.pending, ended = stage_results(self._log, caller, attempt)
            return ended

        if found := await to_thread(self._log.aggregate, attempt_id, fresh=False):
            caller = Caller(found.tenant, found.owner, POLICY)
            with suppress(errors.AttemptNotFound):
                await self._decide(caller, attempt_id, rule)

    async def _by_policy(self, session_id: str, claims: Sequence[Claim]) -> None:
        """Queue the reflection that the policy asks for.

        If the session is being reflected on already, keep the claims, so a later tick tries again.
        """

        def decide() -> UnitOfWork:
            session = self._log.load(session_id)
            if session is None or not self._log.claims.holders(claims):
                return UnitOfWork(Caller("", "", POLICY))
            caller = Caller(session.tenant, session.owner, POLICY)
            usual = memories.policy(self._log, session.tenant).reflect_with
            pending = UnitOfWork(caller)
            if usual and not (session.deleted or session.key_destroyed):
                pending = self._queue(caller, session, None, internal_sessions.unattended(usual))
            pending.conditions.drops += claims
            return pending

        with suppress(errors.AttemptConflict):
            await self._executor.commit_with_retry(decide)

    async def _decide(
        self, caller: Caller, attempt_id: str, rule: Rule, command: c.AttemptCommand | None = None
    ) -> Done[Attempt]:
        def decide(_fresh: bool) -> Decision:
            before = self._log.owned(Attempt, caller.scope, attempt_id)
            if before.key_destroyed:
                raise errors.AttemptNotFound
            if command:
                before.check_version(command.expected_version)
            decision = Decision(UnitOfWork(caller), [before])
            if change := rule(before, decision):
                key = self._log.key(before.id)
                append_with_claims(decision.pending, key, before, [change], rules.claims_for)
            return decision

        return await self._executor.run(caller, memory_lock_name(caller.owner), decide, command)

    def _queue(
        self, caller: Caller, source: Session | None, project: str | None, choices: Choices
    ) -> UnitOfWork:
        key, pending = Key.generate(), UnitOfWork(caller)
        subject = {
            "source": source and e.EventRef(stream_id=source.id, version=source.version),
            "project": memory_project(source.origin) if source else project,
        }
        attempt = Attempt.model_validate(
            {"id": key.id, "tenant": caller.tenant, "owner": caller.owner, "position": 0}
            | {"created_at": self._log.now(), "choices": choices, "proposer": caller.actor}
            | {"session_id": "", **subject}
        )
        self._check_free(attempt)
        tried = self._try(attempt, choices, pending)
        queued = m.AttemptQueued.model_validate(vars(tried) | subject)
        pending.start(key, self._log.keys.master, Change(queued))
        pending.exchange_claims(key.id, set(), rules.claims_for(attempt.changed(vars(tried))))
        return pending

    def _try(self, attempt: Attempt, choices: Choices, pending: UnitOfWork) -> m.Tried:
        log, source = self._log, attempt.source
        created = e.SessionCreated(kind="subagent", attempt_id=attempt.id)
        passage = None
        if source:
            passage = Passage(kind="range", session_id=source.stream_id, version=source.version)
            held = memories.reaching(log, attempt.owner, attempt.project)
            created = created.changed({"relation": "subagent", "parent_id": source.stream_id})
        else:
            held = [memories.partition(log, attempt.owner, attempt.project)]
        recalled, left_out = memories.recall(log, held)
        if not (source or recalled):
            raise errors.MemoryNotFound("There is no memory to consolidate.")
        briefed = SessionBriefed(
            purpose="reflection",
            memory=recalled,
            left_out=left_out,
            passage=passage,
        )
        question = rules.REFLECT if source else rules.CONSOLIDATE
        session_id = internal_sessions.ask(log, pending, created, briefed, choices, question)
        if not source:  # The answer quotes memory, so erasing a key must find this session.
            given = {version for _, version in briefed.revisions}
            pending.conditions.claims += [
                (Claim(touching(slot), session_id), session_id)
                for memory in filter(None, held)
                for slot, entry in memory.active.items()
                if entry.version in given
            ]
        return m.Tried(choices=choices, proposer=attempt.proposer, session_id=session_id)

    def _source(self, caller: Caller, session_id: str) -> Session:
        session = unless_erased(self._log.session(caller.scope, session_id))
        if not (session.message_count or session.forked_from):
            raise errors.InvalidArgument("The session has no message to reflect on.")
        return session

    def _check_free(self, attempt: Attempt) -> None:
        for other in self._log.claims.holders([rules.subject_of(attempt)]).values():
            raise errors.AttemptConflict(attempt_id=other, state="running")

    def _offered(self, caller: Caller, choices: Choices) -> Choices:
        return offered_for(choices, self._log.runners.harnesses(caller.tenant))
