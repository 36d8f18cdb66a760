"""The schedule commands and the scheduler's tick. A fire and its run are stored in one commit."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial

from minutebook.commands.executor import Decision, Done, Executor, append_with_claims, each
from minutebook.commands.schedules import fires
from minutebook.commands.sessions.internal_sessions import offered_with_plan_hint
from minutebook.domain import errors
from minutebook.domain.aggregate import OtherKeyDestroyed
from minutebook.domain.events import Caller, Change, Claim, Facts
from minutebook.domain.privacy.erasure import holds_on
from minutebook.domain.runs import pending_claims
from minutebook.domain.schedules import commands as c
from minutebook.domain.schedules import events as s
from minutebook.domain.schedules import rules
from minutebook.domain.schedules.state import Schedule
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_conditions import KeyAlive, ScopeEmpty
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups.minimum_retention import guards_for_delete

SCHEDULER = "policy:scheduler"
_AT_ONCE = 128

Rule = Callable[[Schedule, Decision], Iterable[Change]]
"""A rule that returns the schedule's events, and adds other streams' events to the decision."""


@dataclass(frozen=True)
class Timing:
    floor_seconds: int = 60
    misfire_seconds: int = 60


class ScheduleCommands:
    def __init__(self, log: Log, executor: Executor, timing: Timing) -> None:
        self._log = log
        self._executor = executor
        self._timing = timing

    async def create(self, caller: Caller, command: c.CreateSchedule) -> Done[Schedule]:
        key = Key.generate()

        def decide(_fresh: bool) -> Decision:
            pending = UnitOfWork(caller)
            pending.start(key, self._log.keys.master, self._defined(caller, command, None))
            pending.conditions.guards.append(KeyAlive(caller.owner))
            pending.exchange_claims(
                key.id, set(), rules.claims_for(Schedule.begun(pending.drafts[0].event))
            )
            return Decision(pending)

        return await self._executor.run(caller, key.id, decide, command)

    async def update(self, caller: Caller, command: c.UpdateSchedule) -> Done[Schedule]:
        return await self.change(
            caller, command, lambda schedule, _: [self._defined(caller, command, schedule)]
        )

    async def pause(self, caller: Caller, command: c.PauseSchedule) -> Done[Schedule]:
        return await self.change(caller, command, lambda it, _: map(Change, rules.pause(it)))

    async def resume(self, caller: Caller, command: c.ResumeSchedule) -> Done[Schedule]:
        return await self.change(
            caller, command, lambda it, _: map(Change, rules.resume(it, self._log.now()))
        )

    async def fire_now(self, caller: Caller, command: c.FireSchedule) -> Done[Schedule]:
        """Fire now. Finished fires are ended first, so that they do not count as still running."""

        def rule(schedule: Schedule, decision: Decision) -> Iterable[Change]:
            key = Key.generate()
            fired = rules.fire_now(schedule, self._log.now(), key.id)
            return self._fired(schedule, fired, key, decision)

        for session_id in await to_thread(self._finished_fires, caller, command.schedule_id):
            await self._end(command.schedule_id, session_id)
        return await self.change(caller, command, rule)

    async def delete(self, caller: Caller, command: c.ScheduleCommand) -> Done[Schedule]:
        """Delete a schedule. Its key is destroyed once no hold or minimum retention keeps it."""

        def rule(schedule: Schedule, decision: Decision) -> Iterable[Change]:
            ending: list[Facts] = [] if schedule.deleted else [s.ScheduleDeleted()]
            held = holds_on(schedule.owner)
            expired = guards_for_delete(self._log, schedule.tenant, schedule.id)
            if expired and not (schedule.key_destroyed or self._log.is_held([held])):
                ending.append(OtherKeyDestroyed())
                decision.pending.conditions.guards += [ScopeEmpty(held), *expired]
                decision.pending.conditions.destroys = [schedule.id]
            return map(Change, ending)

        unkeyed = command.changed({"idempotency_key": ""})
        done = await self.change(caller, unkeyed, rule, deleted=True)
        if done.events and done.state.key_destroyed:
            self._log.keys.forget(done.state.id)
            await to_thread(self._log.database.empty_wal)
        return done

    def id_of_name(self, caller: Caller, name: str) -> str | None:
        claim = Claim(caller.owner, self._log.key(caller.owner).digest("schedule", name.strip()))
        return self._log.claims.holders([claim]).get(claim)

    async def finish_deletes(self) -> None:
        for schedule_id in await to_thread(self._log.claims.holders_in, rules.DELETED):
            if found := await self._load_cached(schedule_id):
                await self.delete(*_by_policy(found))

    async def tick(self) -> list[BaseException]:
        """Record the fires that have ended, then advance each due schedule. Returns the failures.

        Ended fires and due schedules are found through claims, so idle schedules cost nothing.
        """
        claims, now = self._log.claims, pending_claims.at(self._log.now())
        ended = await to_thread(claims.unmatched, rules.FIRING, pending_claims.IN_FLIGHT)
        failures = await _each([partial(self._end, id_, session) for session, id_ in ended])
        after = ""
        while due := await to_thread(claims.in_scope, rules.DUE, _AT_ONCE, after, before=now):
            after = due[-1][0].digest
            failures += await _each([partial(self._step, schedule_id) for _, schedule_id in due])
        return failures

    async def after_restore(self) -> None:
        now, due = self._log.now(), partial(self._log.claims.in_scope, rules.DUE, _AT_ONCE)

        def rule(schedule: Schedule, _: Decision) -> Iterable[Change]:
            return map(Change, rules.after_restore(schedule, now))

        while claims := await to_thread(due, before=pending_claims.at(now)):
            for _, schedule_id in claims:
                if found := await self._load_cached(schedule_id):
                    await self.change(*_by_policy(found), rule)

    def _finished_fires(self, caller: Caller, schedule_id: str) -> list[str]:
        running = self._log.owned(Schedule, caller.scope, schedule_id).running
        going = self._log.claims.holders([Claim(pending_claims.IN_FLIGHT, id_) for id_ in running])
        return [session_id for session_id in running if session_id not in going.values()]

    async def _step(self, schedule_id: str) -> None:
        def rule(schedule: Schedule, decision: Decision) -> Iterable[Change]:
            key = Key.generate()
            facts = rules.tick(schedule, self._log.now(), key.id, self._timing.misfire_seconds)
            return self._fired(schedule, facts, key, decision)

        if found := await self._load_cached(schedule_id):
            await self.change(*_by_policy(found), rule)

    async def _end(self, schedule_id: str, session_id: str) -> None:
        def rule(schedule: Schedule, decision: Decision) -> Iterable[Change]:
            if session_id not in schedule.running:
                return []
            return [Change(fires.ended(self._log, schedule, session_id, decision))]

        # Lock the session that receives the results, or concurrent writes would keep conflicting.
        if found := await self._load_cached(schedule_id):
            await self.change(*_by_policy(found), rule, turn=found.terms.origin_session_id)

    def _fired(
        self, schedule: Schedule, decided: list[Facts], key: Key, decision: Decision
    ) -> Iterable[Change]:
        for facts in decided:
            if isinstance(facts, s.ScheduleFired):
                fires.begin(self._log, schedule, facts, key, decision.pending)
        return map(Change, decided)

    async def _load_cached(self, schedule_id: str) -> Schedule | None:
        found = self._log.cached(schedule_id) or await to_thread(
            self._log.aggregate, schedule_id, fresh=False
        )
        return found if isinstance(found, Schedule) else None

    async def change(
        self,
        caller: Caller,
        command: c.ScheduleCommand,
        rule: Rule,
        *,
        deleted: bool = False,
        turn: str | None = None,
    ) -> Done[Schedule]:
        def decide(fresh: bool) -> Decision:
            before = self._log.owned(
                Schedule, caller.scope, command.schedule_id, fresh=fresh, deleted=deleted
            )
            if not before.deleted:
                before.check_version(command.expected_version)
            decision = Decision(UnitOfWork(caller), [before])
            if changes := list(rule(before, decision)):
                if (key := self._log.keys.get(before.id)) is None:
                    raise errors.ScheduleNotFound
                append_with_claims(decision.pending, key, before, changes, rules.claims_for)
            return decision

        return await self._executor.run(caller, turn or command.schedule_id, decide, command)

    def _defined(self, caller: Caller, given: c.Definition, before: Schedule | None) -> Change:
        known = fires.details_of(self._log, before) if before else s.ScheduleDetails()
        details = rules.details_of(given, known)
        terms = rules.terms_of(given, before.terms if before else s.Terms())
        due = rules.next_at(terms, before, self._log.now(), self._timing.floor_seconds)
        if self.id_of_name(caller, details.name) not in (None, before and before.id):
            raise errors.ScheduleExists
        origin_id = given.origin_session_id
        if origin_id and self._log.session(caller.scope, origin_id).key_destroyed:
            raise errors.SessionErased
        if given.choices or not before:
            offers = self._log.runners.harnesses(caller.tenant)
            choices = offered_with_plan_hint("schedule", terms.choices, offers)
            terms = terms.changed({"choices": choices})
        name = self._log.key(caller.owner).digest("schedule", details.name)
        defined = s.ScheduleUpdated if before else s.ScheduleCreated
        return Change(defined(name=name, terms=terms, next_at=due), details)


def _by_policy(schedule: Schedule) -> tuple[Caller, c.ScheduleCommand]:
    caller = Caller(schedule.tenant, schedule.owner, SCHEDULER)
    return caller, c.ScheduleCommand(schedule_id=schedule.id)


async def _each(steps: list[Callable[[], Awaitable[None]]]) -> list[BaseException]:
    return [it for it in await each(steps) if not isinstance(it, errors.ScheduleNotFound)]
