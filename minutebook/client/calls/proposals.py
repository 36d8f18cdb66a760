"""The client's methods for proposals and reflection."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from minutebook.api import options as o
from minutebook.api.proposals import (
    REFLECT,
    STAGE_PROPOSAL,
    Attempt,
    Proposal,
)
from minutebook.client.calls.base import Calls
from minutebook.domain.memory.commands import Citation, Proposed
from minutebook.domain.memory.events import MemoryKind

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
    ) -> Proposal:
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
    ) -> Proposal:
        """Stage operations that apply whole or not at all. One that removes needs no evidence."""
        several = [evidence] if isinstance(evidence, str | Citation | Mapping) else evidence
        cited = [{"session_id": it} if isinstance(it, str) else it for it in several]
        staged = await self._command(
            STAGE_PROPOSAL, operations=operations, evidence=cited, **options
        )
        return staged.proposal

    async def reflect(self, session_id: str, **options: Unpack[o.Reflecting]) -> Attempt:
        """Queue a run that reads the session and stages what it finds."""
        return (
            await self._command(REFLECT, session_id=session_id, **o.with_choices(options))
        ).attempt

    async def reflect_on_memory(
        self, project: str = "", *, owner: str | None = None, **options: Unpack[o.Reflecting]
    ) -> Attempt:
        """Queue a run that stages a plan to merge a project's overlapping memories."""
        subject = {"consolidate": True, "project": project, "owner": owner}
        return (await self._command(REFLECT, **subject, **o.with_choices(options))).attempt
