"""Gives and withdraws scores, and withdraws again those that a restore has brought back."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from minutebook.api.access import OVERSEERS
from minutebook.commands.executor import Decision, Done, Executor
from minutebook.commands.sessions.commands import append_to_session, unless_erased
from minutebook.domain import errors
from minutebook.domain.events import Caller, Change, Claim, Event
from minutebook.domain.scores import rules
from minutebook.domain.scores.commands import AddScore, ScoreCommand, WithdrawScore
from minutebook.domain.scores.events import ScoreWithdrawn
from minutebook.domain.session import description
from minutebook.domain.session.lifecycle import existing_version
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork


class ScoreCommands:
    def __init__(self, log: Log, executor: Executor) -> None:
        self._log = log
        self._executor = executor

    async def add(self, caller: Caller, command: AddScore) -> Done[Session]:
        log, author = self._log, rules.author_of(caller, command)

        def rule(now: Session) -> Change:
            then = log.as_of(now, command.at_version or now.version)
            contents = log.contents(description.described_by(then) | description.described_by(now))
            names = description.names(then, contents) | description.names(now, contents)
            given, naming = _given(log, now.id, author), log.owner_name_hasher(now.owner)
            return rules.add(now, command, author, given, rules.scored(then, now), naming, names)

        return await self._change(caller, command, rule)

    async def withdraw(self, caller: Caller, command: WithdrawScore) -> Done[Session]:
        log, author = self._log, rules.author_to_withdraw(caller, command)

        def rule(now: Session) -> Change:
            which = rules.identified(command, author, log.owner_name_hasher(now.owner))
            return rules.withdraw(author, _given(log, now.id, author), which)

        return await self._change(caller, command, rule)

    async def _change(
        self, caller: Caller, command: ScoreCommand, rule: Callable[[Session], Change]
    ) -> Done[Session]:
        """Auditors and admins may read a deleted session that is kept or held, and so score it."""
        scope = replace(caller.scope, sees_held=caller.role in OVERSEERS)

        def decide(fresh: bool) -> Decision:
            session = unless_erased(self._log.session(scope, command.session_id, fresh=fresh))
            session.check_version(command.expected_version)
            existing_version(session.version, command.at_version)
            return append_to_session(self._log, caller, session, [rule(session)])

        return await self._executor.run(caller, command.session_id, decide, command)


def withdraw_again(log: Log, caller: Caller, lost: Event) -> UnitOfWork:
    """Withdraws the author's score of that name, even if it is one that a lost score replaced."""
    pending, which = UnitOfWork(caller), lost.facts_as(ScoreWithdrawn)
    author = rules.Author(which.author, which.model_labelled)
    if session := log.load(lost.stream_id):
        with suppress(errors.ScoreNotFound):
            change = rules.withdraw(author, _given(log, session.id, author), which)
            pending.extend(log.key(session.id), session.version, [change])
    return pending


def _given(log: Log, session_id: str, author: rules.Author) -> list[Claim]:
    scope, prefix = rules.scores_of(session_id), author.prefix
    return [claim for claim, _ in log.claims.in_scope(scope, after=prefix, before=f"{prefix}~")]
