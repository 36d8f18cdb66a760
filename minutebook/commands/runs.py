"""The commands of runs: those that people give, those of runners, and those that time gives."""

from asyncio import to_thread
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from minutebook.commands.executor import Decision, Done, Executor
from minutebook.commands.sessions import continuing, current, store_blobs
from minutebook.domain import errors
from minutebook.domain.bodies import Blobs, detach
from minutebook.domain.events import Caller
from minutebook.domain.running import Choices, offered_for
from minutebook.domain.session import controls as c
from minutebook.domain.session import events as e
from minutebook.domain.session import interactions, runs, standing
from minutebook.domain.session.commands import SessionCommand
from minutebook.domain.session.deciding import Deciding
from minutebook.domain.session.state import Session
from minutebook.store.log import Log
from minutebook.wire import running as m

REAPER = "policy:reaper"
_CANDIDATES = 8
_DEADLINES = 256

Rule = Callable[[Deciding], None]


class RunCommands:
    def __init__(self, log: Log, executor: Executor) -> None:
        self._log = log
        self._executor = executor

    # What people ask

    async def prompt(self, caller: Caller, command: c.Prompt) -> Done[Session]:
        def rule(d: Deciding) -> None:
            choices = self._offered(d, command.choices, command.needs())
            runs.prompt(d, self._said(d, command), choices)

        return await self._decide(caller, command, rule)

    async def steer(self, caller: Caller, command: c.Steer) -> Done[Session]:
        def rule(d: Deciding) -> None:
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
        def rule(d: Deciding) -> None:
            again = command.choices.workspace == d.live.choices.workspace
            choices = self._offered(d, command.choices)
            runs.configure(d, choices, unpin=again and bool(d.live.place))

        return await self._control(caller, command, rule)

    async def compact(self, caller: Caller, command: c.CompactSession) -> Done[Session]:
        return await self._decide(
            caller, command, lambda d: runs.compact(d, self._offered(d, None, ["compact"]))
        )

    async def retry(self, caller: Caller, command: c.RetryRun) -> Done[Session]:
        def rule(d: Deciding) -> None:
            runs.check_retryable(d, command.run_id)
            runs.retry(d, self._offered(d, command.choices))

        return await self._decide(caller, command, rule)

    async def close(self, caller: Caller, command: c.CloseSession) -> Done[Session]:
        return await self._control(caller, command, runs.close)

    async def answer(self, caller: Caller, command: c.Answer) -> Done[Session]:
        def rule(d: Deciding) -> None:
            if command.mode != "default":
                self._offered(d, Choices(mode=command.mode))
            always = interactions.remembering(d.session, command.interaction_id)
            interactions.answer(d, command, is_remembered=bool(self._log.recorder.holders(always)))

        return await self._decide(caller, command, rule)

    # What runners ask

    async def claim(self, caller: Caller, command: m.ClaimRun) -> Session | None:
        """The session of the oldest run that this runner can take, which is now leased to it."""
        queues = {
            standing.queue_of(caller.tenant, harness, name, pin): place
            for harness in command.harnesses
            for name, place in [(None, None), *command.places.items()]
            for pin in (None, place)
        }
        waiting = await to_thread(
            self._log.recorder.first_claims, list(queues), _CANDIDATES, command.session_id
        )
        for queued, session_id in waiting:

            def rule(d: Deciding, queued: object = queued, scope: str = queued.scope) -> None:
                if queued in standing.standing(d.session):
                    runs.claim(
                        d, caller.actor, command.runner, command.lease_seconds, queues[scope]
                    )
                    lease = standing.lease_id(d.session.id, d.session.version)
                    self._log.runners.grant(lease, command.lease_seconds)

            if (done := await self._as_owner(caller, session_id, rule)) and done.events:
                return done.state
        return None

    async def finish_turn(self, caller: Caller, command: m.FinishTurn) -> Done[Session]:
        def rule(d: Deciding) -> None:
            runs.leased(d.session, caller.actor, command.lease)
            ending = command.model_dump(include={"error", "retryable"})
            runs.finish_turn(d, command.outcome, command.stop_reason, **ending)

        return await self._decide(caller, command, rule)

    # What time asks

    async def reap(self) -> None:
        """Fail the runs whose lease is lost, and act on the deadlines that have passed."""
        for lease_id in await to_thread(self._log.runners.lost):
            await self._lose(lease_id)
        recorder, now = self._log.recorder, standing.at(self._log.now())
        for _, session_id in await to_thread(
            recorder.claims_in, standing.DEADLINES, _DEADLINES, before=now
        ):
            await self._as_owner(Caller("", "", REAPER), session_id, _meet_deadlines)

    async def _lose(self, lease_id: str) -> None:
        session_id, reaper = lease_id.partition("/")[0], Caller("", "", REAPER)

        def is_lost(session: Session | None) -> bool:
            run = session and session.live.run
            return bool(run and standing.lease_id(session_id, run.lease) == lease_id)

        def rule(d: Deciding) -> None:
            if is_lost(d.session):
                said = "Its runner stopped renewing the lease."
                runs.finish_turn(d, "failed", "lease_lost", error=said, retryable=True)

        def end_subagent(d: Deciding) -> None:
            if d.session.origin.parent_id == session_id and not d.live.run:
                d.end_run("failed", "lease_lost")

        session = await to_thread(self._log.load, session_id)
        if session and session.live.run and is_lost(session):
            for child_id in session.live.run.subagents:
                await self._as_owner(reaper, child_id, end_subagent)
            await self._as_owner(reaper, session_id, rule)

    async def _as_owner(self, caller: Caller, session_id: str, rule: Rule) -> Done[Session] | None:
        """None if the session has gone meanwhile."""
        if session := await to_thread(self._log.load, session_id, fresh=False):
            caller = replace(caller, tenant=session.tenant, owner=session.owner)
            with suppress(errors.SessionNotFound, errors.SessionErased):
                return await self._decide(caller, SessionCommand(session_id=session_id), rule)
        return None

    async def _control(self, caller: Caller, command: c.Control, rule: Rule) -> Done[Session]:
        def checked(d: Deciding) -> None:
            runs.check_named(d.session, command.run_id)
            rule(d)

        return await self._decide(caller, command, checked)

    async def _decide(self, caller: Caller, command: SessionCommand, rule: Rule) -> Done[Session]:
        def decide(fresh: bool) -> Decision:
            session = current(self._log, caller, command, fresh)
            live = session.live
            versions = [steer.version for steer in live.steers.values()]
            versions += [
                v for it in live.interactions.values() for v in (it.version, it.answer_version)
            ]
            contents = self._log.contents((session.id, version) for version in versions)
            deciding = Deciding(
                session, self._log.now(), {version: it for (_, version), it in contents.items()}
            )
            rule(deciding)
            return continuing(self._log, caller, session, deciding.changes)

        return await self._executor.run(caller, command.session_id, decide, command)

    def _offered(self, d: Deciding, given: Choices | None, needs: Sequence[str] = ()) -> Choices:
        offers = self._log.runners.harnesses(d.session.tenant)
        return offered_for(d.live.choices.under(given), offers, needs)

    def _said(self, d: Deciding, command: c.Saying) -> e.MessageContent:
        command.check_sayable()
        bodies = Blobs()
        message = detach(command.message(), bodies)
        blobs = [part.blob for part in message.parts if part.blob]
        store_blobs(self._log, d.session, blobs, bodies)
        return e.MessageContent(parts=message.parts, preview=message.preview or None)


def _meet_deadlines(d: Deciding) -> None:
    interactions.expire(d)
    runs.enforce_limits(d)
