"""Methods that record, read and search sessions."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import computed_field

from minutebook.api.access import (
    EXPORT,
    MANAGE,
    READ,
    READ_ACROSS_TENANT,
    READ_BY_ID,
    RECORD,
)
from minutebook.api.base import (
    AtPosition,
    AtVersion,
    Deleted,
    MessagesPage,
    Query,
    RowsPage,
)
from minutebook.api.declarations import (
    BY_HAND,
    DELETE,
    GET,
    PATCH,
    POST,
    PUT,
    ApiService,
    ClientCall,
)
from minutebook.domain import limits
from minutebook.domain.messages import Blob, MessageRole, Original, Part, PlanStep, text_of
from minutebook.domain.runs.choices import Choices
from minutebook.domain.session.commands import (
    Append,
    ClearSession,
    CreateSession,
    DeleteSession,
    ForkSession,
    UpdateSession,
)
from minutebook.domain.session.events import Kind, Relation, TitleSource
from minutebook.domain.session.state import State
from minutebook.domain.session.views import View
from minutebook.domain.values import Count, Instant, Model, Name, Text, at_most

Archived = Literal["exclude", "include", "only"]


class UsageTotals(Model):
    """Sums of what was reported. `unreported` names the fields that nothing has reported."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float = 0.0
    unreported: list[str] = []


class Action(Model):
    name: str
    allowed: bool = False
    reason: str | None = None
    """A stable code, when it is not allowed."""


class SessionRow(Model):
    """Counts and usage are the session's own, without what it inherits."""

    id: str
    kind: Kind
    title: str = ""
    title_source: TitleSource | None = None
    state: State
    version: int
    parent_id: str | None = None
    relation: Relation | None = None
    """What it is to its parent: fork, successor, subagent or debug."""
    forked_at_version: int | None = None
    spawn_call_id: str | None = None
    successor_id: str | None = None
    project: str | None = None
    runtime: str | None = None
    harness: str | None = None
    harness_session_id: str | None = None
    provider: str | None = None
    model: str | None = None
    reasoning_effort: str | None = None
    run_id: str | None = None
    stop_reason: str | None = None
    message_count: int = 0
    tool_call_count: int = 0
    tool_result_count: int = 0
    open_call_ids: list[str] = []
    """Tool calls that have no result yet."""
    usage: UsageTotals
    created_at: datetime
    updated_at: datetime
    archived: bool = False
    labels: dict[str, str] = {}
    meta: str = ""
    first_preview: str = ""
    last_preview: str = ""
    plan: list[PlanStep] = []
    actions: list[Action] = []
    owner: str = ""
    erased: bool = False
    """Its content is gone, and it takes no command but a delete."""
    choices: Choices | None = None
    """Absent until it has been prompted or configured."""
    branch: str | None = None
    """Of its workspace's git checkout, when its last run began or ended."""
    revision: str | None = None
    steer_ids: list[str] = []
    """Those that wait."""
    interaction_ids: list[str] = []
    schedule_id: str | None = None
    """The schedule that it is a fire of."""
    service_id: str | None = None
    """The service that made it, and the version of that service's definition."""
    service_revision: int | None = None
    attempt_id: str | None = None
    """The attempt that it is the run of."""
    as_of: datetime | None = None
    """The instant that was asked for, or that of the version or position. Absent for the present.
    """
    replay_left: int = 0
    """The turns that a replay has still to send."""
    deleted: bool = False
    """It is deleted, and a legal hold keeps it for auditors and admins. With `erased`, it is a
    placeholder in a list of the past, which has the session's facts and none of its content.
    """


class Message(Model):
    """A message as a view shows it."""

    id: str
    parent_id: str | None = None
    role: MessageRole
    parts: list[Part] = []
    session_id: str
    """The session that holds it: an ancestor, for a message that a fork inherits."""
    version: int
    """Its version in that session."""
    position: int
    occurred_at: datetime
    run_id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    summary: bool = False
    """It is the summary that a compaction left."""
    injected: bool = False
    """The harness wrote it in the user's name."""
    inherited: bool = False
    abandoned: bool = False
    """It is off the active branch."""
    compacted: bool = False
    """It is on the active branch, and a compaction took it out of the model's context."""
    streaming: bool = False
    """More chunks may follow."""
    erased: bool = False
    untrusted: bool = False
    """It came through a service's channel, and reaches the agent fenced."""
    original: Original | None = None
    """Only if originals were asked for."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def text(self) -> str:
        return text_of(self.parts)

    @property
    def is_prompt(self) -> bool:
        """Whether it is the user's own, and so begins a turn or adds to its beginning."""
        answers = any(part.type == "tool_result" for part in self.parts)
        return self.role == "user" and not (self.injected or answers)


class SessionResult(Model):
    session: SessionRow
    """The successor."""
    token: str
    created: bool = False
    """False when the key already had a session."""


