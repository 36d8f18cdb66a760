"""The client's methods for proposals and reflection."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from minutebook.api import options as o
from minutebook.api.proposals import REFLECT, STAGE_PROPOSAL, Attempt, Proposal
from minutebook.client.handwritten.base import Calls
from minutebook.domain.memory.commands import Citation, Proposed
from minutebook.domain.memory.events import MemoryKind

Cited = str | Citation | Mapping[str, Any]
"""A citation. A bare session id cites that session's last message."""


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
    ) -> Proposal:
        """Propose a memory for review. Repeating a proposal returns the first one.

        For a skill, `key`, `value` and `description` are its name, body and title.
        """
        words = {"key": key, "value": value, "description": description}
        operation = {**words, "kind": kind, "seen_revision": seen_revision}
        return await self.propose_plan([operation], evidence=evidence, **options)

    async def propose_plan(
        self,
        operations: Sequence[Proposed | Mapping[str, Any]],
        *,
        evidence: Cited | Sequence[Cited] = (),
        **options: Unpack[o.Proposing],
    ) -> Proposal:
        """Propose operations that apply atomically. A plan that removes a key needs no evidence."""
        several = [evidence] if isinstance(evidence, str | Citation | Mapping) else evidence
        cited = [{"session_id": it} if isinstance(it, str) else it for it in several]
        staged = await self._command(
            STAGE_PROPOSAL, operations=operations, evidence=cited, **options
        )
        return staged.proposal

    async def reflect(self, session_id: str, **options: Unpack[o.Reflecting]) -> Attempt:
        """Queue a run that reads the session and proposes memories from it."""
        return (
            await self._command(REFLECT, session_id=session_id, **o.with_choices(options))
        ).attempt

    async def reflect_on_memory(
        self, project: str = "", *, owner: str | None = None, **options: Unpack[o.Reflecting]
    ) -> Attempt:
        """Queue a run that proposes a plan to merge a project's overlapping memories."""
        subject = {"consolidate": True, "project": project, "owner": owner}
        return (await self._command(REFLECT, **subject, **o.with_choices(options))).attempt
