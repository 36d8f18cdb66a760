"""Queries and answers. Each has a twin in `proto/`, whose comments describe the fields."""

from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import computed_field

from minutebook.domain import limits
from minutebook.domain.messages import Blob, MessageRole, Original, Part, PlanStep, text_of
from minutebook.domain.runs.choices import Choices
from minutebook.domain.session.events import Kind, Relation, TitleSource
from minutebook.domain.session.state import State
from minutebook.domain.session.views import View
from minutebook.domain.values import Count, Instant, Model, Name, Text, at_most, page_size

Phase = Literal["replay", "live"]
Archived = Literal["exclude", "include", "only"]
Dimension = Literal["day", "project", "model", "harness", "owner", "tool"]
DIMENSIONS: tuple[str, ...] = get_args(Dimension)
RowsPage = Annotated[int, page_size(limits.PAGE_ROWS)]
MessagesPage = Annotated[int, page_size(limits.PAGE_MESSAGES)]


class UsageTotals(Model):
    """Sums of what was reported. `unreported` names the fields that are zero because nothing was."""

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


class Deleted(Model):
    token: str


class Query(Model):
    token: Name = ""


class Listing(Query):
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, for a role that allows it."""
    id_prefix: Name = ""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class AtPosition(Model):
    at_position: Count | None = None
    """The inventory as it was then, without the sessions that are now deleted."""
    at_time: Instant | None = None
    """By recorded time."""


class AtVersion(AtPosition):
    at_version: Count | None = None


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


class EventRecord(Model):
    """Readers must pass over a type that they do not know."""

    epoch: str
    position: int
    stream_id: str
    version: int
    type: str
    schema_version: int
    recorded_at: datetime
    occurred_at: datetime
    tenant: str
    owner: str
    actor: str
    command_id: str
    run_id: str | None = None
    caused_by: int | None = None
    """The position of the event that caused this one."""
    trace_id: str | None = None
    key_commitment: str | None = None
    blobs: list[str] = []
    leaf_hash: str
    facts: dict[str, Any]
    """JSON objects, as docs/schemas describes them."""
    content: dict[str, Any] | None = None
    original: bytes | None = None
    """The inline bytes of the content's original."""
    erased: bool = False
    """It had content, which is gone."""


class ListEvents(Model):
    session_id: Name
    after_version: Count = 0
    types: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = []
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE


class EventPage(Model):
    events: list[EventRecord] = []
    """Empty after the last event."""


class ReadLog(Model):
    after: Name = ""
    """An earlier page's cursor. Empty reads from the beginning."""
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, for a role that allows it."""
    actor: Name = ""
    types: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = []
    session_id: Name = ""
    """The session's own events, and reads and exports of it."""
    since: Instant | None = None
    """Bounds on the recorded time: since is included and until is not."""
    until: Instant | None = None
    after_position: Count = 0
    """Where to begin, without a cursor."""
    export: bool = False
    """Record this read as an export."""


class LogPage(Model):
    events: list[EventRecord] = []
    """Header and facts only, so `erased` is never set."""
    cursor: str = ""
    """Stands after all that was looked at, even when the page is empty."""
    head: int = 0
    """The log's last position, whoever's event is there."""
    more: bool = False
    """The log goes on past the cursor. A filtered page may be empty and still have more."""


class WatchEvents(Model):
    session_id: Name = ""
    """Empty for all of the caller's sessions."""
    run_id: Name = ""
    after: Name = ""
    """A frame's cursor. Empty replays from the beginning."""
    from_now: bool = False
    """Without a cursor, skip the replay."""
    owner: Name = ""
    """Another owner's id, for a role that allows it."""


class Frame(Model):
    phase: Phase
    cursor: str
    event: EventRecord | None = None
    """Absent on the one frame that marks the turn to live."""


class Frames(Model):
    frames: list[Frame] = []


class GetUsage(Query):
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    by: Annotated[list[Dimension], at_most(limits.FILTER_VALUES)] = []
    """Some of day, project, model, harness, owner and tool. With none, there is only the total."""
    since: Name = ""
    """Days in UTC, as YYYY-MM-DD: since is included and until is not."""
    until: Name = ""
    day: Name = ""
    project: Name = ""
    model: Name = ""
    harness: Name = ""
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, for a role that allows it."""
    tool: Name = ""
    """Leaves only tool calls: tokens, cost and runs have no tool."""


class UsageRow(Model):
    """A name is absent if it was not grouped by or is not known, and an amount if nothing reported
    it.
    """

    day: str | None = None
    project: str | None = None
    model: str | None = None
    harness: str | None = None
    owner: str | None = None
    tool: str | None = None
    input_tokens: int | None = None
    """Token counts stop at 2^63 - 1."""
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    """The nearest double to an exact sum of nano-dollars."""
    runs: int = 0
    failed_runs: int = 0
    tool_calls: int = 0
    failed_tool_calls: int = 0


class UsagePage(Model):
    rows: list[UsageRow] = []
    """Ordered by the dimensions of `by`."""
    next_page_token: str = ""
    total: UsageRow
    """Of every page."""


class GetServerInfo(Model):
    pass


class ProjectionStatus(Model):
    name: str
    position: int = 0
    error: str | None = None
    """The code of the error that holds it up."""


class ServerInfo(Model):
    build: str
    api_major: int
    """Changes only when a client of the last major would break."""
    features: list[str] = []
    """What this build has."""
    capabilities: list[str] = []
    """Those of the features that are switched on."""
    position: int = 0
    """The log's last position."""
    projections: list[ProjectionStatus] = []
