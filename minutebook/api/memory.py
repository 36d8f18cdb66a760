"""The models of `ProposalService`, `MemoryService` and `ReflectionService`."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import computed_field

from minutebook.api.models import AtPosition, AtVersion, Listing, RowsPage, SessionRow
from minutebook.domain import limits
from minutebook.domain.memory.commands import OfKey
from minutebook.domain.memory.events import Action, Cause, MemoryKind
from minutebook.domain.memory.state import AttemptState, ProposalState
from minutebook.domain.runs.choices import Choices
from minutebook.domain.values import Count, Model, Name, at_most


class ProposedChange(Model):
    action: Action
    kind: MemoryKind
    key: str = ""
    value: str = ""
    description: str = ""
    seen_value: str | None = None
    seen_description: str = ""
    overtaken: bool = False
    erased: bool = False


class CitedEvent(Model):
    stream_id: str
    version: int
    position: int
    leaf_hash: str
    type: str
    role: str = ""
    quote: str = ""
    erased: bool = False


class ProposalDecision(Model):
    state: ProposalState
    version: int
    actor: str
    reason: str = ""
    decided_at: datetime


class Proposal(Model):
    id: str
    owner: str
    project: str = ""
    state: ProposalState
    version: int
    operations: list[ProposedChange] = []
    evidence: list[CitedEvent] = []
    note: str = ""
    proposer: str
    attempt_id: str | None = None
    decisions: list[ProposalDecision] = []
    erased: bool = False
    created_at: datetime
    as_of: datetime | None = None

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


class Consolidation(Model):
    proposal: Proposal | None = None
    token: str = ""


class GetProposal(AtVersion):
    proposal_id: Name


class ListProposals(Listing):
    states: Annotated[list[ProposalState], at_most(limits.FILTER_VALUES)] = []
    project: Name | None = None


class ProposalPage(Model):
    proposals: list[Proposal] = []
    next_page_token: str = ""


class GetReviewPolicy(Model):
    pass


class ReviewPolicy(Model):
    separate_approver: bool = False
    reviewers: list[str] = []
    reflect_with: Choices | None = None


class Revision(Model):
    id: str
    project: str = ""
    kind: MemoryKind
    key: str = ""
    value: str = ""
    description: str = ""
    revision: int
    cause: Cause
    removed: bool = False
    erased: bool = False
    proposal_id: str | None = None
    actor: str
    reason: str = ""
    position: int
    recorded_at: datetime
    as_of: datetime | None = None


class RevisionResult(Model):
    revision: Revision
    token: str = ""


class GetMemory(OfKey, AtPosition):
    revision: Count | None = None


class ListMemory(AtPosition):
    owner: Name = ""
    project: Name | None = None
    kind: MemoryKind | None = None
    removed: bool = False
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class ListRevisions(OfKey):
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class RevisionPage(Model):
    revisions: list[Revision] = []
    next_page_token: str = ""
    as_of: datetime | None = None


class ReadMemoryChanges(Model):
    owner: Name = ""
    project: Name | None = None
    after: Name = ""
    after_position: Count = 0
    wait_seconds: Count = 0
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE


class MemoryChanges(Model):
    revisions: list[Revision] = []
    cursor: str = ""
    more: bool = False


class Explanation(Model):
    """Why a key had a value, and which sessions were given it. The client puts it together."""

    revision: Revision
    proposal: Proposal | None = None
    sessions: list[SessionRow] = []


class GetBriefing(Model):
    session_id: Name


class Briefing(Model):
    instruction: str = ""
    memory: str = ""
    context: str = ""
    revisions: list[Revision] = []
    left_out: int = 0

    @property
    def texts(self) -> list[str]:
        """In the order in which a model is to get them."""
        return [text for text in (self.instruction, self.memory, self.context) if text]


class BriefingResult(Model):
    briefing: Briefing
    token: str = ""


class Attempt(Model):
    id: str
    owner: str
    state: AttemptState
    version: int
    source_session_id: str | None = None
    source_version: int | None = None
    project: str = ""
    session_id: str
    choices: Choices
    proposer: str
    tries: int = 0
    proposal_ids: list[str] = []
    refused: int = 0
    failure: str | None = None
    error: str = ""
    created_at: datetime
    as_of: datetime | None = None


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
