"""Runs erasures. Each is recorded before it destroys anything, so any process can resume it."""

import uuid
from asyncio import to_thread
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

from minutebook.commands.executor import Executor
from minutebook.commands.partial_failure import after_first_commit
from minutebook.commands.privacy import destruction
from minutebook.commands.privacy.erasure_walk import ErasureWalk
from minutebook.domain import errors
from minutebook.domain.events import Caller, Event
from minutebook.domain.identity.events import HOME_ISSUER, HOME_SUBJECT
from minutebook.domain.memory.rules import touching
from minutebook.domain.memory.state import Proposal
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.privacy import erasure as rules
from minutebook.domain.privacy.erasure import ErasureDetails, ErasureStarted
from minutebook.domain.services.state import Service
from minutebook.domain.session import collected, lifecycle
from minutebook.store import owner_directory
from minutebook.store.log.commit_conditions import ScopeEmpty
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups import labelled, minimum_retention
from minutebook.store.lookups.holds import HoldCheck
from minutebook.store.lookups.owners import owners_with_keys

Confirm = Callable[[Caller, int], Awaitable[None]]
"""Waits until the read models have purged what was erased up to a position, or raises."""


class Erasures:
    def __init__(self, log: Log, executor: Executor, confirm: Confirm) -> None:
        self._log = log
        self._executor = executor
        self._confirm = confirm

    async def erase(
        self,
        caller: Caller,
        facts: ErasureStarted,
        reason: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """Run an erasure and return its id. The purge of read models may still be unconfirmed.

        With a `reason`, an admin's erasure also destroys what a minimum retention keeps.
        """
        erasure_id = str(uuid.uuid4())
        details = ErasureDetails(reason=reason.strip(), labels=dict(labels or {}))
        [started] = await self._executor.commit_with_retry(
            lambda: self._starting(caller, facts, erasure_id, details)
        )
        with after_first_commit("erasure"):
            await self.carry_out(started)
        return erasure_id

    async def erase_labelled(
        self, caller: Caller, scope: OwnerScope, labels: Mapping[str, str], reason: str
    ) -> str:
        """Erase the sessions in the scope that have all of the labels, as one erasure."""

        def aim() -> ErasureStarted:
            log, holds = self._log, HoldCheck(self._log)
            owners = scope.owners or owners_with_keys(log, caller.tenant)
            wanted = labelled.wanted_by(log, owners, labels)
            now, formerly, _ = labelled.labelled(log, wanted, log.rows.last_position())
            alive = now.keys() - log.keys.destroyed(list(now))
            if alive and all(map(holds.is_held, filter(None, map(log.load, alive)))):
                raise errors.OnHold
            found = {owner: wanted[owner] for owner in (*now.values(), *formerly.values())}
            return ErasureStarted(by_label=True, whole_tenant=scope.owners is None, labelled=found)

        return await self.erase(caller, await to_thread(aim), reason, labels)

    async def finish_all(self) -> None:
        for erasure_id in await to_thread(self._log.claims.holders_in, rules.ERASING):
            await self.carry_out((await to_thread(self._log.page, erasure_id, 0, 1))[0])

    def _starting(
        self, caller: Caller, facts: ErasureStarted, erasure_id: str, details: ErasureDetails
    ) -> UnitOfWork:
        is_admin = caller.role == "admin"
        facts = facts.changed({"by_admin": is_admin, "with_reason": bool(details.reason)})
        caller = replace(caller, overrides_retention=is_admin and facts.with_reason)
        scopes, streams = [rules.holds_on(caller.owner)], []
        if facts.by_label:
            scopes = []
            minimum_retention.check_wide_erasure(self._log, caller)
        elif facts.session_id:
            session = self._log.session(caller.scope, facts.session_id, deleted=True)
            collected.check_destroyer(session, caller)
            if facts.version is not None and not session.kept:
                # An admin may redact a deleted session that is preserved.
                self._log.session(replace(caller.scope, sees_held=is_admin), session.id)
            scopes, streams = self._log.hold_scopes(session), [session.id]
            if facts.version is None:
                facts = facts.changed({"key": destruction.barred_key(session)})
            else:
                lifecycle.existing_version(session.version, facts.version)
                first = destruction.first_redacted(self._log, session, facts.version)
                facts = facts.changed({"first": first})
        elif facts.proposal_id:
            proposal = self._log.owned(Proposal, caller.scope, facts.proposal_id)
            scopes += map(rules.holds_on, proposal.texts)
            streams = [proposal.id, *proposal.texts]
        elif facts.service_id:
            service = self._log.owned(Service, caller.scope, facts.service_id, deleted=True)
            scopes.append(rules.holds_on(service.id))
            streams = [service.id]
        elif facts.slot:
            streams = self._log.claims.holders_in(touching(facts.slot))
            scopes += map(rules.holds_on, streams)
        else:
            who = owner_directory.principal(self._log, caller.tenant, caller.owner)
            if (who.tenant, who.issuer, who.subject) == ("default", HOME_ISSUER, HOME_SUBJECT):
                raise errors.InvalidArgument(
                    "The home's owner runs the store and cannot be erased; erase their sessions."
                )
            minimum_retention.check_wide_erasure(self._log, caller)
        if self._log.is_held(scopes):
            raise errors.OnHold
        sealed = (self._log.keys.master, details) if details.reason or details.labels else None
        pending = destruction.beginning(caller, facts, erasure_id, sealed)
        pending.conditions.guards += map(ScopeEmpty, scopes)
        for stream_id in {*streams}.difference(self._log.keys.destroyed(streams)):
            minimum_retention.guards_for_erasure(self._log, caller, stream_id)
        return pending

    async def carry_out(self, started: Event, aims: Sequence[ErasureStarted] | None = None) -> None:
        """Run and complete an erasure that has been started.

        A restore passes `aims`, which are erased instead of the target that `started` names.
        """
        walk = ErasureWalk(self._log, self._executor, started)
        for aim in [cast("ErasureStarted", started.facts)] if aims is None else aims:
            await walk.run(aim)

        def completion() -> UnitOfWork:
            pending = UnitOfWork(rules.eraser(started))
            if not self._log.page(started.stream_id, 1, 1):  # Another process may have been first.
                pending.note(walk.outcome(), started.stream_id, 2)
                pending.conditions.releases = [(rules.ERASING, started.stream_id)]
            return pending

        with suppress(errors.ProjectionBehind, errors.StreamParked, errors.Overloaded):
            position = await to_thread(self._log.rows.last_position)
            for owner in started.facts_as(ErasureStarted).labelled or [started.owner]:
                await self._confirm(rules.eraser(started, owner), position)
            await self._executor.commit_with_retry(completion)
