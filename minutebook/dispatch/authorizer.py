"""Who may call what. Every method has one rule here, and a method without one cannot be called."""

from asyncio import to_thread
from dataclasses import replace
from typing import Any, Literal, NamedTuple, get_args

from minutebook.api import memory, methods, services
from minutebook.api.methods import Method
from minutebook.api.models import SessionResult
from minutebook.api.schedules import ScheduleResult
from minutebook.commands.audit.access_log import AccessLog
from minutebook.dispatch import run_access
from minutebook.domain import errors
from minutebook.domain.events import AccessRole, Caller
from minutebook.domain.identity.events import EVERY_OWNER
from minutebook.domain.privacy.erasure import ErasureStarted
from minutebook.domain.values import Model
from minutebook.store import directory
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import memories

Roles = frozenset[AccessRole]


class Rule(NamedTuple):
    act: Literal["write", "read", "export"]
    own: Roles
    """Who may call it at all, on what is their own."""
    others: Roles = frozenset()
    """Who may call it on what belongs to others in their tenant."""
    whole_tenant: bool = False
    """Whether `others` may ask for every owner at once."""
    reviewers: bool = False
    """Whether those whom the tenant names as reviewers count among `others`."""
    operator: bool = False
    """Whether it covers every tenant, and so takes the home's token."""


_ANYONE: Roles = frozenset(get_args(AccessRole))
_WRITERS: Roles = frozenset({"member", "runner", "admin"})
_READERS: Roles = _WRITERS | {"auditor"}
_ADMIN: Roles = frozenset({"admin"})
OVERSEERS: Roles = _ADMIN | {"auditor"}

_RECORD = Rule("write", _WRITERS, _ADMIN | {"runner"})
_MANAGE = Rule("write", _WRITERS, _ADMIN)
_RUNNERS: Roles = _ADMIN | {"runner"}
_DRIVE = Rule("write", _RUNNERS, _RUNNERS)
_READ_BY_ID = Rule("read", _READERS, OVERSEERS | {"runner"})
_READ = Rule("read", _READERS, OVERSEERS)
_EXPORT = _READ._replace(act="export")
_FACTS = Rule("read", _ANYONE, OVERSEERS | {"analyst"}, whole_tenant=True)

_WITH_CONTENT = (
    *(SessionResult, ScheduleResult, services.ServiceResult, services.Rotated),
    *(memory.ProposalResult, memory.Consolidation, memory.AttemptResult),
    *(memory.RevisionResult, memory.BriefingResult),
)
_NAMING_A_STREAM = ("session_id", "schedule_id", "proposal_id", "attempt_id", "service_id")

