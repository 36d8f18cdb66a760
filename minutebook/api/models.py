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


class SessionRow(Model):
    id: str
    kind: Kind
    title: str = ""
    title_source: TitleSource | None = None
    state: State
    version: int
    parent_id: str | None = None
    relation: Relation | None = None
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
    choices: Choices | None = None
    branch: str | None = None
    revision: str | None = None
    steer_ids: list[str] = []
    interaction_ids: list[str] = []
    schedule_id: str | None = None
    service_id: str | None = None
    service_revision: int | None = None
    attempt_id: str | None = None
    as_of: datetime | None = None
    replay_left: int = 0
    deleted: bool = False


class Message(Model):
    id: str
    parent_id: str | None = None
    role: MessageRole
    parts: list[Part] = []
    session_id: str
    version: int
    position: int
    occurred_at: datetime
    run_id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    summary: bool = False
    injected: bool = False
    inherited: bool = False
    abandoned: bool = False
    compacted: bool = False
    streaming: bool = False
    erased: bool = False
    untrusted: bool = False
    original: Original | None = None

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
    token: str
    created: bool = False


class Receipt(Model):
    session_id: str
    version: int
    position: int
    token: str
    message_ids: list[str] = []
    run_id: str | None = None
    messages: list[Message] = []


class Deleted(Model):
    token: str


class Query(Model):
    token: Name = ""


class Listing(Query):
    owner: Name = ""
    id_prefix: Name = ""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class AtPosition(Model):
    at_position: Count | None = None
    at_time: Instant | None = None


class AtVersion(AtPosition):
    at_version: Count | None = None


class AsOf(AtVersion, Query):
    session_id: Name = ""


class GetSession(AsOf):
    key: Name = ""


class FoundSession(Model):
    session: SessionRow
    epoch: str = ""


class ListSessions(AtPosition, Query):
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    kinds: Annotated[list[Kind], at_most(limits.FILTER_VALUES)] = []
    states: Annotated[list[State], at_most(limits.FILTER_VALUES)] = []
    harness: Name = ""
    model: Name = ""
    project: Name = ""
    labels: Annotated[dict[Name, Name], at_most(limits.LABELS)] = {}
    parent_id: Name = ""
    since: Instant | None = None
    until: Instant | None = None
    archived: Archived = "exclude"
    tool: Name = ""
    failed_tool: Name = ""
    stop_reason: Name = ""
    trace_id: Name = ""
    id_prefix: Name = ""
    owner: Name = ""
    service_id: Name = ""
    given: Name = ""


class SessionPage(Model):
    sessions: list[SessionRow] = []
    next_page_token: str = ""
    total: int = 0
    as_of: datetime | None = None


class GetTranscript(AsOf):
    view: View = "transcript"
    backward: bool = False
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    export: bool = False
    originals: bool = False


class TranscriptPage(Model):
    messages: list[Message] = []
    next_page_token: str = ""
    version: int
    as_of: datetime | None = None


class Search(Query):
    text: Annotated[Text, at_most(limits.QUERY_CHARS)] = ""
    session_id: Name = ""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    owner: Name = ""


class Fragment(Model):
    text: str = ""
    matched: bool = False


class SearchHit(Model):
    session_id: str
    title: str = ""
    version: int
    message_id: str | None = None
    kind: str
    fragments: list[Fragment] = []
    occurred_at: datetime
    deleted: bool = False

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


class PutBlobChunk(GetBlobChunk):
    data: bytes = b""


class BlobProgress(Model):
    complete: bool = False


class BlobChunk(Model):
    data: bytes = b""


class ListSources(Model):
    session_id: Name


class SourceFile(Model):
    name: str
    path: str = ""
    generation: int
    size: int = 0
    sha256: str
    head: str = ""
    side_file: bool = False
    version: int
    tail_sha256: str = ""


class Sources(Model):
    sources: list[SourceFile] = []


class ReadSource(Model):
    session_id: Name
    version: Count
    after: Count = 0


class SourcePage(Model):
    originals: list[Original] = []
    next_after: int | None = None


class EventRecord(Model):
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
    trace_id: str | None = None
    key_commitment: str | None = None
    blobs: list[str] = []
    leaf_hash: str
    facts: dict[str, Any]
    content: dict[str, Any] | None = None
    original: bytes | None = None
    erased: bool = False


class ListEvents(Model):
    session_id: Name
    after_version: Count = 0
    types: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = []
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE


class EventPage(Model):
    events: list[EventRecord] = []


class ReadLog(Model):
    after: Name = ""
    page_size: MessagesPage = limits.DEFAULT_PAGE_SIZE
    owner: Name = ""
    actor: Name = ""
    types: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = []
    session_id: Name = ""
    since: Instant | None = None
    until: Instant | None = None
    after_position: Count = 0
    export: bool = False


class LogPage(Model):
    events: list[EventRecord] = []
    cursor: str = ""
    head: int = 0
    more: bool = False


class WatchEvents(Model):
    session_id: Name = ""
    run_id: Name = ""
    after: Name = ""
    from_now: bool = False
    owner: Name = ""


class Frame(Model):
    phase: Phase
    cursor: str
    event: EventRecord | None = None


class Frames(Model):
    frames: list[Frame] = []


class GetUsage(Query):
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    by: Annotated[list[Dimension], at_most(limits.FILTER_VALUES)] = []
    since: Name = ""
    until: Name = ""
    day: Name = ""
    project: Name = ""
    model: Name = ""
    harness: Name = ""
    owner: Name = ""
    tool: Name = ""


class UsageRow(Model):
    day: str | None = None
    project: str | None = None
    model: str | None = None
    harness: str | None = None
    owner: str | None = None
    tool: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None
    runs: int = 0
    failed_runs: int = 0
    tool_calls: int = 0
    failed_tool_calls: int = 0


class UsagePage(Model):
    rows: list[UsageRow] = []
    next_page_token: str = ""
    total: UsageRow


class GetServerInfo(Model):
    pass


class ProjectionStatus(Model):
    name: str
    position: int = 0
    error: str | None = None


class ServerInfo(Model):
    build: str
    api_major: int
    features: list[str] = []
    capabilities: list[str] = []
    position: int = 0
    projections: list[ProjectionStatus] = []