class Receipt(Model):
    session_id: str
    version: int
    position: int
    token: str
    message_ids: list[str] = []
    """Of the messages that it added, in order."""
    run_id: str | None = None
    """The run that its last event belongs to."""
    messages: list[Message] = []
    """What `read` asked for."""


class AsOf(AtVersion, Query):
    session_id: Name = ""


class GetSession(AsOf):
    key: Name = ""
    """Instead of session_id."""


class FoundSession(Model):
    session: SessionRow
    epoch: str = ""
    """The log's present epoch. A copy of the session from another epoch may have lost events."""


class ListSessions(AtPosition, Query):
    """Filters combine with AND, and apply before paging."""

    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    kinds: Annotated[list[Kind], at_most(limits.FILTER_VALUES)] = []
    states: Annotated[list[State], at_most(limits.FILTER_VALUES)] = []
    harness: Name = ""
    model: Name = ""
    """Used at any point in the session."""
    project: Name = ""
    labels: Annotated[dict[Name, Name], at_most(limits.LABELS)] = {}
    """An empty value matches any."""
    parent_id: Name = ""
    since: Instant | None = None
    """Bounds on the last activity: since is included and until is not."""
    until: Instant | None = None
    archived: Archived = "exclude"
    """exclude (the default), include or only. Another owner's held sessions are never excluded."""
    tool: Name = ""
    failed_tool: Name = ""
    """A tool's name, or * for any."""
    stop_reason: Name = ""
    trace_id: Name = ""
    id_prefix: Name = ""
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, for a role that allows it."""
    service_id: Name = ""
    given: Name = ""
    """The id of a revision of memory that the session was given."""


class SessionPage(Model):
    sessions: list[SessionRow] = []
    next_page_token: str = ""
    total: int = 0
    """Of every page."""
    as_of: datetime | None = None
    """The instant that was asked for, or that of the version or position. Absent for the present.
    """


class GetTranscript(AsOf):
    view: View = "transcript"
    backward: bool = False
    """Page from the end. Each page still has its oldest message first."""
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    export: bool = False
    """Record this read as an export."""
    originals: bool = False
    """Give each message's original bytes too."""


class TranscriptPage(Model):
    messages: list[Message] = []
    next_page_token: str = ""
    version: int
    """The version that this page, and those after it, show."""
    as_of: datetime | None = None
    """The instant that was asked for, or that of the version or position. Absent for the present.
    """


class Search(Query):
    text: Annotated[Text, at_most(limits.QUERY_CHARS)] = ""
    """Plain text. Every word must occur, and nothing in it is an operator."""
    session_id: Name = ""
    """Only this session."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    owner: Name = ""
    """Another owner's id, for a role that allows it."""


class Fragment(Model):
    """A run of a snippet, which either matched or did not."""

    text: str = ""
    matched: bool = False


class SearchHit(Model):
    session_id: str
    title: str = ""
    version: int
    message_id: str | None = None
    kind: str
    """title, file, tool_call, or the role of the message. Under a legal hold, also former_title."""
    fragments: list[Fragment] = []
    occurred_at: datetime
    deleted: bool = False
    """The session is deleted, and a legal hold keeps it."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def snippet(self) -> str:
        return "".join(fragment.text for fragment in self.fragments)


class SearchPage(Model):
    hits: list[SearchHit] = []
    next_page_token: str = ""


class GetBlobChunk(Model):
    session_id: Name
    blob: Blob
    number: Count = 0
    """From 0."""


class PutBlobChunk(GetBlobChunk):
    data: bytes = b""


class BlobProgress(Model):
    complete: bool = False
    """The session has the whole blob, so the remaining chunks need not be sent."""


class BlobChunk(Model):
    data: bytes = b""


class ListSources(Model):
    session_id: Name


class SourceFile(Model):
    """The latest generation of an imported file."""

    name: str
    path: str = ""
    generation: int
    size: int = 0
    """Bytes imported, without a torn last line."""
    sha256: str
    """Of those bytes."""
    head: str = ""
    side_file: bool = False
    version: int
    """The version that recorded all this."""
    tail_sha256: str = ""
    """Of the torn last line, which is empty if there is none."""


class Sources(Model):
    sources: list[SourceFile] = []
    """The most recently imported comes last."""


class ReadSource(Model):
    session_id: Name
    version: Count
    """A SourceFile's version."""
    after: Count = 0
    """The last page's next_after."""


class SourcePage(Model):
    originals: list[Original] = []
    next_after: int | None = None
    """Absent on the last page."""


SESSIONS = ApiService(
    "SessionService",
    "sessions.proto",
    "Records and reads sessions. A command returns a `token`, and a query that carries that "
    "token, or `latest`, never gives a stale answer.",
)

CREATE_SESSION = SESSIONS.method(
    CreateSession,
    SessionResult,
    POST("/sessions"),
    doc="Creates a session. If the caller already has a session with the given `key`, returns "
    "that one instead.",
    access=RECORD,
    target=None,
    client=ClientCall(positional=["title"], gives="session"),
)

