"""Methods that record and read sessions."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import computed_field

from minutebook.api.access import COLLECT, MANAGE, READ_ACROSS_TENANT, READ_BY_ID, with_collectors
from minutebook.api.base import AtPosition, AtVersion, Deleted, MessagesPage, Query, RowsPage
from minutebook.api.declarations import BY_HAND, DELETE, GET, PATCH, POST, ApiService, ClientCall
from minutebook.api.names import OwnerName
from minutebook.domain import limits
from minutebook.domain.messages import MessageRole, Original, Part, PlanStep, text_of
from minutebook.domain.runs.choices import Choices
from minutebook.domain.scores.values import TypedFilter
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
from minutebook.domain.values import Instant, Model, Name, at_most

Archived = Literal["exclude", "include", "only"]


class UsageTotals(Model):
    """Sums of the reported usage. `unreported` names the fields that were never reported."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float = 0.0
    unreported: list[str] = []
    cache_write_1h_tokens: int | None = None
    """The part of cache_write_tokens that lasts an hour. If it was never reported, it is absent,
    and `unreported` does not name it.
    """
    unreported_responses: int = 0
    """At least this many responses are missing from these sums, wholly or in part."""


class Action(Model):
    name: str
    allowed: bool = False
    reason: str | None = None
    """If the action is not allowed, a stable code that says why."""


class SessionRow(Model):
    """A session's summary. Its counts and usage leave out inherited messages.

    A collector is given only the session's id, owner, kind, state, version, times and `erased`.
    """

    id: str
    kind: Kind
    title: str = ""
    title_source: TitleSource | None = None
    state: State
    version: int
    parent_id: str | None = None
    relation: Relation | None = None
    """How the session relates to its parent: fork, successor, subagent or debug."""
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
    owner_name: OwnerName = None
    erased: bool = False
    """Whether the session's content was erased. If so, it accepts no command except a delete."""
    choices: Choices | None = None
    """How the session runs. It is absent until the session has been prompted or configured."""
    branch: str | None = None
    """The git branch of the session's workspace when its last run began or ended."""
    revision: str | None = None
    steer_ids: list[str] = []
    """The ids of the steers that are waiting to be delivered."""
    interaction_ids: list[str] = []
    schedule_id: str | None = None
    """The schedule that started this session, if any."""
    service_id: str | None = None
    """The service that started this session, if any."""
    service_revision: int | None = None
    """The version of that service's definition when it started this session."""
    attempt_id: str | None = None
    """The reflection attempt that this session runs, if any."""
    as_of: datetime | None = None
    """For a query about the past, the time that the answer describes."""
    replay_left: int = 0
    """The number of turns that a replay has yet to send."""
    deleted: bool = False
    """Whether the session is deleted, but kept for auditors and admins, because it is collected or
    under a legal hold. In a list as of a past time, a row that is both deleted and `erased` is a
    placeholder with no content.
    """
    collected: bool = False
    """Whether a collector brought the session, so that only an admin may erase or redact it."""
    spend_usd: float | None = None
    """The reported cost where there is one, and otherwise the price of each request on its day.
    It is absent if none of the usage has either.
    """
    unpriced_tokens: int = 0
    """The tokens that spend_usd leaves out, because they have no reported cost and no price."""


class Message(Model):
    """A message as a view shows it."""

    id: str
    parent_id: str | None = None
    role: MessageRole
    parts: list[Part] = []
    session_id: str
    """The session that stores the message, which is an ancestor if a fork inherited it."""
    version: int
    """The message's version in the session that stores it."""
    position: int
    occurred_at: datetime
    run_id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    summary: bool = False
    """Whether the message is the summary that a compaction produced."""
    injected: bool = False
    """Whether the harness wrote the message in the user's name."""
    inherited: bool = False
    abandoned: bool = False
    """Whether a rewind took the message off the active branch."""
    compacted: bool = False
    """Whether the message is on the active branch, but was compacted out of the model's context."""
    streaming: bool = False
    """Whether the message is still being streamed, so that more chunks may follow."""
    erased: bool = False
    untrusted: bool = False
    """Whether the message came through a service's channel. The agent gets it fenced as data."""
    original: Original | None = None
    """The message's original bytes. They are present only if the request set `originals`."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def text(self) -> str:
        return text_of(self.parts)

    @property
    def is_prompt(self) -> bool:
        """Whether the user wrote the message, so that it is a turn's prompt or part of it."""
        answers = any(part.type == "tool_result" for part in self.parts)
        return self.role == "user" and not (self.injected or answers)


