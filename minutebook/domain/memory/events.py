"""The events of proposals, memory and reflection."""

from typing import Literal

from minutebook.domain.events import Content, Facts
from minutebook.domain.runs.choices import Choices
from minutebook.domain.session.events import EventRef, TextContent
from minutebook.domain.values import Model

MemoryKind = Literal["fact", "skill"]
Action = Literal["put", "remove", "keep"]
Cause = Literal["promoted", "undone", "archived", "rolled_back", "erased"]
AttemptOutcome = Literal["proposed", "nothing", "failed", "abandoned"]


class MemoryText(Content):
    """For a skill, its name, its body and its title."""

    key: str = ""
    value: str = ""
    description: str = ""


class TextWritten(Facts):
    """The words of one revision, proposed or in use. Their stream has a key to itself."""

    type = "memory.text_written"
    content_model = MemoryText

    proposal_id: str
    project: str | None = None
    slot: str


class ReasonGiven(Facts):
    """Why a key was archived or rolled back. It is a stream, so that it is erased with the key."""

    type = "memory.reason_given"
    content_model = TextContent


class Operation(Model):
    """`slot` is a keyed digest of the project, kind and key. `seen` is the text that it had."""

    action: Action
    kind: MemoryKind
    slot: str
    text: str | None = None
    seen: str | None = None


class CitedRef(EventRef):
    position: int
    leaf_hash: str


class ProposalStaged(Facts):
    """A change to the owner's memory, or to that of their `project`, waits for a decision.

    It creates the stream's key. The content is a note.
    """

    type = "proposal.staged"
    content_model = TextContent

    project: str | None = None
    operations: list[Operation]
    evidence: list[CitedRef]
    proposer: str
    attempt_id: str | None = None


class Decided(Facts):
    content_model = TextContent


class ProposalRejected(Decided):
    """The actor refused it. The content is their reason, as it is for each decision."""

    type = "proposal.rejected"


class ProposalPromoted(Decided):
    """The actor approved it, and these revisions were written in the same commit."""

    type = "proposal.promoted"

    revisions: list[EventRef] = []


class ProposalConflicted(Decided):
    """The actor approved it, but memory no longer had what it saw. Nothing was written."""

    type = "proposal.conflicted"


class ProposalUndone(Decided):
    """The actor took the promotion back, by these revisions."""

    type = "proposal.undone"

    revisions: list[EventRef] = []


class MemoryOpened(Facts):
    """The memory of an owner, or of one of their projects, began. It creates the stream's key."""

    type = "memory.opened"

    project: str | None = None


class MemoryRevised(Facts):
    """A key now has the words in the stream `text`, or none, in place of those in `replaced`.

    `number` counts the key's revisions, and `previous` is the version of the one before.
    """

    type = "memory.revised"

    kind: MemoryKind
    slot: str
    number: int
    cause: Cause
    text: str | None = None
    replaced: str | None = None
    previous: int | None = None
    proposal_id: str | None = None
    reason_id: str | None = None


class ReviewPolicySet(Facts):
    """The tenant's policy is now this."""

    type = "memory.policy_set"

    number: int = 0
    separate_approver: bool = False
    reviewers: list[str] = []
    reflect_with: Choices | None = None


class Tried(Facts):
    choices: Choices
    proposer: str
    session_id: str


class AttemptQueued(Tried):
    """A run is to look for proposals in a session as of a version, or else to consolidate memory.

    It creates the stream's key. `session_id` is the run's own session.
    """

    type = "reflection.queued"

    source: EventRef | None = None
    project: str | None = None


class AttemptRetried(Tried):
    """It has a new run, in a new session."""

    type = "reflection.retried"


class AttemptEnded(Facts):
    """The content explains a `failure`. `refused` counts candidates that looked like secrets."""

    type = "reflection.ended"
    content_model = TextContent

    outcome: AttemptOutcome
    failure: str | None = None
    proposals: list[str] = []
    refused: int = 0
