"""Methods that stage and review proposals, and run the reflection that finds them."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import computed_field

from minutebook.api.access import ADMINISTER, MANAGE, READ, READ_ACROSS_TENANT, READERS, Access
from minutebook.api.base import AtVersion, Listing
from minutebook.api.declarations import BY_HAND, GET, PATCH, POST, ApiService, ClientCall
from minutebook.api.names import ActorName, NameOf, OwnerName
from minutebook.domain import limits
from minutebook.domain.memory.commands import (
    AbandonAttempt,
    DecideProposal,
    PlanConsolidation,
    Reflect,
    RetryAttempt,
    SetReviewPolicy,
    StageProposal,
)
from minutebook.domain.memory.events import Action, MemoryKind
from minutebook.domain.memory.state import AttemptState, ProposalState
from minutebook.domain.runs.choices import Choices
from minutebook.domain.values import Model, Name, at_most


class ProposedChange(Model):
    action: Action
    kind: MemoryKind
    key: str = ""
    value: str = ""
    description: str = ""
    seen_value: str | None = None
    """The value that the key had when the proposal was staged."""
    seen_description: str = ""
    overtaken: bool = False
    """Whether the key has changed since staging. Set only for a staged or conflicted proposal."""
    erased: bool = False


class CitedEvent(Model):
    stream_id: str
    """The id of the cited session or, for a plan, of a memory's stream."""
    version: int
    position: int
    leaf_hash: str
    type: str
    role: str = ""
    quote: str = ""
    """The beginning of the event's text, on one line."""
    erased: bool = False
    """Whether the event was erased or its session was deleted."""


class ProposalDecision(Model):
    state: ProposalState
    version: int
    actor: str
    actor_name: ActorName = None
    reason: str = ""
    decided_at: datetime


class Proposal(Model):
    id: str
    owner: str
    owner_name: OwnerName = None
    project: str = ""
    """The project that the memory belongs to. It is empty for the person's own memory."""
    state: ProposalState
    version: int
    operations: list[ProposedChange] = []
    evidence: list[CitedEvent] = []
    note: str = ""
    proposer: str
    proposer_name: Annotated[str | None, NameOf("proposer")] = None
    attempt_id: str | None = None
    decisions: list[ProposalDecision] = []
    erased: bool = False
    created_at: datetime
    as_of: datetime | None = None
    """For a query about the past, the time that the answer describes."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> Literal["fact", "skill", "plan"]:
        return self.operations[0].kind if len(self.operations) == 1 else "plan"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def key(self) -> str:
        return ", ".join(operation.key for operation in self.operations)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def value(self) -> str:
        return next((operation.value for operation in self.operations if operation.value), "")


class ProposalResult(Model):
    proposal: Proposal
    token: str = ""
    created: bool = False
    """Whether this call created the proposal, rather than finding an identical one."""


class Consolidation(Model):
    proposal: Proposal | None = None
    """The proposal to remove the duplicates. It is absent if there are none."""
    token: str = ""


class GetProposal(AtVersion):
    proposal_id: Name


class ListProposals(Listing):
    states: Annotated[list[ProposalState], at_most(limits.FILTER_VALUES)] = []
    project: Name | None = None
    """The project to list. Empty means the person's own memory, and absent means all projects."""


class ProposalPage(Model):
    proposals: list[Proposal] = []
    next_page_token: str = ""


class GetReviewPolicy(Model):
    pass


class ReviewPolicy(Model):
    separate_approver: bool = False
    """Whether a proposal must be approved by someone other than its proposer."""
    reviewers: list[str] = []
    """Principals who may read and decide the proposals of others."""
    reviewer_names: Annotated[list[str], NameOf("reviewers")] = []
    reflect_with: Choices | None = None
    """The agent that reflects on each completed run. With no harness, runs are not reflected on."""


class Attempt(Model):
    id: str
    owner: str
    owner_name: OwnerName = None
    state: AttemptState
    version: int
    source_session_id: str | None = None
    """The session that the attempt reflects on. It is absent for a consolidation."""
    source_version: int | None = None
    project: str = ""
    session_id: str
    """The session of the attempt's latest run."""
    choices: Choices
    proposer: str
    proposer_name: Annotated[str | None, NameOf("proposer")] = None
    tries: int = 0
    proposal_ids: list[str] = []
    refused: int = 0
    """The number of candidates that were dropped because they looked like credentials."""
    failure: str | None = None
    """Why the attempt failed: malformed_answer, erased, or the run's stop reason."""
    error: str = ""
    created_at: datetime
    as_of: datetime | None = None
    """For a query about the past, the time that the answer describes."""


class AttemptResult(Model):
    attempt: Attempt
    token: str = ""


class GetAttempt(AtVersion):
    attempt_id: Name


