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
    """What the key had when this was staged."""
    seen_description: str = ""
    overtaken: bool = False
    """The proposal waits or is conflicted, and the key now has something else."""
    erased: bool = False


class CitedEvent(Model):
    stream_id: str
    """A session or, for a plan, a memory."""
    version: int
    position: int
    leaf_hash: str
    type: str
    role: str = ""
    quote: str = ""
    """Its beginning, on one line."""
    erased: bool = False
    """It was erased, or its session deleted."""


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
    """Empty for the person's own memory."""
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
    """The instant that was asked for, or that of the version or position. Absent for the present.
    """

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
    """Otherwise it was there already."""


class Consolidation(Model):
    proposal: Proposal | None = None
    """Absent if there are no duplicates."""
    token: str = ""


class GetProposal(AtVersion):
    proposal_id: Name


class ListProposals(Listing):
    states: Annotated[list[ProposalState], at_most(limits.FILTER_VALUES)] = []
    project: Name | None = None
    """Empty for the person's own memory. If absent, all."""


class ProposalPage(Model):
    proposals: list[Proposal] = []
    next_page_token: str = ""


class GetReviewPolicy(Model):
    pass


class ReviewPolicy(Model):
    separate_approver: bool = False
    """Nobody approves what they proposed."""
    reviewers: list[str] = []
    """Principals who may read and decide the proposals of others."""
    reflect_with: Choices | None = None
    """What reflects on each completed run. With no harness, nothing does."""


class Revision(Model):
    id: str
    """What ListSessions takes as given."""
    project: str = ""
    """Empty for the person's own memory."""
    kind: MemoryKind
    key: str = ""
    value: str = ""
    description: str = ""
    revision: int
    """Counts within the key, from 1."""
    cause: Cause
    removed: bool = False
    """It leaves the key with no value."""
    erased: bool = False
    """Its words are gone."""
    proposal_id: str | None = None
    actor: str
    """Who approved, undid, archived or rolled back."""
    reason: str = ""
    position: int
    recorded_at: datetime
    as_of: datetime | None = None
    """The instant that was asked for, or that of the version or position. Absent for the present.
    """


class RevisionResult(Model):
    revision: Revision
    token: str = ""


class GetMemory(OfKey, AtPosition):
    revision: Count | None = None


class ListMemory(AtPosition):
    owner: Name = ""
    """Another owner's id, for a role that allows it."""
    project: Name | None = None
    """Empty for the person's own memory. If absent, every project is looked in."""
    kind: MemoryKind | None = None
    removed: bool = False
    """Also keys that have no value any more."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class ListRevisions(OfKey):
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class RevisionPage(Model):
    revisions: list[Revision] = []
    next_page_token: str = ""
    as_of: datetime | None = None
    """The instant that was asked for, or that of the version or position. Absent for the present.
    """


class ReadMemoryChanges(Model):
    owner: Name = ""
    """Another owner's id, for a role that allows it."""
    project: Name | None = None
    """Empty for the person's own memory. If absent, every project is looked in."""
    after: Name = ""
    """The cursor of the page before."""
    after_position: Count = 0
    wait_seconds: Count = 0
    """How long to wait for it, up to reply_seconds."""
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
    """A model gets the three texts in this order. The last two are fenced."""

    instruction: str = ""
    memory: str = ""
    context: str = ""
    revisions: list[Revision] = []
    left_out: int = 0
    """Active revisions that did not fit."""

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
    """Absent for a consolidation."""
    source_version: int | None = None
    project: str = ""
    session_id: str
    """The session of its latest run."""
    choices: Choices
    proposer: str
    tries: int = 0
    proposal_ids: list[str] = []
    refused: int = 0
    """Candidates that looked like credentials."""
    failure: str | None = None
    """malformed_answer, erased, or the run's stop reason."""
    error: str = ""
    created_at: datetime
    as_of: datetime | None = None
    """The instant that was asked for, or that of the version or position. Absent for the present.
    """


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
