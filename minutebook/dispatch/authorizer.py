"""Checks each call against the access rule that its method declares, and audits privileged ones."""

from asyncio import to_thread
from dataclasses import replace
from typing import Any

from minutebook.api.access import ADMINS, OVERSEERS, Access
from minutebook.api.declarations import Method
from minutebook.api.erasure import ERASURE, GET_ERASURE
from minutebook.api.fleet import ENROL_COLLECTOR
from minutebook.api.secrets import GET_PURGE, LIFT_PURGE
from minutebook.api.sessions import DELETE_SESSION
from minutebook.commands.audit.access_log import AccessLog
from minutebook.dispatch import run_access
from minutebook.dispatch.asked import asked_in
from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.domain.owner_scope import EVERY_OWNER, OwnerScope
from minutebook.domain.privacy.erasure import ErasureStarted
from minutebook.domain.secrets.events import PurgeStarted
from minutebook.domain.values import Model
from minutebook.store import owner_directory
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import memories


class Authorizer:
    """Decides whose data a request may touch, before its handler runs."""

    def __init__(self, log: Log, access_log: AccessLog) -> None:
        self._log = log
        self._access_log = access_log

    async def admit(
        self, caller: Caller, method: Method[Any, Any], request: Model
    ) -> tuple[Caller, OwnerScope]:
        """Returns the caller that a command acts as, and the scope that a query may read.

        A refusal depends only on the role and the request, never on what exists. Someone else's
        session is simply outside the scope, so the handler reports it as missing.
        """
        rule, asked = await self._rule_for(caller, method, request), vars(request)
        owner, tenant = asked.get("owner"), asked.get("tenant") or caller.tenant
        if caller.role == "analyst" and rule.whole_tenant:
            owner = owner or EVERY_OWNER  # An analyst has no data of their own.
        if rule.tenant_by_default and caller.role in rule.others:
            owner = owner or EVERY_OWNER
        for_another = owner not in (None, "", caller.owner)
        allowed = rule.others if for_another else rule.own
        if (
            caller.role not in allowed
            or ((rule.operator or tenant != caller.tenant) and not caller.is_operator)
            or (caller.role == "collector" and asked.get("read"))
        ):
            await self._access_log.denied(caller, method.name, "role")
            refusal = errors.PermissionDenied.template.format(role=caller.role, method=method.name)
            if allowed and caller.role not in allowed and not rule.operator:
                whose = "For other people's data, it" if for_another else "It"
                refusal += f" {whose} needs the role {' or '.join(sorted(allowed))}."
            raise errors.PermissionDenied(refusal, role=caller.role, method=method.name)
        if tenant != caller.tenant:
            caller = replace(caller, tenant=tenant)
        session_id = asked.get("session_id")
        export = rule.act == "export" or bool(asked.get("export"))
        if owner == EVERY_OWNER and not rule.whole_tenant:
            raise errors.InvalidArgument("owner: this takes one owner's id.", field="owner")
        if for_another and owner != EVERY_OWNER:
            await to_thread(owner_directory.principal, self._log, caller.tenant, str(owner))
        found = None
        stream_id = asked[method.target] if method.target else None
        if stream_id and (export or caller.role in rule.others):
            found = await self._owner_of(caller, stream_id, rule)
        if method in (GET_ERASURE, GET_PURGE, LIFT_PURGE) and caller.role in rule.others:
            owner = await to_thread(self._erased_owner, caller, asked["id"])
        target = owner or found or caller.owner
        if target not in (caller.owner, EVERY_OWNER):
            caller = replace(caller, owner=target)
        scope = OwnerScope(
            caller.tenant,
            None if target == EVERY_OWNER else frozenset({target}),
            is_own=target == caller.actor,
            sees_held=rule.act != "write" and caller.role in OVERSEERS,
            sees_content=caller.role not in ("analyst", "collector"),
            is_collector=caller.role == "collector",
            names=caller.name_access,
        )
        reads = rule.act != "write" or asked.get("read") or method.audits_reply
        privileged = not scope.is_own or "member" not in rule.own
        if (reads and privileged) or (export and (found or not session_id)):
            about = found and session_id
            question = asked_in(method, request)
            await self._access_log.read(caller, scope, method.name, about, question, export=export)
        if rule.act == "write" and _is_sensitive(method, scope):
            of_owner, about = scope.name if rule.others else None, found and session_id
            caller = await self._access_log.command(caller, of_owner, method.name, about, {})
        return caller, scope

    async def _rule_for(self, caller: Caller, method: Method[Any, Any], request: Model) -> Access:
        """The method's rule, widened for a named reviewer. Refuses what an agent may not call."""
        rule = method.access
        if caller.run:
            call = (caller, caller.run, method, request, rule.act == "write")
            if why := await to_thread(run_access.why_refused, self._log, *call):
                await self._access_log.denied(caller, method.name, "role")
                raise errors.PermissionDenied(why)
        elif rule.reviewers and caller.role in rule.own - rule.others:
            policy = await to_thread(memories.policy, self._log, caller.tenant)
            if caller.actor in policy.reviewers:
                return rule._replace(others=rule.own)
        return rule

    def _erased_owner(self, caller: Caller, erasure_id: str) -> str | None:
        for first in self._log.page(erasure_id, 0, 1):
            is_erasure = isinstance(first.facts, ErasureStarted | PurgeStarted)
            if is_erasure and first.tenant == caller.tenant:
                return first.owner
        return None

    async def _owner_of(self, caller: Caller, stream_id: str, rule: Access) -> str | None:
        """The stream's owner, if the caller has access. The cache is safe: owners never change."""
        found = self._log.cached(stream_id) or await to_thread(
            self._log.aggregate, stream_id, fresh=False
        )
        if found is None or found.tenant != caller.tenant:
            return None
        return found.owner if found.owner == caller.owner or caller.role in rule.others else None


def _is_sensitive(command: Method[Any, Any], scope: OwnerScope) -> bool:
    """Whether the audit log records where a command came from. A purge's handler does so itself."""
    return (
        command.access.own == ADMINS
        or command.service == ERASURE.name
        or command in (ENROL_COLLECTOR, LIFT_PURGE)
        or (command is DELETE_SESSION and not scope.is_own)
    )
