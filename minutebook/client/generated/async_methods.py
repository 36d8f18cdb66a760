# Generated from minutebook/api/ by `make generate`. Do not edit.
"""The methods of `AsyncClient` that make one call, or that iterate over the pages of one."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Unpack

from minutebook.api.actions import BLAME, LIST_ACTIONS, ActionPage, AgentAction
from minutebook.api.anchors import LIST_ANCHORS, Anchors
from minutebook.api.audit import (
    BEGIN_BUNDLE,
    GET_CHECKPOINT,
    GET_CONSISTENCY_PROOF,
    GET_INCLUSION_PROOF,
    BegunBundle,
    ConsistencyProof,
    InclusionProof,
    SignedCheckpoint,
)
from minutebook.api.budgets import LIST_BUDGETS, REMOVE_BUDGET, SET_BUDGET, BudgetChange, BudgetRow
from minutebook.api.debugging import (
    DEBUG_SESSION,
    DIFF_SESSIONS,
    GET_SESSION_TREE,
    REPLAY_SESSION,
    SessionDiff,
    SessionTree,
)
from minutebook.api.erasure import (
    ERASE_LABELLED,
    ERASE_MEMORY,
    ERASE_PERSON,
    ERASE_PROPOSAL,
    ERASE_SERVICE,
    ERASE_SESSION,
    GET_ERASURE,
    LIST_ERASURES,
    LIST_HOLDS,
    PLACE_HOLD,
    REDACT,
    RELEASE_HOLD,
    Erasure,
    Hold,
)
from minutebook.api.events import READ_LOG, LogPage
from minutebook.api.fleet import (
    ENROL_COLLECTOR,
    FORGET_COLLECTOR,
    HEARTBEAT,
    LIST_COLLECTORS,
    RENEW_COLLECTOR,
    Collector,
    FailedFile,
    HeartbeatReceipt,
)
from minutebook.api.groups import (
    ADD_TO_GROUP,
    LIST_GROUPS,
    LIST_MEMBERSHIPS,
    REMOVE_FROM_GROUP,
    Group,
    GroupChange,
    GroupMembership,
)
from minutebook.api.identity import (
    CREATE_TOKEN,
    FIND_PERSON,
    GET_IDENTITY,
    LIST_PRINCIPALS,
    LIST_TOKENS,
    REVOKE_TOKEN,
    ApiToken,
    Identity,
    IssuedToken,
    Person,
    Principal,
)
from minutebook.api.matters import SELECT_MATTER, SIGN_MATTER, Matter, MatterSignature
from minutebook.api.memory import (
    BRIEF_SESSION,
    GET_BRIEFING,
    GET_MEMORY,
    LIST_MEMORY,
    LIST_REVISIONS,
    READ_MEMORY_CHANGES,
    Briefing,
    MemoryChanges,
    Revision,
)
from minutebook.api.options import Choosing, with_choices
from minutebook.api.proposals import (
    ABANDON_ATTEMPT,
    DECIDE_PROPOSAL,
    GET_ATTEMPT,
    GET_PROPOSAL,
    GET_REVIEW_POLICY,
    LIST_ATTEMPTS,
    LIST_PROPOSALS,
    PLAN_CONSOLIDATION,
    RETRY_ATTEMPT,
    SET_REVIEW_POLICY,
    Attempt,
    Proposal,
    ReviewPolicy,
)
from minutebook.api.reparse import REPARSE_SESSION, Reparsed
from minutebook.api.resume import CHECK_FORK_POINT, EXPORT_CONTEXT, ContextPage
from minutebook.api.retention import (
    CANCEL_CLEANUP,
    GET_CLEANUP,
    GET_MINIMUM_RETENTION,
    PLAN_CLEANUP,
    SET_MINIMUM_RETENTION,
    START_CLEANUP,
    Cleanup,
    CleanupPlan,
    MinimumRetention,
)
from minutebook.api.runners import CLAIM_RUN, FINISH_TURN, OFFER, POLL_RUN, Assignment, Orders
from minutebook.api.runs import (
    CANCEL_RUN,
    CLOSE_SESSION,
    COMPACT_SESSION,
    CONFIGURE_SESSION,
    LIST_HARNESSES,
    RETRACT_STEER,
    RETRY_RUN,
    RunReceipt,
)
from minutebook.api.schedules import (
    CREATE_SCHEDULE,
    DELETE_SCHEDULE,
    FIRE_SCHEDULE,
    GET_FIRE,
    GET_SCHEDULE,
    LIST_FIRES,
    LIST_SCHEDULES,
    PAUSE_SCHEDULE,
    PREVIEW_SCHEDULE,
    RESUME_SCHEDULE,
    UPDATE_SCHEDULE,
    Fire,
    Schedule,
)
from minutebook.api.scores import (
    ADD_SCORE,
    GET_SCORE_REPORT,
    LIST_SCORES,
    WITHDRAW_SCORE,
    Score,
    ScoreSummary,
)
from minutebook.api.search import SEARCH, SearchHit, SearchPage
from minutebook.api.secrets import (
    GET_PURGE,
    LIFT_PURGE,
    LIST_SECRETS,
    PURGE_SECRET,
    Purge,
    SecretRow,
)
from minutebook.api.server import (
    CHECK_HISTORY,
    GET_SERVER_INFO,
    LIST_COMPONENTS,
    RELOAD,
    REPORT_RELOAD,
    Changes,
    Components,
    History,
    ServerInfo,
)
from minutebook.api.services import (
    DELETE_SERVICE,
    GET_REPLY,
    GET_SERVICE,
    LIST_SERVICES,
    REFRESH_SERVICE,
    Reply,
    Service,
)
from minutebook.api.sessions import (
    CLEAR_SESSION,
    CREATE_SESSION,
    DELETE_SESSION,
    FORK_SESSION,
    LIST_SESSIONS,
    UPDATE_SESSION,
    Message,
    SessionPage,
    SessionRow,
)
from minutebook.api.sources import (
    FIND_SOURCES,
    IMPORT_SESSIONS,
    LIST_SILENT_RUNS,
    LIST_SOURCES,
    SessionSources,
    SilentRun,
    SourceFile,
)
from minutebook.client.handwritten.base import Calls
from minutebook.client.paged_results import Items
from minutebook.domain.runs.choices import Choices, Harness
from minutebook.domain.session.commands import ForkPoint, ImportedSession


class GeneratedMethods(Calls):
    async def actions_page(
        self,
        *,
        owner: str | None = "",
        project: str | None = "",
        since: datetime | None = None,
        until: datetime | None = None,
        page_size: int | None = 50,
        page_token: str | None = "",
        file: str | None = "",
        command: str | None = "",
        kinds: Sequence[
            Literal["read", "write", "delete", "command", "fetch", "mcp", "commit", "other"]
        ]
        | None = None,
        outcome: Literal["succeeded", "failed", "denied", "unknown"] | None = None,
        allowed_by: Literal["person", "editor", "policy", "mode", "unknown"] | None = None,
        session_id: str | None = "",
    ) -> ActionPage:
        """Lists the files that agents read and changed, the commands that they ran, the addresses
        that they fetched, the MCP tools that they called and the commits that they made."""
        return await self._query(
            LIST_ACTIONS,
            owner=owner,
            project=project,
            since=since,
            until=until,
            page_size=page_size,
            page_token=page_token,
            file=file,
            command=command,
            kinds=kinds,
            outcome=outcome,
            allowed_by=allowed_by,
            session_id=session_id,
        )

    def actions(
        self,
        *,
        owner: str | None = "",
        project: str | None = "",
        since: datetime | None = None,
        until: datetime | None = None,
        file: str | None = "",
        command: str | None = "",
        kinds: Sequence[
            Literal["read", "write", "delete", "command", "fetch", "mcp", "commit", "other"]
        ]
        | None = None,
        outcome: Literal["succeeded", "failed", "denied", "unknown"] | None = None,
        allowed_by: Literal["person", "editor", "policy", "mode", "unknown"] | None = None,
        session_id: str | None = "",
    ) -> Items[AgentAction]:
        """Lists the files that agents read and changed, the commands that they ran, the addresses
        that they fetched, the MCP tools that they called and the commits that they made."""
        return self._every_page(
            lambda page: page.actions,
            LIST_ACTIONS,
            owner=owner,
            project=project,
            since=since,
            until=until,
            file=file,
            command=command,
            kinds=kinds,
            outcome=outcome,
            allowed_by=allowed_by,
            session_id=session_id,
        )

    async def blame_page(
        self,
        target: str | None = "",
        *,
        owner: str | None = "",
        project: str | None = "",
        since: datetime | None = None,
        until: datetime | None = None,
        page_size: int | None = 50,
        page_token: str | None = "",
    ) -> ActionPage:
        """Finds the calls that made a commit, or that changed or may have changed a file."""
        return await self._query(
            BLAME,
            owner=owner,
            project=project,
            since=since,
            until=until,
            page_size=page_size,
            page_token=page_token,
            target=target,
        )

    def blame(
        self,
        target: str | None = "",
        *,
        owner: str | None = "",
        project: str | None = "",
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Items[AgentAction]:
        """Finds the calls that made a commit, or that changed or may have changed a file."""
        return self._every_page(
            lambda page: page.actions,
            BLAME,
            owner=owner,
            project=project,
            since=since,
            until=until,
            target=target,
        )

    async def anchors(self) -> Anchors:
        """Returns the state of each witness, timestamp authority and bucket that is sent the log's
        checkpoints. It contacts none of them."""
        return await self._call(LIST_ANCHORS)

    async def checkpoint(self, *, stored: bool = False) -> SignedCheckpoint:
        """Returns a signed checkpoint of everything committed so far. With `stored`, or on a
        gateway that cannot sign, it returns the latest existing checkpoint."""
        return await self._call(GET_CHECKPOINT, stored=stored)

    async def inclusion_proof(
        self, session_id: str, version: int, *, tree_size: int | None = None
    ) -> InclusionProof:
        """Returns the proof that a signed tree holds one event of a session. In Python, check it
        with `proof.event.verify(checkpoint)`."""
        return await self._call(
            GET_INCLUSION_PROOF, session_id=session_id, version=version, tree_size=tree_size
        )

    async def consistency_proof(
        self, old_size: int, *, tree_size: int | None = None
    ) -> ConsistencyProof:
        """Returns the proof that a signed tree extends an earlier tree. In Python, check it with
        `proof.verify(old, new)`."""
        return await self._call(GET_CONSISTENCY_PROOF, old_size=old_size, tree_size=tree_size)

    async def begin_bundle(
        self,
        session_id: str,
        *,
        withhold: Sequence[str] | None = None,
        at_version: int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        subagents: bool | None = None,
    ) -> BegunBundle:
        """Begins the export of a bundle. It lists the session, its ancestors and its subagents,
        each with its last version, and records the hash of that statement in the log."""
        return await self._call(
            BEGIN_BUNDLE,
            session_id=session_id,
            withhold=withhold,
            at_version=at_version,
            since=since,
            until=until,
            subagents=subagents,
        )

    async def set_budget(
        self,
        limit_usd: float,
        *,
        group: str | None = None,
        project: str | None = None,
        thresholds: Sequence[int] | None = None,
        since: str | None = "",
        timezone: str | None = "",
    ) -> BudgetChange:
        """Sets the monthly budget of a group or a project. It raises events, and stops nothing."""
        return await self._call(
            SET_BUDGET,
            group=group,
            project=project,
            limit_usd=limit_usd,
            thresholds=thresholds,
            since=since,
            timezone=timezone,
        )

    async def remove_budget(
        self, *, group: str | None = None, project: str | None = None
    ) -> BudgetChange:
        """Removes the budget of a group or a project."""
        return await self._call(REMOVE_BUDGET, group=group, project=project)

    async def budgets(self, *, month: str | None = "") -> list[BudgetRow]:
        """Lists the tenant's budgets with their spend. It first records any threshold that has been
        reached and not yet raised."""
        reply = await self._query(LIST_BUDGETS, month=month)
        return reply.budgets

    async def diff_sessions(
        self,
        session_id: str,
        other_id: str | None = "",
        *,
        version: int | None = None,
        other_version: int | None = None,
    ) -> SessionDiff:
        """Compares two sessions turn by turn on their active branches. Without `other_id`, it
        compares two versions of one session."""
        return await self._call(
            DIFF_SESSIONS,
            session_id=session_id,
            version=version,
            other_id=other_id,
            other_version=other_version,
        )

    async def session_tree(self, session_id: str) -> SessionTree:
        """Returns a session's whole family, depth first from its first ancestor."""
        return await self._query(GET_SESSION_TREE, session_id=session_id)

    async def replay(
        self,
        session_id: str,
        from_version: int | None = 1,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        prompt: str | None = None,
        **choices: Unpack[Choosing],
    ) -> SessionRow:
        """Forks a session and sends its later prompts again, each in a run of its own. `prompt`
        replaces the first of them, and the mode is `plan` by default. The replay is over when its
        session has no `run_id`."""
        reply = await self._command(
            REPLAY_SESSION,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            from_version=from_version,
            prompt=prompt,
            **with_choices(choices),
        )
        return reply.session

    async def debug(
        self,
        session_id: str,
        question: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        **choices: Unpack[Choosing],
    ) -> SessionRow:
        """Starts a debug session, whose agent can read the given session and nothing else."""
        reply = await self._command(
            DEBUG_SESSION,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            question=question,
            **with_choices(choices),
        )
        return reply.session

    async def erase_session(self, session_id: str, *, reason: str | None = "") -> Erasure:
        """Destroys the keys of a session and its subagents, which cannot be undone. Their headers
        and facts stay."""
        reply = await self._command(ERASE_SESSION, session_id=session_id, reason=reason)
        return reply.erasure

    async def redact(self, session_id: str, version: int, *, reason: str | None = "") -> Erasure:
        """Removes the content and the original bytes of the message at a version, which cannot be
        undone."""
        reply = await self._command(REDACT, session_id=session_id, version=version, reason=reason)
        return reply.erasure

    async def erase_person(self, owner: str, *, reason: str | None = "") -> Erasure:
        """Erases everything that belongs to one principal, and the record of who that principal
        was."""
        reply = await self._command(ERASE_PERSON, owner=owner, reason=reason)
        return reply.erasure

    async def erase_labelled(
        self, labels: Mapping[str, str], *, owner: str | None = "", reason: str | None = ""
    ) -> Erasure:
        """Erases every session that has some labels, such as one customer's, whoever owns it. Their
        subagents and forks are erased too, and one receipt covers them all."""
        reply = await self._command(ERASE_LABELLED, labels=labels, owner=owner, reason=reason)
        return reply.erasure

    async def erase_proposal(self, proposal_id: str, *, reason: str | None = "") -> Erasure:
        """Destroys a proposal's text, note and reasons. A memory key whose value came from the
        proposal loses that value."""
        reply = await self._command(ERASE_PROPOSAL, proposal_id=proposal_id, reason=reason)
        return reply.erasure

    async def erase_memory(
        self,
        key: str,
        *,
        kind: Literal["fact", "skill"] | None = None,
        project: str | None = None,
        owner: str | None = "",
        reason: str | None = "",
    ) -> Erasure:
        """Destroys every value that a memory key has had, and every value that was proposed for
        it."""
        reply = await self._command(
            ERASE_MEMORY, key=key, kind=kind, project=project, owner=owner, reason=reason
        )
        return reply.erasure

    async def erase_service(self, service_id: str, *, reason: str | None = "") -> Erasure:
        """Deletes a service, destroys its name and instructions, and closes its sessions."""
        reply = await self._command(ERASE_SERVICE, service_id=service_id, reason=reason)
        return reply.erasure

    async def erasure(self, erasure_id: str) -> Erasure:
        """Returns an erasure's present state. Once it has `completed_at` and a `checkpoint`, it
        serves as a receipt."""
        reply = await self._command(GET_ERASURE, id=erasure_id)
        return reply.erasure

    def erasures(self, *, owner: str | None = "", id_prefix: str | None = "") -> Items[Erasure]:
        """Lists erasures with the newest first. Proofs are left out, and are returned only for a
        single erasure."""
        return self._every_page(
            lambda page: page.erasures, LIST_ERASURES, owner=owner, id_prefix=id_prefix
        )

    async def place_hold(
        self,
        reason: str,
        *,
        session_id: str | None = "",
        owner: str | None = "",
        labels: Mapping[str, str] | None = None,
    ) -> Hold:
        """Places a legal hold, which protects a session, a person's data or the sessions with a
        label from every kind of destruction. If the reply is lost, a retry places a second hold."""
        reply = await self._call(
            PLACE_HOLD, session_id=session_id, owner=owner, reason=reason, labels=labels
        )
        return reply.hold

    async def release_hold(self, hold_id: str) -> None:
        """Releases a legal hold, and destroys the keys of whatever was deleted under it. An erasure
        that the hold refused does not resume. Releasing a hold twice changes nothing."""
        await self._call(RELEASE_HOLD, id=hold_id)

    def holds(self) -> Items[Hold]:
        """Lists the tenant's legal holds that are in force."""
        return self._every_page(lambda page: page.holds, LIST_HOLDS)

    async def read_log(
        self,
        *,
        after: str | None = "",
        page_size: int | None = 50,
        owner: str | None = "",
        actor: str | None = "",
        types: Sequence[str] | None = None,
        session_id: str | None = "",
        since: datetime | None = None,
        until: datetime | None = None,
        after_position: int | None = 0,
        export: bool = False,
    ) -> LogPage:
        """Returns a page of the caller's events in the log's order, without content. Events of
        deleted sessions are included. While the page has `more`, pass its `cursor` as `after` to
        continue."""
        return await self._call(
            READ_LOG,
            after=after,
            page_size=page_size,
            owner=owner,
            actor=actor,
            types=types,
            session_id=session_id,
            since=since,
            until=until,
            after_position=after_position,
            export=export,
        )

    async def enrol_collector(self, host: str, *, machine: str | None = "") -> IssuedToken:
        """Issues the caller a token with the role collector, for one host. Revoking the API token
        that made this call revokes the new one too. Of the collectors, only one that has signed in
        with OIDC may call this. If the reply is lost, a retry issues another token."""
        return await self._call(ENROL_COLLECTOR, host=host, machine=machine)

    async def renew_collector(self, token_id: str) -> ApiToken:
        """Extends a collector's token that the caller enrolled with an OIDC sign-in. The caller
        must use such a sign-in again, so the token ends once the issuer stops vouching for them."""
        return await self._call(RENEW_COLLECTOR, id=token_id)

    async def heartbeat(
        self,
        host: str,
        *,
        machine: str | None = "",
        version: str | None = "",
        files: int | None = 0,
        backlog_files: int | None = 0,
        backlog_bytes: int | None = 0,
        failed_files: int | None = 0,
        failures: Sequence[FailedFile | Mapping[str, Any]] | None = None,
        last_import_at: datetime | None = None,
    ) -> HeartbeatReceipt:
        """Records that the caller's collector on a host is alive, and how far it has got. It also
        renews an API token with the role collector, unless an admin chose its expiry or an OIDC
        sign-in enrolled it. The token's secret stays the same, so a lost reply loses nothing."""
        return await self._call(
            HEARTBEAT,
            host=host,
            machine=machine,
            version=version,
            files=files,
            backlog_files=backlog_files,
            backlog_bytes=backlog_bytes,
            failed_files=failed_files,
            failures=failures,
            last_import_at=last_import_at,
        )

    def fleet(
        self, *, owner: str | None = "", silent_seconds: int | None = None
    ) -> Items[Collector]:
        """Lists collectors. Silent ones come first, starting with the longest silence."""
        return self._every_page(
            lambda page: page.collectors,
            LIST_COLLECTORS,
            owner=owner,
            silent_seconds=silent_seconds,
        )

    async def forget_collector(self, collector_id: str) -> bool:
        """Removes a retired machine's collector from the list. Its token and its sessions stay, and
        its next heartbeat would list it again."""
        reply = await self._call(FORGET_COLLECTOR, id=collector_id)
        return reply.found

    async def add_to_group(
        self,
        group: str,
        owner: str,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> GroupChange:
        """Makes a person a member of a group from a given time. The group need not exist yet, and
        the person stays in their other groups."""
        return await self._call(ADD_TO_GROUP, group=group, owner=owner, since=since, until=until)

    async def remove_from_group(
        self,
        group: str,
        owner: str,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> GroupChange:
        """Ends a person's membership of a group at a given time. What they did before that time
        still counts in the group."""
        return await self._call(
            REMOVE_FROM_GROUP, group=group, owner=owner, since=since, until=until
        )

    def groups(self, *, owner: str | None = "", at: datetime | None = None) -> Items[Group]:
        """Lists by name every group that has ever had a member."""
        return self._every_page(lambda page: page.groups, LIST_GROUPS, owner=owner, at=at)

    def memberships(
        self,
        group: str | None = "",
        *,
        owner: str | None = "",
        at: datetime | None = None,
        history: bool = False,
    ) -> Items[GroupMembership]:
        """Lists who is in which group, ordered by group."""
        return self._every_page(
            lambda page: page.memberships,
            LIST_MEMBERSHIPS,
            owner=owner,
            at=at,
            group=group,
            history=history,
        )

    async def identity(self) -> Identity:
        """Returns the caller's principal and role."""
        return await self._call(GET_IDENTITY)

    def principals(self, *, tenant: str | None = None) -> Items[Principal]:
        """Lists the people and services that the tenant's owner and actor ids stand for."""
        return self._every_page(lambda page: page.principals, LIST_PRINCIPALS, tenant=tenant)

    async def find_person(self, who: str) -> Person:
        """Finds one principal's id. Admins and auditors may name anyone, analysts may give a
        pseudonym, and others may name only themselves."""
        return await self._call(FIND_PERSON, who=who)

    async def create_token(
        self,
        subject: str,
        role: Literal["member", "runner", "analyst", "auditor", "admin", "collector"]
        | None = "member",
        *,
        issuer: str | None = "home",
        tenant: str | None = None,
        name: str | None = "",
        expires_at: datetime | None = None,
        never_expires: bool = False,
    ) -> IssuedToken:
        """Issues an API token, which lasts 90 days by default. Its secret is returned only once. If
        the reply is lost, that secret is lost too, and a retry issues another token."""
        return await self._call(
            CREATE_TOKEN,
            subject=subject,
            issuer=issuer,
            tenant=tenant,
            role=role,
            name=name,
            expires_at=expires_at,
            never_expires=never_expires,
        )

    async def revoke_token(self, token_id: str) -> None:
        """Revokes an API token. Every gateway refuses it, and ends its watches, within about a
        second. The collectors' tokens that it enrolled are revoked with it. Revoking it again
        changes nothing."""
        await self._call(REVOKE_TOKEN, id=token_id)

    def tokens(self, *, tenant: str | None = None) -> Items[ApiToken]:
        """Lists the tenant's API tokens that are not revoked, including expired ones."""
        return self._every_page(lambda page: page.tokens, LIST_TOKENS, tenant=tenant)

    async def select_matter(
        self,
        *,
        owner: str | None = "",
        people: Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        former_labels: bool = False,
        text: str | None = "",
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Matter:
        """Lists the sessions of a legal matter, all as of one position in the log. For auditors and
        admins it includes deleted sessions. Read each with GetTranscript and GetEvidence, at its
        version."""
        return await self._query(
            SELECT_MATTER,
            owner=owner,
            people=people,
            labels=labels,
            former_labels=former_labels,
            text=text,
            since=since,
            until=until,
        )

    async def sign_matter(self, manifest_sha256: str) -> MatterSignature:
        """Records the hash of an export's manifest in the log, and returns the proof of that. If it
        fails with `not_signed_yet`, call it again; the hash is recorded only once."""
        return await self._call(SIGN_MATTER, manifest_sha256=manifest_sha256)

    async def get_memory(
        self,
        key: str,
        *,
        at_position: int | None = None,
        at_time: datetime | str | None = None,
        kind: Literal["fact", "skill"] | None = None,
        project: str | None = None,
        owner: str | None = "",
        revision: int | None = None,
    ) -> Revision:
        """Returns a memory key's present value, its value at a position or a time, or one revision
        by its number."""
        reply = await self._command(
            GET_MEMORY,
            at_position=at_position,
            at_time=at_time,
            key=key,
            kind=kind,
            project=project,
            owner=owner,
            revision=revision,
        )
        return reply.revision

    def memory(
        self,
        *,
        at_position: int | None = None,
        at_time: datetime | str | None = None,
        owner: str | None = "",
        project: str | None = None,
        kind: Literal["fact", "skill"] | None = None,
        removed: bool = False,
    ) -> Items[Revision]:
        """Lists each memory key's latest revision, with the newest first. With `removed`, keys that
        no longer have a value are included."""
        return self._every_page(
            lambda page: page.revisions,
            LIST_MEMORY,
            at_position=at_position,
            at_time=at_time,
            owner=owner,
            project=project,
            kind=kind,
            removed=removed,
        )

    def memory_history(
        self,
        key: str,
        *,
        kind: Literal["fact", "skill"] | None = None,
        project: str | None = None,
        owner: str | None = "",
    ) -> Items[Revision]:
        """Lists one memory key's revisions with the newest first."""
        return self._every_page(
            lambda page: page.revisions,
            LIST_REVISIONS,
            key=key,
            kind=kind,
            project=project,
            owner=owner,
        )

    async def memory_changes(
        self,
        *,
        owner: str | None = "",
        project: str | None = None,
        after: str | None = "",
        after_position: int | None = 0,
        wait_seconds: int | None = 0,
        page_size: int | None = 50,
    ) -> MemoryChanges:
        """Returns a page of revisions in the log's order, with none missing. Pass its `cursor` as
        `after` to continue."""
        return await self._call(
            READ_MEMORY_CHANGES,
            owner=owner,
            project=project,
            after=after,
            after_position=after_position,
            wait_seconds=wait_seconds,
            page_size=page_size,
        )

    async def brief_session(
        self,
        session_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
    ) -> Briefing:
        """Records which revisions of memory a session is given, and returns them. A session is
        briefed only once. Call this for an agent that no runner drives."""
        reply = await self._command(
            BRIEF_SESSION,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
        )
        return reply.briefing

    async def briefing(self, session_id: str) -> Briefing:
        """Returns what a session's agents are told before the session's own history."""
        reply = await self._command(GET_BRIEFING, session_id=session_id)
        return reply.briefing

    async def plan_consolidation(
        self,
        project: str | None = "",
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        owner: str | None = "",
    ) -> Proposal | None:
        """Stages the removal of a project's exact duplicates, if it has any. No model is asked."""
        reply = await self._command(
            PLAN_CONSOLIDATION,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            project=project,
            owner=owner,
        )
        return reply.proposal

    async def decide_proposal(
        self,
        proposal_id: str,
        decision: Literal["approve", "reject", "undo"],
        *,
        expected_version: int,
        reason: str,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
    ) -> Proposal:
        """Approves, rejects or undoes a proposal, together with its revisions in one commit. An
        approved proposal becomes `promoted`, or `conflicted` if the memory has changed since it was
        staged. A stale decision fails with `proposal_conflict`."""
        reply = await self._command(
            DECIDE_PROPOSAL,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            proposal_id=proposal_id,
            decision=decision,
            expected_version=expected_version,
            reason=reason,
        )
        return reply.proposal

    async def get_proposal(
        self,
        proposal_id: str,
        *,
        at_position: int | None = None,
        at_time: datetime | str | None = None,
        at_version: int | None = None,
    ) -> Proposal:
        """Returns a proposal with its evidence and its decisions, as it is now or was in the
        past."""
        reply = await self._command(
            GET_PROPOSAL,
            at_position=at_position,
            at_time=at_time,
            at_version=at_version,
            proposal_id=proposal_id,
        )
        return reply.proposal

    def proposals(
        self,
        *,
        owner: str | None = "",
        id_prefix: str | None = "",
        states: Sequence[Literal["staged", "rejected", "promoted", "conflicted", "undone"]]
        | None = None,
        project: str | None = None,
    ) -> Items[Proposal]:
        """Lists proposals with the newest first. An empty `project` means the person's own
        memory."""
        return self._every_page(
            lambda page: page.proposals,
            LIST_PROPOSALS,
            owner=owner,
            id_prefix=id_prefix,
            states=states,
            project=project,
        )

    async def review_policy(self) -> ReviewPolicy:
        """Returns the tenant's review policy."""
        return await self._call(GET_REVIEW_POLICY)

    async def set_review_policy(
        self,
        *,
        separate_approver: bool | None = None,
        add_reviewers: Sequence[str] | None = None,
        remove_reviewers: Sequence[str] | None = None,
        reflect_with: Choices | Mapping[str, Any] | None = None,
    ) -> ReviewPolicy:
        """Changes the tenant's review policy. An absent field is unchanged, and an empty
        `reflect_with` turns automatic reflection off."""
        return await self._call(
            SET_REVIEW_POLICY,
            separate_approver=separate_approver,
            add_reviewers=add_reviewers,
            remove_reviewers=remove_reviewers,
            reflect_with=reflect_with,
        )

    async def retry_attempt(
        self,
        attempt_id: str,
        *,
        expected_version: int,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        **choices: Unpack[Choosing],
    ) -> Attempt:
        """Runs an attempt again, in a new session, if it failed or found nothing."""
        reply = await self._command(
            RETRY_ATTEMPT,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            attempt_id=attempt_id,
            expected_version=expected_version,
            **with_choices(choices),
        )
        return reply.attempt

    async def abandon_attempt(
        self,
        attempt_id: str,
        *,
        expected_version: int,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
    ) -> Attempt:
        """Gives up an attempt that is running or has failed."""
        reply = await self._command(
            ABANDON_ATTEMPT,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            attempt_id=attempt_id,
            expected_version=expected_version,
        )
        return reply.attempt

    async def get_attempt(
        self,
        attempt_id: str,
        *,
        at_position: int | None = None,
        at_time: datetime | str | None = None,
        at_version: int | None = None,
    ) -> Attempt:
        """Returns an attempt with its proposals or the reason why it failed, as it is now or was in
        the past."""
        reply = await self._command(
            GET_ATTEMPT,
            at_position=at_position,
            at_time=at_time,
            at_version=at_version,
            attempt_id=attempt_id,
        )
        return reply.attempt

    def attempts(
        self,
        session_id: str | None = "",
        *,
        owner: str | None = "",
        id_prefix: str | None = "",
        states: Sequence[Literal["running", "proposed", "nothing", "failed", "abandoned"]]
        | None = None,
    ) -> Items[Attempt]:
        """Lists attempts with the newest first, optionally only those that read one session."""
        return self._every_page(
            lambda page: page.attempts,
            LIST_ATTEMPTS,
            owner=owner,
            id_prefix=id_prefix,
            states=states,
            session_id=session_id,
        )

    async def reparse_session(
        self, session_id: str, *, dry_run: bool = False, repository: str | None = ""
    ) -> Reparsed:
        """Maps a session's stored files again with the server's importers, and appends the
        corrections and the missing messages. Doing so twice changes nothing more."""
        return await self._command(
            REPARSE_SESSION, session_id=session_id, dry_run=dry_run, repository=repository
        )

    async def context_page(
        self,
        session_id: str,
        *,
        at_version: int | None = None,
        page_size: int | None = 50,
        page_token: str | None = "",
    ) -> ContextPage:
        """Returns a page of the model context that a fork at a version would start with, so that an
        agent can resume from there."""
        return await self._query(
            EXPORT_CONTEXT,
            session_id=session_id,
            at_version=at_version,
            page_size=page_size,
            page_token=page_token,
        )

    async def check_fork_point(
        self, id: str, version: int, recorded_at: datetime, *, owned_by: str | None = ""
    ) -> Literal["inherited", "removed", "not_owned", "unknown"]:
        """Tells an importer whether to store the history with which a resumed file begins."""
        reply = await self._call(
            CHECK_FORK_POINT, id=id, version=version, recorded_at=recorded_at, owned_by=owned_by
        )
        return reply.history

    async def search_page(
        self,
        text: str | None = "",
        *,
        session_id: str | None = "",
        page_size: int | None = 50,
        page_token: str | None = "",
        owner: str | None = "",
        within: Sequence[
            Literal["prompt", "answer", "reasoning", "tool_input", "tool_result", "original"]
        ]
        | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        regex: bool = False,
        labels: Mapping[str, str] | None = None,
        copies: bool = False,
    ) -> SearchPage:
        """Searches messages, tool calls and titles for words or a regular expression. One owner's
        words are ranked 1,000 matches at a time, and other hits come newest first."""
        return await self._query(
            SEARCH,
            text=text,
            session_id=session_id,
            page_size=page_size,
            page_token=page_token,
            owner=owner,
            within=within,
            since=since,
            until=until,
            regex=regex,
            labels=labels,
            copies=copies,
        )

    def search(
        self,
        text: str | None = "",
        *,
        session_id: str | None = "",
        owner: str | None = "",
        within: Sequence[
            Literal["prompt", "answer", "reasoning", "tool_input", "tool_result", "original"]
        ]
        | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        regex: bool = False,
        labels: Mapping[str, str] | None = None,
        copies: bool = False,
    ) -> Items[SearchHit]:
        """Searches messages, tool calls and titles for words or a regular expression. One owner's
        words are ranked 1,000 matches at a time, and other hits come newest first."""
        return self._every_page(
            lambda page: page.hits,
            SEARCH,
            text=text,
            session_id=session_id,
            owner=owner,
            within=within,
            since=since,
            until=until,
            regex=regex,
            labels=labels,
            copies=copies,
            page_size=50,
        )

    async def create_session(
        self,
        title: str | None = "",
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        key: str | None = "",
        kind: Literal["main", "subagent", "scheduled", "service", "replay", "debug", "state"]
        | None = None,
        parent_id: str | None = "",
        parent_key: str | None = "",
        spawn_call_id: str | None = "",
        project: str | None = "",
        runtime: str | None = None,
        harness: str | None = None,
        harness_session_id: str | None = "",
        provider: str | None = None,
        model: str | None = "",
        reasoning_effort: str | None = None,
        labels: Mapping[str, str] | None = None,
        meta: str | None = "",
        occurred_at: datetime | None = None,
        owner: str | None = "",
        resumed_from: ForkPoint | Mapping[str, Any] | None = None,
    ) -> SessionRow:
        """Creates a session. If the caller already has a session with the given `key`, returns that
        one instead."""
        reply = await self._command(
            CREATE_SESSION,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            key=key,
            title=title,
            kind=kind,
            parent_id=parent_id,
            parent_key=parent_key,
            spawn_call_id=spawn_call_id,
            project=project,
            runtime=runtime,
            harness=harness,
            harness_session_id=harness_session_id,
            provider=provider,
            model=model,
            reasoning_effort=reasoning_effort,
            labels=labels,
            meta=meta,
            occurred_at=occurred_at,
            owner=owner,
            resumed_from=resumed_from,
        )
        return reply.session

    async def update_session(
        self,
        session_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        title: str | None = None,
        archived: bool | None = None,
        labels: Mapping[str, str] | None = None,
        meta: str | None = None,
        add_labels: Mapping[str, str] | None = None,
        remove_labels: Sequence[str] | None = None,
    ) -> SessionRow:
        """Changes a session's title, labels, metadata or archived flag. An absent field is
        unchanged, and an empty one is cleared."""
        reply = await self._command(
            UPDATE_SESSION,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            title=title,
            archived=archived,
            labels=labels,
            meta=meta,
            add_labels=add_labels,
            remove_labels=remove_labels,
        )
        return reply.session

    async def fork_session(
        self,
        session_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        at_version: int | None = None,
        title: str | None = "",
    ) -> SessionRow:
        """Starts a session that shares this one's history up to a version. Nothing is copied."""
        reply = await self._command(
            FORK_SESSION,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            at_version=at_version,
            title=title,
        )
        return reply.session

    async def clear_session(
        self,
        session_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
    ) -> SessionRow:
        """Cancels the session's run, and returns an empty successor with the same settings."""
        reply = await self._command(
            CLEAR_SESSION,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
        )
        return reply.session

    async def delete_session(self, session_id: str, *, expected_version: int | None = None) -> None:
        """Hides a session and its subagents, and destroys their keys once no fork needs them. A
        collected session is hidden only from its owner, unless an admin deletes it. Deleting twice
        is not an error."""
        await self._command(
            DELETE_SESSION, session_id=session_id, expected_version=expected_version
        )

    async def list_sessions(
        self,
        *,
        at_position: int | None = None,
        at_time: datetime | str | None = None,
        page_size: int | None = 50,
        page_token: str | None = "",
        kinds: Sequence[
            Literal["main", "subagent", "scheduled", "service", "replay", "debug", "state"]
        ]
        | None = None,
        states: Sequence[
            Literal["idle", "queued", "running", "awaiting", "completed", "failed", "cancelled"]
        ]
        | None = None,
        harness: str | None = "",
        model: str | None = "",
        project: str | None = "",
        labels: Mapping[str, str] | None = None,
        parent_id: str | None = "",
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        archived: Literal["exclude", "include", "only"] | None = "exclude",
        tool: str | None = "",
        failed_tool: str | None = "",
        stop_reason: str | None = "",
        trace_id: str | None = "",
        id_prefix: str | None = "",
        owner: str | None = "",
        service_id: str | None = "",
        given: str | None = "",
        active_since: datetime | None = None,
        active_until: datetime | None = None,
        scores: Sequence[str] | None = None,
        scored_by: Literal["anyone", "person", "model"] | None = "anyone",
    ) -> SessionPage:
        """Lists the sessions that match every filter, with the most recently active first."""
        return await self._query(
            LIST_SESSIONS,
            at_position=at_position,
            at_time=at_time,
            page_size=page_size,
            page_token=page_token,
            kinds=kinds,
            states=states,
            harness=harness,
            model=model,
            project=project,
            labels=labels,
            parent_id=parent_id,
            since=since,
            until=until,
            archived=archived,
            tool=tool,
            failed_tool=failed_tool,
            stop_reason=stop_reason,
            trace_id=trace_id,
            id_prefix=id_prefix,
            owner=owner,
            service_id=service_id,
            given=given,
            active_since=active_since,
            active_until=active_until,
            scores=scores,
            scored_by=scored_by,
        )

    def sessions(
        self,
        *,
        at_position: int | None = None,
        at_time: datetime | str | None = None,
        kinds: Sequence[
            Literal["main", "subagent", "scheduled", "service", "replay", "debug", "state"]
        ]
        | None = None,
        states: Sequence[
            Literal["idle", "queued", "running", "awaiting", "completed", "failed", "cancelled"]
        ]
        | None = None,
        harness: str | None = "",
        model: str | None = "",
        project: str | None = "",
        labels: Mapping[str, str] | None = None,
        parent_id: str | None = "",
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        archived: Literal["exclude", "include", "only"] | None = "exclude",
        tool: str | None = "",
        failed_tool: str | None = "",
        stop_reason: str | None = "",
        trace_id: str | None = "",
        id_prefix: str | None = "",
        owner: str | None = "",
        service_id: str | None = "",
        given: str | None = "",
        active_since: datetime | None = None,
        active_until: datetime | None = None,
        scores: Sequence[str] | None = None,
        scored_by: Literal["anyone", "person", "model"] | None = "anyone",
    ) -> Items[SessionRow]:
        """Lists the sessions that match every filter, with the most recently active first."""
        return self._every_page(
            lambda page: page.sessions,
            LIST_SESSIONS,
            at_position=at_position,
            at_time=at_time,
            kinds=kinds,
            states=states,
            harness=harness,
            model=model,
            project=project,
            labels=labels,
            parent_id=parent_id,
            since=since,
            until=until,
            archived=archived,
            tool=tool,
            failed_tool=failed_tool,
            stop_reason=stop_reason,
            trace_id=trace_id,
            id_prefix=id_prefix,
            owner=owner,
            service_id=service_id,
            given=given,
            active_since=active_since,
            active_until=active_until,
            scores=scores,
            scored_by=scored_by,
        )

    async def sources(self, session_id: str) -> list[SourceFile]:
        """Lists the files that a session was imported from, with the most recently imported
        last."""
        reply = await self._call(LIST_SOURCES, session_id=session_id)
        return reply.sources

    async def find_sources(self, keys: Sequence[str] | None = None) -> list[SessionSources]:
        """Finds many of the caller's sessions by key, and lists the files that each was imported
        from."""
        reply = await self._call(FIND_SOURCES, keys=keys)
        return reply.sessions

    async def import_sessions(
        self, sessions: Sequence[ImportedSession | Mapping[str, Any]] | None = None
    ) -> list[str]:
        """Creates many sessions, each with its first imported entries, in one commit. It leaves out
        a session whose key is in use, and one that was erased or whose parent was."""
        reply = await self._command(IMPORT_SESSIONS, sessions=sessions)
        return reply.session_ids

    def silent_runs(self) -> Items[SilentRun]:
        """Lists the caller's imported runs that have long been silent and have no end, so that an
        importer can end those whose files it has read."""
        return self._every_page(lambda page: page.runs, LIST_SILENT_RUNS)

    async def plan_cleanup(self) -> CleanupPlan:
        """Returns what the gateway's retention policy would delete in the caller's tenant. It
        changes nothing."""
        return await self._call(PLAN_CLEANUP)

    async def start_cleanup(self, plan_token: str) -> Cleanup:
        """Starts a planned cleanup, which the jobs role carries out. If anything that the plan was
        made from has changed, it fails with `plan_stale`. A repeated call returns the same
        cleanup."""
        reply = await self._call(START_CLEANUP, plan_token=plan_token)
        return reply.cleanup

    async def cleanup(self, cleanup_id: str) -> Cleanup:
        """Returns a cleanup's present state."""
        reply = await self._call(GET_CLEANUP, id=cleanup_id)
        return reply.cleanup

    async def cancel_cleanup(self, cleanup_id: str) -> Cleanup:
        """Stops a cleanup, which deletes nothing after this returns. What it has deleted stays
        deleted."""
        reply = await self._call(CANCEL_CLEANUP, id=cleanup_id)
        return reply.cleanup

    async def set_minimum_retention(self, days: int) -> MinimumRetention:
        """Sets how long the caller's tenant keeps every key. Within that time a delete only hides,
        and erasing takes an admin and a reason. It applies to existing data too."""
        return await self._call(SET_MINIMUM_RETENTION, days=days)

    async def minimum_retention(self) -> MinimumRetention:
        """Returns the minimum retention of the caller's tenant."""
        return await self._call(GET_MINIMUM_RETENTION)

    async def offer(
        self,
        runner: str,
        harnesses: Sequence[Harness | Mapping[str, Any]] | None = None,
        *,
        idle_session_ids: Sequence[str] | None = None,
        leaving: bool = False,
        stored_session_ids: Sequence[str] | None = None,
    ) -> list[str]:
        """Announces a runner's harnesses. The runner counts as offline unless it calls again within
        `offer_seconds`. The reply lists the idle sessions whose agents it should stop, and the
        stored sessions that have been erased."""
        reply = await self._call(
            OFFER,
            runner=runner,
            harnesses=harnesses,
            idle_session_ids=idle_session_ids,
            leaving=leaving,
            stored_session_ids=stored_session_ids,
        )
        return reply.session_ids

    async def claim_run(
        self,
        runner: str,
        harnesses: Sequence[str] | None = None,
        *,
        places: Mapping[str, str] | None = None,
        lease_seconds: int | None = 30,
        session_id: str | None = "",
        wait: bool = False,
    ) -> Assignment | None:
        """Leases the oldest queued run that a runner can take. Large bodies stay in their blobs."""
        reply = await self._call(
            CLAIM_RUN,
            runner=runner,
            harnesses=harnesses,
            places=places,
            lease_seconds=lease_seconds,
            session_id=session_id,
            wait=wait,
        )
        return reply.assignment

    async def poll_run(self, session_id: str, lease: int, *, after: int | None = 0) -> Orders:
        """Renews a runner's lease, and waits briefly for instructions that are newer than
        `after`."""
        return await self._call(POLL_RUN, session_id=session_id, lease=lease, after=after)

    async def finish_turn(
        self,
        session_id: str,
        lease: int,
        outcome: Literal["completed", "failed", "cancelled"] | None = "completed",
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        stop_reason: str | None = None,
        error: str | None = "",
        retryable: bool = False,
    ) -> list[Message]:
        """Ends a runner's run. If steers are waiting, the run continues instead, and the steers are
        returned as the agent's next prompt."""
        reply = await self._command(
            FINISH_TURN,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            lease=lease,
            outcome=outcome,
            stop_reason=stop_reason,
            error=error,
            retryable=retryable,
        )
        return reply.prompt

    async def retract_steer(
        self,
        session_id: str,
        steer_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        run_id: str | None = None,
    ) -> RunReceipt:
        """Takes back a steer that has not been delivered yet."""
        return await self._command(
            RETRACT_STEER,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            run_id=run_id,
            steer_id=steer_id,
        )

    async def cancel_run(
        self,
        session_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        run_id: str | None = None,
        subagent_id: str | None = "",
    ) -> RunReceipt:
        """Asks the agent to stop the run or one of its subagents, and drops the steers and
        interactions that are waiting."""
        return await self._command(
            CANCEL_RUN,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            run_id=run_id,
            subagent_id=subagent_id,
        )

    async def configure_session(
        self,
        session_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        run_id: str | None = None,
        **choices: Unpack[Choosing],
    ) -> RunReceipt:
        """Changes how a session runs. A new mode and new limits apply at once, and the other
        choices apply from the next run. A session is tied to the folder that it has run in; to
        untie it, name the same workspace again between runs."""
        return await self._command(
            CONFIGURE_SESSION,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            run_id=run_id,
            **with_choices(choices),
        )

    async def compact_session(
        self,
        session_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
    ) -> RunReceipt:
        """Queues a run in which the agent compacts its context."""
        return await self._command(
            COMPACT_SESSION,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
        )

    async def retry_run(
        self,
        session_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        run_id: str | None = None,
        **choices: Unpack[Choosing],
    ) -> RunReceipt:
        """Queues a new run with the last run's prompt, if that run failed and is retryable."""
        return await self._command(
            RETRY_RUN,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            run_id=run_id,
            **with_choices(choices),
        )

    async def close_session(
        self,
        session_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        run_id: str | None = None,
    ) -> RunReceipt:
        """Cancels the run and releases the agent. The history stays, and the session can be
        prompted again."""
        return await self._command(
            CLOSE_SESSION,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            run_id=run_id,
        )

    async def harnesses(self) -> list[Harness]:
        """Lists the harnesses that the tenant's runners offer."""
        reply = await self._call(LIST_HARNESSES)
        return reply.harnesses

    async def create_schedule(
        self,
        name: str | None = None,
        prompt: str | None = None,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        at: datetime | None = None,
        timeout_seconds: int | None = None,
        max_fires: int | None = None,
        misfire: Literal["catch_up", "skip"] | None = None,
        overlap: bool | None = None,
        retries: int | None = None,
        retry_seconds: int | None = None,
        carry_result: bool | None = None,
        origin_session_id: str | None = None,
        **choices: Unpack[Choosing],
    ) -> Schedule:
        """Creates a schedule, whose name must be unique for its owner. Give either `cron` with a
        `timezone`, or `at`. The mode is `plan` by default."""
        reply = await self._command(
            CREATE_SCHEDULE,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            name=name,
            prompt=prompt,
            cron=cron,
            timezone=timezone,
            at=at,
            timeout_seconds=timeout_seconds,
            max_fires=max_fires,
            misfire=misfire,
            overlap=overlap,
            retries=retries,
            retry_seconds=retry_seconds,
            carry_result=carry_result,
            origin_session_id=origin_session_id,
            **with_choices(choices),
        )
        return reply.schedule

    async def update_schedule(
        self,
        schedule_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        name: str | None = None,
        prompt: str | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        at: datetime | None = None,
        timeout_seconds: int | None = None,
        max_fires: int | None = None,
        misfire: Literal["catch_up", "skip"] | None = None,
        overlap: bool | None = None,
        retries: int | None = None,
        retry_seconds: int | None = None,
        carry_result: bool | None = None,
        origin_session_id: str | None = None,
        **choices: Unpack[Choosing],
    ) -> Schedule:
        """Changes a schedule and works out its next slot again. Its past fires stay. An absent
        field is unchanged, and zero or an empty string clears one."""
        reply = await self._command(
            UPDATE_SCHEDULE,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            schedule_id=schedule_id,
            expected_version=expected_version,
            name=name,
            prompt=prompt,
            cron=cron,
            timezone=timezone,
            at=at,
            timeout_seconds=timeout_seconds,
            max_fires=max_fires,
            misfire=misfire,
            overlap=overlap,
            retries=retries,
            retry_seconds=retry_seconds,
            carry_result=carry_result,
            origin_session_id=origin_session_id,
            **with_choices(choices),
        )
        return reply.schedule

    async def pause_schedule(
        self,
        schedule_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
    ) -> Schedule:
        """Stops future fires until the schedule is resumed. A fire that is already running goes
        on."""
        reply = await self._command(
            PAUSE_SCHEDULE,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            schedule_id=schedule_id,
            expected_version=expected_version,
        )
        return reply.schedule

    async def resume_schedule(
        self,
        schedule_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
    ) -> Schedule:
        """Resumes a paused schedule. The slots that passed during the pause do not fire."""
        reply = await self._command(
            RESUME_SCHEDULE,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            schedule_id=schedule_id,
            expected_version=expected_version,
        )
        return reply.schedule

    async def delete_schedule(
        self,
        schedule_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
    ) -> None:
        """Deletes a schedule and keeps its sessions. Deleting twice is not an error."""
        await self._command(
            DELETE_SCHEDULE,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            schedule_id=schedule_id,
            expected_version=expected_version,
        )

    async def fire_schedule(
        self,
        schedule_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
    ) -> Fire:
        """Fires a schedule now, even if it is paused. This changes no scheduled time, and does not
        count towards `max_fires`."""
        reply = await self._command(
            FIRE_SCHEDULE,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            schedule_id=schedule_id,
            expected_version=expected_version,
        )
        return reply.fire

    async def get_schedule(
        self,
        schedule_id: str | None = "",
        *,
        at_position: int | None = None,
        at_time: datetime | str | None = None,
        at_version: int | None = None,
        name: str | None = "",
    ) -> Schedule:
        """Returns a schedule by its id or its name, as it is now or was in the past."""
        reply = await self._command(
            GET_SCHEDULE,
            at_position=at_position,
            at_time=at_time,
            at_version=at_version,
            schedule_id=schedule_id,
            name=name,
        )
        return reply.schedule

    def schedules(self, *, owner: str | None = "", id_prefix: str | None = "") -> Items[Schedule]:
        """Lists schedules with the oldest first."""
        return self._every_page(
            lambda page: page.schedules, LIST_SCHEDULES, owner=owner, id_prefix=id_prefix
        )

    async def get_fire(self, schedule_id: str, number: int) -> Fire:
        """Returns one of a schedule's fires or skips by its number."""
        reply = await self._query(GET_FIRE, schedule_id=schedule_id, number=number)
        return reply.fire

    def fires(self, schedule_id: str) -> Items[Fire]:
        """Lists a schedule's fires and skips with the newest first."""
        return self._every_page(lambda page: page.fires, LIST_FIRES, schedule_id=schedule_id)

    async def preview_schedule(
        self,
        cron: str,
        *,
        timezone: str | None = "UTC",
        after: datetime | None = None,
        count: int | None = 5,
    ) -> list[datetime]:
        """Returns the next times at which a cron expression fires, according to the server's time
        zone data."""
        reply = await self._call(
            PREVIEW_SCHEDULE, cron=cron, timezone=timezone, after=after, count=count
        )
        return reply.times

    async def add_score(
        self,
        session_id: str,
        name: str,
        value: bool | int | float | str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        at_version: int | None = None,
        model_labelled: bool = False,
        note: str | None = "",
    ) -> Score:
        """Scores a session, or one of its events. It replaces the caller's earlier score of that
        name for the same session or event."""
        reply = await self._command(
            ADD_SCORE,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            name=name,
            at_version=at_version,
            model_labelled=model_labelled,
            value=value,
            note=note,
        )
        return reply.score

    async def withdraw_score(
        self,
        session_id: str,
        name: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
        at_version: int | None = None,
        model_labelled: bool = False,
        author: str | None = None,
    ) -> None:
        """Withdraws a score that the caller gave. An admin may withdraw anyone's."""
        await self._command(
            WITHDRAW_SCORE,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            session_id=session_id,
            expected_version=expected_version,
            name=name,
            at_version=at_version,
            model_labelled=model_labelled,
            author=author,
        )

    def scores(self, session_id: str) -> Items[Score]:
        """Lists a session's scores that are neither replaced nor withdrawn, oldest first."""
        return self._every_page(lambda page: page.scores, LIST_SCORES, session_id=session_id)

    def score_report(
        self,
        *,
        by: Sequence[Literal["model", "harness", "project", "day", "week", "month"]] | None = None,
        name: str | None = None,
        since: str | None = "",
        until: str | None = "",
        timezone: str | None = "",
        model: str | None = "",
        harness: str | None = "",
        project: str | None = "",
        owner: str | None = "",
    ) -> Items[ScoreSummary]:
        """Summarises the scores of many sessions in groups. Those of models and those of people are
        never in one row."""
        return self._every_page(
            lambda page: page.rows,
            GET_SCORE_REPORT,
            by=by,
            name=name,
            since=since,
            until=until,
            timezone=timezone,
            model=model,
            harness=harness,
            project=project,
            owner=owner,
            page_size=5000,
        )

    def secrets(
        self,
        *,
        owner: str | None = "",
        session_id: str | None = "",
        fingerprint: str | None = "",
        kind: str | None = "",
    ) -> Items[SecretRow]:
        """Lists where the scanner found a secret, with the newest first."""
        return self._every_page(
            lambda page: page.secrets,
            LIST_SECRETS,
            owner=owner,
            session_id=session_id,
            fingerprint=fingerprint,
            kind=kind,
        )

    async def purge_secret(
        self,
        fingerprint: str | None = "",
        *,
        text: str | None = "",
        owner: str | None = "",
        reason: str | None = "",
        wait_seconds: int | None = 20,
        even_if_common: bool = False,
    ) -> Purge:
        """Masks every copy of a secret or a text, which cannot be undone. The rest of each message
        stays readable, later imports are masked too, and a legal hold keeps its copies."""
        reply = await self._command(
            PURGE_SECRET,
            fingerprint=fingerprint,
            text=text,
            owner=owner,
            reason=reason,
            wait_seconds=wait_seconds,
            even_if_common=even_if_common,
        )
        return reply.purge

    async def purge_receipt(self, purge_id: str, *, wait_seconds: int | None = 0) -> Purge:
        """Returns a purge's present state. Once it has `completed_at` and a `checkpoint`, it serves
        as a receipt."""
        reply = await self._command(GET_PURGE, id=purge_id, wait_seconds=wait_seconds)
        return reply.purge

    async def lift_purge(self, purge_id: str) -> Purge:
        """Stops masking a purge's text in later imports. What was masked stays so. Only an admin
        may lift an admin's purge."""
        reply = await self._command(LIFT_PURGE, id=purge_id)
        return reply.purge

    async def server_info(self) -> ServerInfo:
        """Returns the server's version, its features, and how far each read model has got."""
        return await self._call(GET_SERVER_INFO)

    async def check_history(self, *, since: str | None = "") -> History:
        """Says whether the log still holds everything that it held at an earlier call. A client
        that remembers what it has sent uses this to learn that it must compare again."""
        return await self._command(CHECK_HISTORY, since=since)

    async def components(self) -> Components:
        """Lists the components of the process that answers, with the state of each. It needs the
        home's token."""
        return await self._call(LIST_COMPONENTS)

    async def reload(self) -> Changes:
        """Makes the process that answers read its configuration again. A refused reload changes
        nothing. It needs the home's token."""
        return await self._call(RELOAD)

    async def report_reload(
        self,
        process: str | None = "unnamed",
        generation: int | None = 0,
        *,
        started: Sequence[str] | None = None,
        stopped: Sequence[str] | None = None,
        refused: str | None = None,
    ) -> None:
        """Records a runner's reload of its configuration. A runner cannot write to the log."""
        await self._call(
            REPORT_RELOAD,
            generation=generation,
            started=started,
            stopped=stopped,
            process=process,
            refused=refused,
        )

    async def refresh_service(
        self,
        service_id: str,
        *,
        idempotency_key: str | None = "",
        trace_id: str | None = None,
        expected_version: int | None = None,
    ) -> Service:
        """Pins a service's context to the present version of its prototype session. If the context
        is a summary, the summary is made again."""
        reply = await self._command(
            REFRESH_SERVICE,
            idempotency_key=idempotency_key,
            trace_id=trace_id,
            service_id=service_id,
            expected_version=expected_version,
        )
        return reply.service

    async def delete_service(self, service_id: str, *, expected_version: int | None = None) -> None:
        """Deletes a service and keeps its sessions. Deleting twice is not an error."""
        await self._command(
            DELETE_SERVICE, service_id=service_id, expected_version=expected_version
        )

    async def get_service(
        self,
        service_id: str | None = "",
        *,
        at_position: int | None = None,
        at_time: datetime | str | None = None,
        at_version: int | None = None,
        name: str | None = "",
    ) -> Service:
        """Returns a service by its id or its name, as it is now or was in the past. Pass a
        session's `service_revision` as `at_version` to see the definition that it started with."""
        reply = await self._command(
            GET_SERVICE,
            at_position=at_position,
            at_time=at_time,
            at_version=at_version,
            service_id=service_id,
            name=name,
        )
        return reply.service

    def services(self, *, owner: str | None = "", id_prefix: str | None = "") -> Items[Service]:
        """Lists services with the newest first."""
        return self._every_page(
            lambda page: page.services, LIST_SERVICES, owner=owner, id_prefix=id_prefix
        )

    async def get_reply(
        self, service_id: str, request_id: str, *, wait_seconds: int | None = 0
    ) -> Reply:
        """Returns the reply to a message, to its sender only. It waits up to `wait_seconds` for the
        reply to be final."""
        reply = await self._command(
            GET_REPLY, service_id=service_id, request_id=request_id, wait_seconds=wait_seconds
        )
        return reply.reply
