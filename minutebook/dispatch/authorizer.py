"""Checks each call against the access rule that its method declares, and audits privileged ones."""

from asyncio import to_thread
from dataclasses import replace
from typing import Any

from minutebook.api.access import OVERSEERS, Access
from minutebook.api.declarations import Method
from minutebook.api.erasure import GET_ERASURE
from minutebook.commands.audit.access_log import AccessLog
from minutebook.dispatch import run_access
from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.domain.identity.events import EVERY_OWNER
from minutebook.domain.privacy.erasure import ErasureStarted
from minutebook.domain.values import Model
from minutebook.store import directory
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import memories


class Authorizer:
    """Turns who is calling into whose data the call is on. Handlers see only that owner's."""

    def __init__(self, log: Log, access_log: AccessLog) -> None:
        self._log = log
        self._access_log = access_log

    async def admit(self, caller: Caller, method: Method[Any, Any], request: Model) -> Caller:
        """A refusal depends on the role and the request alone, never on what exists.

        So someone else's session is left for the handler not to find, and is recorded nowhere.
        """
        rule, asked = method.access, vars(request)
        if caller.run:
            call = (caller, caller.run, method, request, rule.act == "write")
            if why := await to_thread(run_access.why_refused, self._log, *call):
                await self._access_log.denied(caller, method.name, "role")
                raise errors.PermissionDenied(why)
        elif rule.reviewers and caller.role in rule.own - rule.others:
            policy = await to_thread(memories.policy, self._log, caller.tenant)
            if caller.actor in policy.reviewers:
                rule = rule._replace(others=rule.own)
        owner, tenant = asked.get("owner"), asked.get("tenant") or caller.tenant
        if caller.role == "analyst" and rule.whole_tenant:
            owner = owner or EVERY_OWNER  # An analyst has nothing of its own.
        for_another = owner not in (None, "", caller.owner)
        if caller.role not in (rule.others if for_another else rule.own) or (
            (rule.operator or tenant != caller.tenant) and not caller.is_operator
        ):
            await self._access_log.denied(caller, method.name, "role")
            raise errors.PermissionDenied(role=caller.role, method=method.name)
        if tenant != caller.tenant:
            caller = replace(caller, tenant=tenant)
        session_id = asked.get("session_id")
        export = rule.act == "export" or bool(asked.get("export"))
        if owner == EVERY_OWNER and not rule.whole_tenant:
            raise errors.InvalidArgument("owner: this takes one owner's id.", field="owner")
        if for_another and owner != EVERY_OWNER:
            await to_thread(directory.principal, self._log, caller.tenant, str(owner))
        found = None
        stream_id = asked[method.target] if method.target else None
        if stream_id and (export or caller.role in rule.others):
            found = await self._owner_of(caller, stream_id, rule)
        if method is GET_ERASURE and caller.role in rule.others:
            owner = await to_thread(self._erased_owner, caller, asked["id"])
        if (target := owner or found or caller.owner) != caller.owner:
            caller = replace(caller, owner=target)
        reads = rule.act != "write" or asked.get("read") or method.audits_reply
        privileged = caller.owner != caller.actor or "member" not in rule.own
        if (reads and privileged) or (export and (found or not session_id)):
            await self._access_log.read(caller, method.name, found and session_id, export=export)
        oversees = rule.act != "write" and caller.role in OVERSEERS
        return replace(caller, sees_held=True) if oversees else caller

    def _erased_owner(self, caller: Caller, erasure_id: str) -> str | None:
        for first in self._log.page(erasure_id, 0, 1):
            if isinstance(first.facts, ErasureStarted) and first.tenant == caller.tenant:
                return first.owner
        return None

    async def _owner_of(self, caller: Caller, stream_id: str, rule: Access) -> str | None:
        """None unless the caller may use it. Its owner never changes, so any copy does."""
        found = self._log.cached(stream_id) or await to_thread(
            self._log.aggregate, stream_id, fresh=False
        )
        if found is None or found.tenant != caller.tenant:
            return None
        return found.owner if found.owner == caller.owner or caller.role in rule.others else None
