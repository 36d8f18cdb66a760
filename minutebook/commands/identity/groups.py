"""Records who joins and leaves a group, whether an admin or an OIDC issuer says so."""

import uuid
from collections.abc import Callable, Collection
from datetime import datetime

from minutebook.commands.executor import Executor
from minutebook.domain.events import Caller
from minutebook.domain.identity.groups import Membership, MembershipChange, PersonGroups
from minutebook.store import owner_directory
from minutebook.store.log.commit_conditions import KeyAlive
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork

_NAMESPACE = uuid.UUID("0b7d3c5e-41a6-4f0a-8f53-2f6e9c1d7a84")
"""With a person's id, it gives the id of their stream of memberships."""


class Groups:
    def __init__(self, log: Log, executor: Executor) -> None:
        self._log = log
        self._executor = executor

    async def change(
        self, caller: Caller, change: MembershipChange
    ) -> tuple[bool, list[Membership]]:
        """Returns whether anything changed, and all of the owner's memberships afterwards."""
        return await self._record(caller, lambda person: person.by_admin(change))

    async def follow_claim(self, caller: Caller, groups: Collection[str], at: datetime) -> None:
        """Brings the caller's groups into line with a token that was issued at a given time."""
        await self._record(caller, lambda person: person.by_issuer(groups, at, self._log.now()))

    async def _record(
        self, caller: Caller, rule: Callable[[PersonGroups], list[MembershipChange]]
    ) -> tuple[bool, list[Membership]]:
        stream_id, after = str(uuid.uuid5(_NAMESPACE, caller.owner)), PersonGroups(caller.owner)

        def decide() -> UnitOfWork:
            nonlocal after
            owner_directory.principal(self._log, caller.tenant, caller.owner)
            history = (event.facts for event in self._log.stream(stream_id, sealed=False))
            before = PersonGroups(caller.owner).after(history)
            after, pending = before.after(changes := rule(before)), UnitOfWork(caller)
            for version, change in enumerate(changes, start=before.version + 1):
                pending.note(change, stream_id, version)
            claims = ({it.claim(caller.tenant) for it in s.memberships} for s in (before, after))
            pending.exchange_claims(stream_id, *claims)
            pending.conditions.guards.append(KeyAlive(caller.owner))
            return pending

        events = await self._executor.commit_with_retry(decide)
        return bool(events), sorted(after.memberships, key=lambda it: (it.group, it.since))
