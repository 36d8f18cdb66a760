"""The events of a session. The docstrings become `docs/reference/events.md`."""

from typing import Literal

from pydantic import Field

from minutebook.domain.entries import Covers, Outcome
from minutebook.domain.events import Claim, Content, Event, Facts
from minutebook.domain.messages import MessageRole, Part, PlanStep, Usage, Visibility
from minutebook.domain.runs.choices import Choices, Context
from minutebook.domain.values import Model

Kind = Literal["main", "subagent", "scheduled", "service", "replay", "debug", "state"]
Relation = Literal["fork", "successor", "subagent", "debug", "copy"]
TitleSource = Literal["prompt", "harness", "user", "parent"]
TELEMETRY = "otlp"


class EventRef(Model):
    stream_id: str
    version: int


class SourceRange(Model):
    """The bytes of an imported file that an event was read from. Both ids are keyed digests.

    If `id` is `otlp`, the event came from telemetry, and the numbers are not offsets.
    """

    id: str
    generation: int
    start: int
    end: int
    record: str | None = None


class SessionFacts(Facts):
    source: SourceRange | None = None

    @property
    def is_telemetry(self) -> bool:
        return self.source is not None and self.source.id == TELEMETRY


class Details(Content):
    """The parts of a session's description that were set by this event."""

    title: str | None = None
    labels: dict[str, str] | None = None
    meta: str | None = None
    harness_session_id: str | None = None


class MessageContent(Content):
    parts: list[Part] = []
    preview: str | None = None


class TextContent(Content):
    text: str = ""


class PlanContent(Content):
    steps: list[PlanStep] = []


class SourceContent(Content):
    name: str
    path: str
    head: str
    sha256: str
    tail_sha256: str = ""


class Fork(Model):
    """Where a fork starts: the parent's version, and the parent's tip and title at that version."""

    version: int
    depth: int
    tip: str | None = None
    title: EventRef | None = None


class Checkout(Model):
    """The folder that a fork's parent worked in, and its git revision."""

    place: str | None = None
    revision: str | None = None


class FireRef(Model):
    schedule_id: str
    number: int


class ServiceRef(Model):
    """The service that made a session. `route` is the keyed digest that routes messages to it."""

    service_id: str
    revision: int
    route: str | None = None


class SessionCreated(SessionFacts):
    """A session was created: new, as a fork, as a successor or as a subagent.

    This event creates the stream's key. `key`, `parent_key` and `labels` are keyed digests.
    `collected` means that a collector created the session, so that only an admin may destroy it.
    """

    type = "session.created"
    content_model = Details

    kind: Kind
    key: str | None = None
    relation: Relation | None = None
    parent_id: str | None = None
    parent_key: str | None = None
    spawn_call_id: str | None = None
    fork: Fork | None = None
    project: str | None = None
    runtime: str | None = None
    harness: str | None = None
    provider: str | None = None
    model: str | None = None
    reasoning_effort: str | None = None
    titled: bool = False
    labels: list[str] = []
    choices: Choices | None = None
    checkout: Checkout | None = None
    fire: FireRef | None = None
    service: ServiceRef | None = None
    attempt_id: str | None = None
    collected: bool = False


class SessionCollected(SessionFacts):
    """A collector adopted a session that its owner had imported. Only an admin may destroy it."""

    type = "session.collected"


class SessionUpdated(SessionFacts):
    """The session's title, labels, metadata or archived flag changed.

    An absent field is unchanged. `title` says where the title now comes from. The value `prompt`
    means that the given title was cleared. A session that began as telemetry gets its `project`
    from its transcript file, for the past too. `copy_of` is the source of the sessions that share
    messages with this one. If it is this session's own id, the session is no longer a `copy`.
    """

    type = "session.updated"
    content_model = Details

    title: TitleSource | None = None
    archived: bool | None = None
    labels: list[str] | None = None
    meta: bool = False
    project: str | None = None
    copy_of: str | None = None


class ToolCall(Model):
    """`inherited` marks a call that was counted before, in a message that is not a copy itself."""

    id: str
    tool: str | None = None
    inherited: bool = False


class ToolResult(Model):
    id: str
    tool: str | None = None
    failed: bool = False
    inherited: bool = False


class MessageFacts(SessionFacts):
    """An event that adds a message to the history and makes it the tip of the active branch."""

    message_id: str
    parent_id: str | None = None
    inherited: bool = False
    visibility: Visibility = "everywhere"
    copy_of: str | None = None
    counted_elsewhere: bool = False

    @property
    def counts(self) -> bool:
        """Whether the message counts in the tenant's totals, which a copy does not."""
        return not self.inherited and self.visibility != "context"

    @property
    def is_own(self) -> bool:
        """Whether the message counts in its session's row."""
        return self.counts or self.counted_elsewhere

    @property
    def describes_session(self) -> bool:
        """Whether search, filters and the title use the message, as they do a recognised copy."""
        return self.is_own or self.copy_of is not None