APPEND = SESSIONS.method(
    Append,
    Receipt,
    POST("/sessions/{session_id}/events"),
    doc="Records entries as one atomic batch, and can read the session's last messages back.",
    access=RECORD,
    target="session_id",
    audits_reply=False,
    client=BY_HAND,
)

APPEND_STREAM = SESSIONS.two_way_stream(
    "AppendStream",
    doc="Carries many appends on one stream. Each succeeds or fails alone, and those to one "
    "session keep their order.",
)

UPDATE_SESSION = SESSIONS.method(
    UpdateSession,
    SessionResult,
    PATCH("/sessions/{session_id}"),
    doc="Changes a session's title, labels, metadata or archived flag. An absent field is "
    "unchanged, and an empty one is cleared.",
    access=MANAGE,
    target="session_id",
    client=ClientCall(gives="session"),
)

FORK_SESSION = SESSIONS.method(
    ForkSession,
    SessionResult,
    POST("/sessions/{session_id}/fork"),
    doc="Starts a session that shares this one's history up to a version. Nothing is copied.",
    access=MANAGE,
    target="session_id",
    client=ClientCall(gives="session"),
)

CLEAR_SESSION = SESSIONS.method(
    ClearSession,
    SessionResult,
    POST("/sessions/{session_id}/clear"),
    doc="Cancels the session's run, and returns an empty successor with the same settings.",
    access=MANAGE,
    target="session_id",
    client=ClientCall(gives="session"),
)

DELETE_SESSION = SESSIONS.method(
    DeleteSession,
    Deleted,
    DELETE("/sessions/{session_id}"),
    doc="Hides a session and its subagents, and destroys their keys once no fork needs them. "
    "Deleting twice is not an error.",
    access=MANAGE,
    target="session_id",
    audits_reply=False,
    client=ClientCall(gives=None),
)

GET_SESSION = SESSIONS.method(
    GetSession,
    FoundSession,
    GET("/sessions/{session_id}"),
    GET("/session-keys/{key:path}"),
    doc="Returns one session by its id or its key, as it is now or was at a version, a "
    "position or a time.",
    access=READ_BY_ID,
    target="session_id",
    agent_grant="one_session",
    client=BY_HAND,
)

LIST_SESSIONS = SESSIONS.method(
    ListSessions,
    SessionPage,
    GET("/sessions"),
    doc="Lists the sessions that match every filter, with the most recently active first.",
    access=READ_ACROSS_TENANT,
    target="service_id",
    agent_grant="sessions",
    client=[ClientCall(positional=[]), ClientCall("sessions", each="sessions")],
)

GET_TRANSCRIPT = SESSIONS.method(
    GetTranscript,
    TranscriptPage,
    GET("/sessions/{session_id}/transcript"),
    doc="Returns a page of a session's messages in one of the three views, as they are now or "
    "were in the past.",
    access=READ_BY_ID,
    target="session_id",
    agent_grant="one_session",
    client=BY_HAND,
)

SEARCH = SESSIONS.method(
    Search,
    SearchPage,
    GET("/search"),
    doc="Searches messages, tool calls and titles, and ranks the best hits first. Every word "
    "of the text must occur, and no word is an operator.",
    access=READ,
    target="session_id",
    agent_grant="one_session",
    client=[
        ClientCall("search_page", positional=["text"]),
        ClientCall(positional=["text"], each="hits"),
    ],
)

PUT_BLOB_CHUNK = SESSIONS.method(
    PutBlobChunk,
    BlobProgress,
    PUT("/sessions/{session_id}/blobs/{sha256}/{size}/{number}"),
    doc="Uploads 1 MiB of a blob. Upload the whole blob before the append that refers to it.",
    access=RECORD,
    target="session_id",
    audits_reply=False,
    client=BY_HAND,
)

GET_BLOB_CHUNK = SESSIONS.method(
    GetBlobChunk,
    BlobChunk,
    GET("/sessions/{session_id}/blobs/{sha256}/{size}/{number}"),
    doc="Downloads 1 MiB of a blob.",
    access=READ_BY_ID,
    target="session_id",
    agent_grant="one_session",
    client=BY_HAND,
)

LIST_SOURCES = SESSIONS.method(
    ListSources,
    Sources,
    GET("/sessions/{session_id}/sources"),
    doc="Lists the files that a session was imported from, with the most recently imported last.",
    access=READ,
    target="session_id",
    client=ClientCall("sources", gives="sources"),
)

READ_SOURCE = SESSIONS.method(
    ReadSource,
    SourcePage,
    GET("/sessions/{session_id}/sources/{version}"),
    doc="Returns a page of an imported file's original bytes.",
    access=EXPORT,
    target="session_id",
    client=BY_HAND,
)