RULES: dict[Method[Any, Any], Rule] = {
    methods.CREATE_SESSION: _RECORD,
    methods.APPEND: _RECORD,  # Each append on the append stream, too.
    methods.PUT_BLOB_CHUNK: _RECORD,
    methods.UPDATE_SESSION: _MANAGE,
    methods.FORK_SESSION: _MANAGE,
    methods.CLEAR_SESSION: _MANAGE,
    methods.DELETE_SESSION: _MANAGE,
    methods.GET_SESSION: _READ_BY_ID,
    methods.GET_TRANSCRIPT: _READ_BY_ID,
    methods.GET_BLOB_CHUNK: _READ_BY_ID,
    methods.LIST_SESSIONS: _READ._replace(whole_tenant=True),
    methods.SEARCH: _READ,
    methods.LIST_EVENTS: _READ,
    methods.WATCH: _READ,
    methods.LIST_SOURCES: _READ,
    methods.READ_SOURCE: _EXPORT,
    methods.GET_EVIDENCE: _EXPORT,
    methods.LIST_EVIDENCE: _EXPORT,
    methods.GET_EVIDENCE_CHUNK: _EXPORT,
    methods.GET_INCLUSION_PROOF: _READ,
    methods.GET_CONSISTENCY_PROOF: Rule("read", _ANYONE),
    methods.GET_CHECKPOINT: Rule("read", _ANYONE),
    methods.VERIFY_LOG: Rule("read", _ADMIN, operator=True),
    methods.READ_LOG: _FACTS,
    methods.GET_USAGE: _FACTS,
    methods.QUERY_PROJECTION: _READ._replace(whole_tenant=True),
    methods.ERASE_SESSION: _MANAGE,
    methods.REDACT: _MANAGE,
    methods.ERASE_PERSON: Rule("write", _ADMIN, _ADMIN),
    methods.ERASE_PROPOSAL: _MANAGE,
    methods.ERASE_MEMORY: _MANAGE,
    methods.ERASE_SERVICE: _MANAGE,
    methods.GET_ERASURE: _READ,
    methods.LIST_ERASURES: _READ._replace(whole_tenant=True),
    methods.PLACE_HOLD: Rule("write", _ADMIN, _ADMIN),
    methods.RELEASE_HOLD: Rule("write", _ADMIN),
    methods.LIST_HOLDS: Rule("read", OVERSEERS),
    methods.PLAN_CLEANUP: Rule("read", OVERSEERS),
    methods.GET_CLEANUP: Rule("read", OVERSEERS),
    methods.START_CLEANUP: Rule("write", _ADMIN),
    methods.CANCEL_CLEANUP: Rule("write", _ADMIN),
    methods.PROMPT: _MANAGE,  # This and each control of a conversation, too.
    methods.STEER: _MANAGE,
    methods.RETRACT_STEER: _MANAGE,
    methods.CANCEL_RUN: _MANAGE,
    methods.CONFIGURE_SESSION: _MANAGE,
    methods.COMPACT_SESSION: _MANAGE,
    methods.RETRY_RUN: _MANAGE,
    methods.CLOSE_SESSION: _MANAGE,
    methods.ANSWER: _MANAGE,
    methods.LIST_INTERACTIONS: _READ._replace(whole_tenant=True),
    methods.LIST_HARNESSES: Rule("read", _READERS),
    methods.OFFER: _DRIVE,
    methods.CLAIM_RUN: _DRIVE,
    methods.POLL_RUN: _DRIVE,
    methods.FINISH_TURN: _DRIVE,
    methods.CREATE_SCHEDULE: _MANAGE,
    methods.UPDATE_SCHEDULE: _MANAGE,
    methods.PAUSE_SCHEDULE: _MANAGE,
    methods.RESUME_SCHEDULE: _MANAGE,
    methods.DELETE_SCHEDULE: _MANAGE,
    methods.FIRE_SCHEDULE: _MANAGE,
    methods.GET_SCHEDULE: _READ,
    methods.LIST_SCHEDULES: _READ._replace(whole_tenant=True),
    methods.GET_FIRE: _READ,
    methods.LIST_FIRES: _READ,
    methods.PREVIEW_SCHEDULE: Rule("read", _ANYONE),
    methods.STAGE_PROPOSAL: _MANAGE,
    methods.PLAN_CONSOLIDATION: _MANAGE,
    methods.DECIDE_PROPOSAL: _MANAGE._replace(reviewers=True),
    methods.GET_PROPOSAL: _READ._replace(reviewers=True),
    methods.LIST_PROPOSALS: _READ._replace(whole_tenant=True, reviewers=True),
    methods.GET_REVIEW_POLICY: Rule("read", _READERS),
    methods.SET_REVIEW_POLICY: Rule("write", _ADMIN),
    methods.GET_MEMORY: _READ,
    methods.LIST_MEMORY: _READ,
    methods.LIST_REVISIONS: _READ,
    methods.READ_MEMORY_CHANGES: _READ,
    methods.REVISE_MEMORY: _MANAGE,
    methods.BRIEF_SESSION: _RECORD,
    methods.GET_BRIEFING: _READ_BY_ID,
    methods.REFLECT: _MANAGE,
    methods.RETRY_ATTEMPT: _MANAGE,
    methods.ABANDON_ATTEMPT: _MANAGE,
    methods.GET_ATTEMPT: _READ,
    methods.LIST_ATTEMPTS: _READ._replace(whole_tenant=True),
    methods.CREATE_SERVICE: _MANAGE,
    methods.UPDATE_SERVICE: _MANAGE,
    methods.REFRESH_SERVICE: _MANAGE,
    methods.ROTATE_SECRET: _MANAGE,
    methods.DELETE_SERVICE: _MANAGE,
    methods.GET_SERVICE: _READ,
    methods.LIST_SERVICES: _READ._replace(whole_tenant=True),
    methods.SEND_MESSAGE: Rule("write", _WRITERS),  # The service says whom else it takes.
    methods.GET_REPLY: Rule("read", _WRITERS),
    methods.DIFF_SESSIONS: _READ,
    methods.GET_SESSION_TREE: _READ,
    methods.REPLAY_SESSION: _MANAGE,
    methods.DEBUG_SESSION: _MANAGE,
    methods.GET_SERVER_INFO: Rule("read", _ANYONE),
    methods.LIST_COMPONENTS: Rule("read", _ADMIN, operator=True),
    methods.RELOAD: Rule("write", _ADMIN, operator=True),
    methods.REPORT_RELOAD: Rule("write", _RUNNERS),
    methods.GET_IDENTITY: Rule("read", _ANYONE),
    methods.LIST_PRINCIPALS: Rule("read", OVERSEERS),
    methods.LIST_TOKENS: Rule("read", OVERSEERS),
    methods.CREATE_TOKEN: Rule("write", _ADMIN),
    methods.REVOKE_TOKEN: Rule("write", _ADMIN),
}


class Authorizer:
    """Turns who is calling into whose data the call is on. Handlers see only that owner's."""

    def __init__(self, log: Log, access_log: AccessLog) -> None:
        self._log = log
        self._access_log = access_log

    async def admit(self, caller: Caller, method: Method[Any, Any], request: Model) -> Caller:
        """A refusal depends on the role and the request alone, never on what exists.

        So someone else's session is left for the handler not to find, and is recorded nowhere.
        """
        rule, asked = RULES[method], vars(request)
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
        stream_id = next(filter(None, map(asked.get, _NAMING_A_STREAM)), None)
        if stream_id and (export or caller.role in rule.others):
            found = await self._owner_of(caller, stream_id, rule)
        if method is methods.GET_ERASURE and caller.role in rule.others:
            owner = await to_thread(self._erased_owner, caller, asked["id"])
        if (target := owner or found or caller.owner) != caller.owner:
            caller = replace(caller, owner=target)
        reads = rule.act != "write" or asked.get("read") or method.response in _WITH_CONTENT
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

    async def _owner_of(self, caller: Caller, stream_id: str, rule: Rule) -> str | None:
        """None unless the caller may use it. Its owner never changes, so any copy does."""
        found = self._log.cached(stream_id) or await to_thread(
            self._log.aggregate, stream_id, fresh=False
        )
        if found is None or found.tenant != caller.tenant:
            return None
        return found.owner if found.owner == caller.owner or caller.role in rule.others else None