class MessageAppended(MessageFacts):
    """A complete message was added.

    `spoken` means that it has text from a person or the model. `only_tools` means that it has
    nothing but tool calls, their results, and the reasoning that led to them. If the server wrote
    the message, `derived_from` lists the events that it copies, and `delivered` marks the result of
    a schedule's fire. An `untrusted` message came through a service's channel, and the agent gets
    it fenced as data. `repeats` lists the tags of framework state that also holds its text.

    A copy is `inherited`. If the server recognised it, either `copy_of` is the owner's session that
    has the original, or `counted_elsewhere` says that the session shows the message as its own.
    `links_session` makes the whole session a `copy` of the session `copy_of`.
    """

    type = "session.message_appended"
    content_model = MessageContent

    role: MessageRole
    model: str | None = None
    stop_reason: str | None = None
    injected: bool = False
    spoken: bool = False
    only_tools: bool = False
    calls: list[ToolCall] = Field(default_factory=list)
    results: list[ToolResult] = Field(default_factory=list)
    derived_from: list[EventRef] = Field(default_factory=list)
    delivered: bool = False
    untrusted: bool = False
    repeats: list[str] = Field(default_factory=list)
    links_session: bool = False


class MessageCorrected(MessageAppended):
    """An imported message changed in its file, and this is now the whole of it.

    It is shown in place of the message at version `replaces`, and the tip stays where it is. If it
    has `moved`, because a message before it was added or removed, it is shown here instead and
    becomes the tip. It is no new message. Calls and failed results that were counted at
    `previous_version` are `inherited`.
    """

    type = "session.message_corrected"

    replaces: int
    previous_version: int
    moved: bool = False
    former_calls: list[str] = Field(default_factory=list)
    former_results: int = 0


def shown_at(facts: Facts, version: int) -> int:
    """The version at which a transcript shows the message of the event at `version`."""
    return facts.replaces if isinstance(facts, MessageCorrected) and not facts.moved else version


class OutputStarted(MessageFacts):
    """The first chunk of a streamed assistant message."""

    type = "session.output_started"
    content_model = TextContent

    model: str | None = None
    reasoning: bool = False
    size: int = 0


class OutputContinued(SessionFacts):
    """A further chunk of the message that started at version `started`."""

    type = "session.output_continued"
    content_model = TextContent

    message_id: str
    started: int
    reasoning: bool = False
    size: int = 0


class OutputClosed(SessionFacts):
    """A streamed message is complete. Its text is in the chunks and is not repeated."""

    type = "session.output_closed"

    message_id: str
    started: int
    stop_reason: str | None = None


def first_version(event: Event) -> int:
    """The version at which the event's message starts, which is earlier for a streamed one."""
    facts = event.facts
    return facts.started if isinstance(facts, OutputContinued | OutputClosed) else event.version


def is_reasoning(event: Event) -> bool:
    """Whether the event is a streamed chunk of the model's reasoning."""
    return isinstance(event.facts, OutputStarted | OutputContinued) and event.facts.reasoning


class Compacted(MessageFacts):
    """The model's context became this summary, then the messages from `keep_from` onwards."""

    type = "session.compacted"
    content_model = MessageContent

    keep_from: str | None = None
    trigger: str | None = None
    tokens_before: int | None = None


class Rewound(SessionFacts):
    """The tip of the active branch moved to message `to`, or to before the first message."""

    type = "session.rewound"

    to: str | None = None


class MessagesSuperseded(SessionFacts):
    """No view shows the messages from version `first` up to here, which came from telemetry.

    A better account of them follows: the same messages with one that arrived late, or those of the
    session's transcript file. `messages` and `results` count them and their tool results. Their
    tool calls stay counted, so the same calls are `inherited` in the messages that follow.
    """

    type = "session.messages_superseded"

    first: int
    messages: int = 0
    results: int = 0


class UsageRecorded(SessionFacts):
    """What a provider response cost. Leave `inherited` usage out of sums: it is a copy.

    The session's own row includes a copy that is `counted_elsewhere`. `tally` is the response's
    digest in the tenant. If `usage` is only a part of the response's, `reported` is all of it.
    Unless it `covers` one `request`, it is a sum, which gets no long-context price.
    """

    type = "session.usage_recorded"

    usage: Usage
    response: str | None = None
    message_id: str | None = None
    model: str | None = None
    inherited: bool = False
    counted_elsewhere: bool = False
    tally: str | None = None
    reported: Usage | None = None
    covers: Covers = "request"


