"""Methods that read and revise approved memory, and brief sessions with it."""

from datetime import datetime

from minutebook.api.access import (
    MANAGE,
    READ,
    READ_BY_ID,
    RECORD,
)
from minutebook.api.base import AtPosition, RowsPage
from minutebook.api.declarations import (
    BY_HAND,
    GET,
    POST,
    ApiService,
    ClientCall,
)
from minutebook.api.proposals import Proposal
from minutebook.api.sessions import SessionRow
from minutebook.domain import limits
from minutebook.domain.memory.commands import OfKey, ReviseMemory
from minutebook.domain.memory.events import Cause, MemoryKind
from minutebook.domain.runs.commands import BriefSession
from minutebook.domain.values import Count, Model, Name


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
    doc="Records which revisions of memory a session is given, once, and returns them. It is "
    "for an agent that no runner drives.",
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
