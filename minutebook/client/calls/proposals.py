"""The client's methods for proposals and reflection."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, Unpack

from minutebook.api import memory as m
from minutebook.api import methods
from minutebook.api import options as o
from minutebook.api.methods import Method
from minutebook.client.calls.base import Calls, every_page, with_key
from minutebook.client.items import Items
from minutebook.domain.memory.commands import Citation, Proposed
from minutebook.domain.memory.events import MemoryKind
from minutebook.domain.memory.state import AttemptState, ProposalState

Cited = str | Citation | Mapping[str, Any]
"""A session's id stands for its last message."""


class ProposalCalls(Calls):
    async def propose(
        self,
        key: str,
        value: str,
        *,
        evidence: Cited | Sequence[Cited],
        kind: MemoryKind = "fact",
        description: str = "",
        seen_revision: int | None = None,
        **options: Unpack[o.Proposing],
    ) -> m.Proposal:
        """Stage a fact, or a skill by its name, body and title. The same twice yields one."""
        words = {"key": key, "value": value, "description": description}
        operation = {**words, "kind": kind, "seen_revision": seen_revision}
        return await self.propose_plan([operation], evidence=evidence, **options)

    async def propose_plan(
        self,
        operations: Sequence[Proposed | Mapping[str, Any]],
        *,
        evidence: Cited | Sequence[Cited] = (),
        **options: Unpack[o.Proposing],
    ) -> m.Proposal:
        """Stage operations that apply whole or not at all. One that removes needs no evidence."""
        several = [evidence] if isinstance(evidence, str | Citation | Mapping) else evidence
        cited = [{"session_id": it} if isinstance(it, str) else it for it in several]
        staged = await self._write(
            methods.STAGE_PROPOSAL, operations=operations, evidence=cited, **with_key(options)
        )
        return staged.proposal

    async def plan_consolidation(
        self, project: str = "", *, owner: str | None = None
    ) -> m.Proposal | None:
        """Stage the removal of a project's exact duplicates, if it has any. No model is asked."""
        asked = with_key({"project": project, "owner": owner})
        return (await self._write(methods.PLAN_CONSOLIDATION, **asked)).proposal

    async def decide_proposal(
        self,
        proposal_id: str,
        decision: Literal["approve", "reject", "undo"],
        *,
        expected_version: int,
        reason: str,
        **options: Unpack[o.Once],
    ) -> m.Proposal:
        """An approval leaves it `promoted`, or `conflicted` if memory has changed under it."""
        asked = {"decision": decision, "expected_version": expected_version, "reason": reason}
        decided = await self._write(
            methods.DECIDE_PROPOSAL, proposal_id=proposal_id, **asked, **with_key(options)
        )
        return decided.proposal

    async def get_proposal(self, proposal_id: str, **when: Unpack[o.AsOf]) -> m.Proposal:
        """With its evidence and its decisions."""
        return (await self._call(methods.GET_PROPOSAL, proposal_id=proposal_id, **when)).proposal

    def proposals(
        self,
        *,
        states: Sequence[ProposalState] = (),
        project: str | None = None,
        **whose: Unpack[o.Listing],
    ) -> Items[m.Proposal]:
        """Newest first. An empty `project` is the person's own memory."""
        ask = partial(self._query, methods.LIST_PROPOSALS, states=states, project=project, **whose)
        return every_page(ask, lambda page: page.proposals)

    async def review_policy(self) -> m.ReviewPolicy:
        """The tenant's."""
        return await self._call(methods.GET_REVIEW_POLICY)

    async def set_review_policy(self, **changes: Unpack[o.PolicyChanges]) -> m.ReviewPolicy:
        """What is absent is unchanged. An empty `reflect_with` turns reflection by policy off."""
        return await self._call(methods.SET_REVIEW_POLICY, **changes)

    async def reflect(self, session_id: str, **options: Unpack[o.Reflecting]) -> m.Attempt:
        """Queue a run that reads the session and stages what it finds."""
        return await self._attempt(methods.REFLECT, session_id=session_id, **options)

    async def reflect_on_memory(
        self, project: str = "", *, owner: str | None = None, **options: Unpack[o.Reflecting]
    ) -> m.Attempt:
        """Queue a run that stages a plan to merge a project's overlapping memories."""
        subject = {"consolidate": True, "project": project, "owner": owner}
        return await self._attempt(methods.REFLECT, **subject, **options)

    async def retry_attempt(
        self, attempt_id: str, *, expected_version: int, **options: Unpack[o.Reflecting]
    ) -> m.Attempt:
        """Run it again, if it failed or found nothing."""
        which = {"attempt_id": attempt_id, "expected_version": expected_version}
        return await self._attempt(methods.RETRY_ATTEMPT, **which, **options)

    async def abandon_attempt(
        self, attempt_id: str, *, expected_version: int, **options: Unpack[o.Once]
    ) -> m.Attempt:
        """Give it up, if it is running or has failed."""
        which = {"attempt_id": attempt_id, "expected_version": expected_version}
        return (await self._write(methods.ABANDON_ATTEMPT, **which, **with_key(options))).attempt

    async def get_attempt(self, attempt_id: str, **when: Unpack[o.AsOf]) -> m.Attempt:
        """With its proposals, or the reason why it failed."""
        return (await self._call(methods.GET_ATTEMPT, attempt_id=attempt_id, **when)).attempt

    def attempts(
        self,
        session_id: str | None = None,
        *,
        states: Sequence[AttemptState] = (),
        **whose: Unpack[o.Listing],
    ) -> Items[m.Attempt]:
        """Newest first: all, or those on one session."""
        ask = partial(
            self._query, methods.LIST_ATTEMPTS, session_id=session_id, states=states, **whose
        )
        return every_page(ask, lambda page: page.attempts)

    async def _attempt(self, method: Method[Any, m.AttemptResult], /, **fields: Any) -> m.Attempt:
        return (await self._write(method, **with_key(o.with_choices(fields)))).attempt
