"""Methods that read and revise approved memory, and brief sessions with it."""

from datetime import datetime

from minutebook.api.access import MANAGE, READ, READ_BY_ID, RECORD
from minutebook.api.base import AtPosition, RowsPage
from minutebook.api.declarations import BY_HAND, GET, POST, ApiService, ClientCall
from minutebook.api.names import ActorName
from minutebook.api.proposals import Proposal
from minutebook.api.sessions import SessionRow
from minutebook.domain import limits
from minutebook.domain.memory.commands import OfKey, ReviseMemory
from minutebook.domain.memory.events import Cause, MemoryKind
from minutebook.domain.runs.commands import BriefSession
from minutebook.domain.values import Count, Model, Name


class Revision(Model):
    id: str
    """The revision's id. Pass it as `given` to ListSessions to find the sessions that got it."""
    project: str = ""
    """The project that the memory belongs to. It is empty for the person's own memory."""
    kind: MemoryKind
    key: str = ""
    value: str = ""
    description: str = ""
    revision: int
    """The revision's number within its key, counting from 1."""
    cause: Cause
    removed: bool = False
    """Whether this revision left the key with no value."""
    erased: bool = False
    """Whether the revision's text has been erased."""
    proposal_id: str | None = None
    actor: str
    """Who made the revision, by approving, undoing, archiving or rolling back."""
    actor_name: ActorName = None
    reason: str = ""
    position: int
    recorded_at: datetime
    as_of: datetime | None = None
    """For a query about the past, the time that the answer describes."""


class RevisionResult(Model):
    revision: Revision
    token: str = ""


class GetMemory(OfKey, AtPosition):
    revision: Count | None = None


class ListMemory(AtPosition):
    owner: Name = ""
    """The id of another owner to act for, if the caller's role allows that."""
    project: Name | None = None
    """The project. Empty means the person's own memory, and absent means every project."""
    kind: MemoryKind | None = None
    removed: bool = False
    """Whether to include keys that no longer have a value."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class ListRevisions(OfKey):
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class RevisionPage(Model):
    revisions: list[Revision] = []
    next_page_token: str = ""
    as_of: datetime | None = None
    """For a query about the past, the time that the answer describes."""


class ReadMemoryChanges(Model):
    owner: Name = ""
    """The id of another owner to act for, if the caller's role allows that."""
    project: Name | None = None
    """The project. Empty means the person's own memory, and absent means every project."""
    after: Name = ""
    """The cursor of the previous page."""
    after_position: Count = 0
    wait_seconds: Count = 0
    """How long to wait for a new revision, up to the limit reply_seconds."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE


class MemoryChanges(Model):
    revisions: list[Revision] = []
    cursor: str = ""
    more: bool = False


class Explanation(Model):
    """Why a key had a value, and which sessions were given it. The client assembles this."""

    revision: Revision
    proposal: Proposal | None = None
    sessions: list[SessionRow] = []


class GetBriefing(Model):
    session_id: Name


class Briefing(Model):
    """What an agent is given before a session's history: instruction, memory and context.

    The model gets the three texts in that order. Memory and context are each in a code fence.
    """

    instruction: str = ""
    memory: str = ""
    context: str = ""
    revisions: list[Revision] = []
    left_out: int = 0
    """The number of active revisions of memory that did not fit."""

    @property
    def texts(self) -> list[str]:
        """The texts that are not empty, in the order in which the model should get them."""
        return [text for text in (self.instruction, self.memory, self.context) if text]


class BriefingResult(Model):
    briefing: Briefing
    token: str = ""


MEMORY = ApiService(
    "MemoryService", "memory.proto", "Reads and revises approved memory, and gives it to sessions."
)

GET_MEMORY = MEMORY.method(
    GetMemory,
    RevisionResult,
    GET("/memory/value"),
    doc="Returns a memory key's present value, its value at a position or a time, or one "
    "revision by its number.",
    access=READ,
    target=None,
    agent_grant="memory",
    client=ClientCall(gives="revision"),
)

LIST_MEMORY = MEMORY.method(
    ListMemory,
    RevisionPage,
    GET("/memory"),
    doc="Lists each memory key's latest revision, with the newest first. With `removed`, keys "
    "that no longer have a value are included.",
    access=READ,
    target=None,
    agent_grant="memory",
    client=ClientCall("memory", each="revisions"),
)

LIST_REVISIONS = MEMORY.method(
    ListRevisions,
    RevisionPage,
    GET("/memory/revisions"),
    doc="Lists one memory key's revisions with the newest first.",
    access=READ,
    target=None,
    agent_grant="memory",
    client=ClientCall("memory_history", each="revisions"),
)

READ_MEMORY_CHANGES = MEMORY.method(
    ReadMemoryChanges,
    MemoryChanges,
    GET("/memory/changes"),
    doc="Returns a page of revisions in the log's order, with none missing. Pass its `cursor` "
    "as `after` to continue.",
    access=READ,
    target=None,
    client=ClientCall("memory_changes"),
)

REVISE_MEMORY = MEMORY.method(
    ReviseMemory,
    RevisionResult,
    POST("/memory/revisions"),
    doc="Archives a memory key, or rolls it back to an earlier approved value.",
    access=MANAGE,
    target=None,
    client=BY_HAND,
)

BRIEF_SESSION = MEMORY.method(
    BriefSession,
    BriefingResult,
    POST("/sessions/{session_id}/briefing"),
    doc="Records which revisions of memory a session is given, and returns them. A session is "
    "briefed only once. Call this for an agent that no runner drives.",
    access=RECORD,
    target="session_id",
    client=ClientCall(gives="briefing"),
)

GET_BRIEFING = MEMORY.method(
    GetBriefing,
    BriefingResult,
    GET("/sessions/{session_id}/briefing"),
    doc="Returns what a session's agents are told before the session's own history.",
    access=READ_BY_ID,
    target="session_id",
    client=ClientCall("briefing", gives="briefing"),
)