class ListAttempts(Listing):
    states: Annotated[list[AttemptState], at_most(limits.FILTER_VALUES)] = []
    session_id: Name = ""


class AttemptPage(Model):
    attempts: list[Attempt] = []
    next_page_token: str = ""


PROPOSALS = ApiService(
    "ProposalService", "proposals.proto", "Stages and reviews proposed changes to memory."
)

STAGE_PROPOSAL = PROPOSALS.method(
    StageProposal,
    ProposalResult,
    POST("/proposals"),
    doc="Stages a proposal for review. A duplicate returns the existing proposal. Text "
    "that looks like a credential is refused.",
    access=MANAGE,
    target=None,
    agent_grant="memory",
    client=BY_HAND,
)

PLAN_CONSOLIDATION = PROPOSALS.method(
    PlanConsolidation,
    Consolidation,
    POST("/memory/consolidate"),
    doc="Stages the removal of a project's exact duplicates, if it has any. No model is asked.",
    access=MANAGE,
    target=None,
    client=ClientCall(positional=["project"], gives="proposal"),
)

DECIDE_PROPOSAL = PROPOSALS.method(
    DecideProposal,
    ProposalResult,
    POST("/proposals/{proposal_id}/decide"),
    doc="Approves, rejects or undoes a proposal, together with its revisions in one commit. "
    "An approved proposal becomes `promoted`, or `conflicted` if the memory has changed "
    "since it was staged. A stale decision fails with `proposal_conflict`.",
    access=MANAGE._replace(reviewers=True),
    target="proposal_id",
    client=ClientCall(positional=["proposal_id", "decision"], gives="proposal"),
)

GET_PROPOSAL = PROPOSALS.method(
    GetProposal,
    ProposalResult,
    GET("/proposals/{proposal_id}"),
    doc="Returns a proposal with its evidence and its decisions, as it is now or was in the past.",
    access=READ._replace(reviewers=True),
    target="proposal_id",
    agent_grant="memory",
    client=ClientCall(gives="proposal"),
)

LIST_PROPOSALS = PROPOSALS.method(
    ListProposals,
    ProposalPage,
    GET("/proposals"),
    doc="Lists proposals with the newest first. An empty `project` means the person's own memory.",
    access=READ_ACROSS_TENANT._replace(reviewers=True),
    target=None,
    agent_grant="memory",
    client=ClientCall("proposals", each="proposals"),
)

GET_REVIEW_POLICY = PROPOSALS.method(
    GetReviewPolicy,
    ReviewPolicy,
    GET("/review-policy"),
    doc="Returns the tenant's review policy.",
    access=Access("read", READERS),
    client=ClientCall("review_policy"),
)

SET_REVIEW_POLICY = PROPOSALS.method(
    SetReviewPolicy,
    ReviewPolicy,
    PATCH("/review-policy"),
    doc="Changes the tenant's review policy. An absent field is unchanged, and an empty "
    "`reflect_with` turns automatic reflection off.",
    access=ADMINISTER,
    audits_reply=False,
)


REFLECTION = ApiService(
    "ReflectionService",
    "proposals.proto",
    "Asks an agent to find proposals in a session or a memory.",
)

REFLECT = REFLECTION.method(
    Reflect,
    AttemptResult,
    POST("/attempts"),
    doc="Queues a run that reads a session or a memory. What the run finds is staged for "
    "review, and never promoted by itself.",
    access=MANAGE,
    target="session_id",
    client=BY_HAND,
)

RETRY_ATTEMPT = REFLECTION.method(
    RetryAttempt,
    AttemptResult,
    POST("/attempts/{attempt_id}/retry"),
    doc="Runs an attempt again, in a new session, if it failed or found nothing.",
    access=MANAGE,
    target="attempt_id",
    client=ClientCall(positional=["attempt_id"], gives="attempt"),
)

ABANDON_ATTEMPT = REFLECTION.method(
    AbandonAttempt,
    AttemptResult,
    POST("/attempts/{attempt_id}/abandon"),
    doc="Gives up an attempt that is running or has failed.",
    access=MANAGE,
    target="attempt_id",
    client=ClientCall(positional=["attempt_id"], gives="attempt"),
)

GET_ATTEMPT = REFLECTION.method(
    GetAttempt,
    AttemptResult,
    GET("/attempts/{attempt_id}"),
    doc="Returns an attempt with its proposals or the reason why it failed, as it is now or "
    "was in the past.",
    access=READ,
    target="attempt_id",
    client=ClientCall(gives="attempt"),
)

LIST_ATTEMPTS = REFLECTION.method(
    ListAttempts,
    AttemptPage,
    GET("/attempts"),
    doc="Lists attempts with the newest first, optionally only those that read one session.",
    access=READ_ACROSS_TENANT,
    target="session_id",
    client=ClientCall("attempts", positional=["session_id"], each="attempts"),
)