class UsageCorrected(SessionFacts):
    """A response's usage was reported again. Add `usage` to a sum and subtract `previous`.

    `withdrawn` means that the response has turned out not to count here, so `usage` has only
    zeros. If the response has no id, `response` is `@` and the version that recorded it.
    """

    type = "session.usage_corrected"

    usage: Usage
    previous: Usage
    response: str
    message_id: str | None = None
    model: str | None = None
    tally: str | None = None
    reported: Usage | None = None
    withdrawn: bool = False


class PlanUpdated(SessionFacts):
    """The agent's plan was replaced."""

    type = "session.plan_updated"
    content_model = PlanContent

    steps: int = 0
    completed: int = 0


class SubagentLinked(SessionFacts):
    """A tool call started a subagent, which has a session of its own."""

    type = "session.subagent_linked"

    call_id: str | None = None
    child_id: str | None = None
    child_key: str | None = None
    cancellable: bool = False


class HarnessEventRecorded(SessionFacts):
    """An event that is particular to the harness, or an imported line that maps to nothing else.

    `echoes` holds digests of the beginnings of the messages that it quotes. Redacting one of those
    messages redacts this event too.
    """

    type = "session.harness_event_recorded"
    content_model = MessageContent

    name: str | None = None
    echoes: list[str] = Field(default_factory=list)


class StateRecorded(SessionFacts):
    """A framework stored state beside its messages. The content's `original` holds the bytes.

    The state is redacted together with any message that has one of its `tags` in `repeats`. If it
    is a `summary`, it is redacted together with any message at all.
    """

    type = "session.state_recorded"

    namespace: str
    tags: list[str] = Field(default_factory=list)
    summary: bool = False


class RunStarted(SessionFacts):
    """A run began, with the provider, model and effort that it really uses.

    `context` says how a runner's agent got the history: from its own session (`native`), or as
    fenced text (`handover`). `generation` is the generation of the runner's configuration, which
    the run keeps through any reload. `sandbox` is the sandbox of a runner's agent: `bubblewrap`,
    `landlock`, `seatbelt` or `none`. An `inherited` run was imported before, and counts only there.
    A `late` run came by OTLP after a later one, so it does not change the session's state.
    """

    type = "session.run_started"
    content_model = Details

    run_id: str
    provider: str | None = None
    model: str | None = None
    reasoning_effort: str | None = None
    context: Context | None = None
    generation: int | None = None
    sandbox: str | None = None
    inherited: bool = False
    late: bool = False


class RunEnded(SessionFacts):
    """A run ended. The content is its error message, if it had one.

    `unstarted` means that the run had no `session.run_started` event, so no agent got its prompt.
    """

    type = "session.run_ended"
    content_model = TextContent

    run_id: str
    outcome: Outcome
    stop_reason: str | None = None
    retryable: bool = False
    unstarted: bool = False
    inherited: bool = False
    late: bool = False


class SourceAdvanced(SessionFacts):
    """A file was imported up to `source.end`. The content's `original` holds any bytes after it."""

    type = "session.source_advanced"
    content_model = SourceContent

    source: SourceRange
    side_file: bool = False


class SessionCleared(SessionFacts):
    """The conversation continues in a new, empty session. This session keeps its history."""

    type = "session.cleared"

    successor_id: str


class SessionDeleted(SessionFacts):
    """The session was deleted: it is hidden from every query and accepts no more commands.

    If retention deleted it, `cleanup` is the id of that cleanup.

    `kept` means that it was deleted by someone who may not destroy it. It then keeps its key,
    auditors and admins can read it, and its collector goes on appending to it. A second event of
    this type, without `kept`, ends that.

    If an admin deleted a collected session, `key` is the digest of the `key` that it was created
    with. No collector can use that key again, even after a restore that loses the session.
    """

    type = "session.deleted"

    cleanup: str | None = None
    kept: bool = False
    key: str | None = None


class KeyDestroyed(SessionFacts):
    """The stream's key was destroyed, which explains why its content and blobs are missing.

    If `erasure` is present, the session was erased, and its facts can still be read. `key` is then
    the digest of the `key` that the session was created with, which cannot be used again.
    """

    type = "session.key_destroyed"

    erasure: str | None = None
    key: str | None = None


class ContentRedacted(SessionFacts):
    """A redaction removed the content of the events at `versions`, and the listed `blobs`.

    `replaced` means that a purge did it, and that masked content has taken each one's place.
    """

    type = "session.content_redacted"

    erasure: str
    versions: list[int]
    blobs: list[str] = []
    replaced: bool = False


class ContentReplaced(SessionFacts):
    """A purge masked a secret in the event at version `replaces`, and this has the masked content.

    Every read gives it as that event's content. It has the form of that event's type, in the schema
    version `content_schema`. A redaction in the same commit removes the unmasked content.
    """

    type = "session.content_replaced"

    replaces: int
    content_schema: int


def replacement_claim(session_id: str, replaced: int, replacement: int) -> Claim:
    """The claim that leads from an event to the event that has its content now."""
    return Claim(session_id, f"={replaced}/{replacement}")