class SessionResult(Model):
    session: SessionRow
    """The session that was created or changed. After a clear, it is the successor."""
    token: str
    created: bool = False
    """Whether a session was created. It is false if one with the given key already existed."""


class Receipt(Model):
    session_id: str
    version: int
    position: int
    token: str
    message_ids: list[str] = []
    """The ids of the messages that the append added, in order."""
    run_id: str | None = None
    """The run that the append's last event belongs to."""
    messages: list[Message] = []
    """The messages that the request's `read` field asked for."""


class AsOf(AtVersion, Query):
    session_id: Name = ""


class GetSession(AsOf):
    key: Name = ""
    """The key that the session was created with. Give this instead of session_id."""


class FoundSession(Model):
    session: SessionRow
    epoch: str = ""
    """The log's current epoch. A copy of the session from another epoch may hold events that the
    log has since lost.
    """


class ListSessions(AtPosition, Query):
    """Filters combine with AND, and apply before paging."""

    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    kinds: Annotated[list[Kind], at_most(limits.FILTER_VALUES)] = []
    states: Annotated[list[State], at_most(limits.FILTER_VALUES)] = []
    harness: Name = ""
    model: Name = ""
    """Selects the sessions that used this model at any point."""
    project: Name = ""
    labels: Annotated[dict[Name, Name], at_most(limits.LABELS)] = {}
    """Selects the sessions that have all of these labels. An empty value matches any value."""
    parent_id: Name = ""
    since: Instant | None = None
    """Bounds on the last activity: since is included and until is not."""
    until: Instant | None = None
    archived: Archived = "exclude"
    """Whether to list archived sessions: exclude (the default), include or only. Another owner's
    sessions under a legal hold are never excluded.
    """
    tool: Name = ""
    failed_tool: Name = ""
    """Selects the sessions in which this tool failed. Give * for any tool."""
    stop_reason: Name = ""
    trace_id: Name = ""
    id_prefix: Name = ""
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, if the caller's role allows that."""
    service_id: Name = ""
    given: Name = ""
    """Selects the sessions that were given the revision of memory with this id."""
    active_since: Instant | None = None
    """Selects the sessions that have a message at or after active_since and before active_until,
    going by the messages' own times. Either bound may be left out.
    """
    active_until: Instant | None = None
    scores: Annotated[list[TypedFilter], at_most(limits.FILTER_VALUES)] = []
    """Selects the sessions that have a score for each of these. Write one as NAME for any value, or
    as NAME, then one of = != < <= > >=, then a value, as in quality<3.
    """
    scored_by: Literal["anyone", "person", "model"] = "anyone"
    """Whose scores the filter `scores` looks at."""


class SessionPage(Model):
    sessions: list[SessionRow] = []
    next_page_token: str = ""
    total: int = 0
    """The number of matching sessions on all pages together, when the first page was read."""
    as_of: datetime | None = None
    """For a query about the past, the time that the answer describes."""


class GetTranscript(AsOf):
    view: View = "transcript"
    backward: bool = False
    """Whether to page from the end. Each page still has its oldest message first."""
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    export: bool = False
    """Whether to record this read in the audit log as an export."""
    originals: bool = False
    """Whether to return each message's original bytes too."""


class TranscriptPage(Model):
    messages: list[Message] = []
    next_page_token: str = ""
    version: int
    """The version of the session that this page and all later pages show."""
    as_of: datetime | None = None
    """For a query about the past, the time that the answer describes."""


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
    access=COLLECT,
    target=None,
    client=ClientCall(positional=["title"], gives="session"),
)

APPEND = SESSIONS.method(
    Append,
    Receipt,
    POST("/sessions/{session_id}/events"),
    doc="Records entries as one atomic batch, and can read the session's last messages back.",
    access=COLLECT,
    target="session_id",
    audits_reply=False,
    client=BY_HAND,
)

APPEND_STREAM = SESSIONS.two_way_stream(
    "AppendStream",
    doc="Carries many appends on one stream. Each succeeds or fails alone, and appends with "
    "the same `session_id` keep their order.",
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
    "A collected session is hidden only from its owner, unless an admin deletes it. Deleting "
    "twice is not an error.",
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
    access=with_collectors(READ_BY_ID),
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
