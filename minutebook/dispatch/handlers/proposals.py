"""What the proposal service's and the reflection service's methods do."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from minutebook.api.base import Listing
from minutebook.api.proposals import (
    ABANDON_ATTEMPT,
    DECIDE_PROPOSAL,
    GET_ATTEMPT,
    GET_PROPOSAL,
    GET_REVIEW_POLICY,
    LIST_ATTEMPTS,
    LIST_PROPOSALS,
    PLAN_CONSOLIDATION,
    REFLECT,
    RETRY_ATTEMPT,
    SET_REVIEW_POLICY,
    STAGE_PROPOSAL,
    AttemptPage,
    AttemptResult,
    Consolidation,
    GetAttempt,
    GetProposal,
    ListAttempts,
    ListProposals,
    ProposalPage,
    ProposalResult,
    ReviewPolicy,
)
from minutebook.commands.executor import Done
from minutebook.commands.memory.proposals import ProposalCommands
from minutebook.commands.memory.reflection import AttemptCommands
from minutebook.dispatch.handlers.base import Handlers, threaded
from minutebook.domain.events import Caller
from minutebook.domain.memory import commands as c
from minutebook.domain.memory.state import Attempt, Proposal
from minutebook.projections.engine.read_model import ModelView, ReadModel
from minutebook.projections.from_log import proposals
from minutebook.projections.inventory import listings
from minutebook.projections.query_support.owner_filter import naming_of
from minutebook.projections.query_support.past import as_of, dated
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import memories
from minutebook.stream import cursors


class Reviewing:
    def __init__(
        self,
        log: Log,
        commands: ProposalCommands,
        attempts: AttemptCommands,
        models: Mapping[str, ReadModel],
    ) -> None:
        self._log = log
        self._commands = commands
        self._attempts = attempts
        self._models = models

    def handlers(self) -> Handlers:
        commands, attempts = self._commands, self._attempts
        return {
            STAGE_PROPOSAL: partial(self._with_proposal, commands.stage),
            DECIDE_PROPOSAL: partial(self._with_proposal, commands.decide),
            PLAN_CONSOLIDATION: self._plan,
            GET_PROPOSAL: threaded(self._get_proposal),
            LIST_PROPOSALS: partial(self._listing, self._list_proposals),
            GET_REVIEW_POLICY: threaded(self._policy),
            SET_REVIEW_POLICY: self._set_policy,
            REFLECT: partial(self._with_attempt, attempts.reflect),
            RETRY_ATTEMPT: partial(self._with_attempt, attempts.retry),
            ABANDON_ATTEMPT: partial(self._with_attempt, attempts.abandon),
            GET_ATTEMPT: threaded(self._get_attempt),
            LIST_ATTEMPTS: partial(self._listing, self._list_attempts),
        }

    async def _with_proposal(
        self, command: Callable[..., Awaitable[Done[Proposal]]], caller: Caller, request: Any
    ) -> ProposalResult:
        proposal, events, token = await command(caller, request)
        row = await to_thread(proposals.row_of, self._log, proposal)
        created = bool(events) and events[0].version == 1
        return ProposalResult(proposal=row, token=token, created=created)

    async def _with_attempt(
        self, command: Callable[..., Awaitable[Done[Attempt]]], caller: Caller, request: Any
    ) -> AttemptResult:
        attempt, _, token = await command(caller, request)
        row = await to_thread(proposals.attempt_row, self._log, attempt)
        return AttemptResult(attempt=row, token=token)

    async def _plan(self, caller: Caller, command: c.PlanConsolidation) -> Consolidation:
        if (done := await self._commands.plan(caller, command)) is None:
            return Consolidation()
        row = await to_thread(proposals.row_of, self._log, done.state)
        return Consolidation(proposal=row, token=done.token)

    async def _set_policy(self, caller: Caller, command: c.SetReviewPolicy) -> ReviewPolicy:
        await self._commands.set_policy(caller, command)
        return await to_thread(self._policy, caller, command)

    def _policy(self, caller: Caller, _request: object) -> ReviewPolicy:
        policy = memories.policy(self._log, caller.tenant)
        return ReviewPolicy(**policy.model_dump(exclude={"number"}))

    def _get_proposal(self, caller: Caller, query: GetProposal) -> ProposalResult:
        found = as_of(self._log, self._log.owned(Proposal, caller, query.proposal_id), query)
        return ProposalResult(
            proposal=dated(self._log, proposals.row_of(self._log, found), query, found.position)
        )

    def _get_attempt(self, caller: Caller, query: GetAttempt) -> AttemptResult:
        found = as_of(self._log, self._log.owned(Attempt, caller, query.attempt_id), query)
        return AttemptResult(
            attempt=dated(self._log, proposals.attempt_row(self._log, found), query, found.position)
        )

    async def _listing(self, read: Callable[..., Any], caller: Caller, query: Listing) -> Any:
        position = await to_thread(cursors.position_of_token, self._log, query.token)
        model = await self._models["inventory"].at(position, caller)
        return await to_thread(read, model, caller, query)

    def _list_proposals(
        self, model: ModelView, caller: Caller, query: ListProposals
    ) -> ProposalPage:
        about = query.project and naming_of(self._log, caller).name(query.project)
        rows, more = listings.page(
            model, self._log, caller, Proposal, query, proposals.row_of, query.states, about
        )
        return ProposalPage(proposals=rows, next_page_token=more)

    def _list_attempts(self, model: ModelView, caller: Caller, query: ListAttempts) -> AttemptPage:
        about = self._log.session(caller, query.session_id).id if query.session_id else None
        rows, more = listings.page(
            model, self._log, caller, Attempt, query, proposals.attempt_row, query.states, about
        )
        return AttemptPage(attempts=rows, next_page_token=more)
