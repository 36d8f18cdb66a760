"""The entries that an append can record. Any mix of them commits as one atomic batch."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from minutebook.domain import limits
from minutebook.domain.messages import MessageRole, Original, Part, PlanStep, Usage, Visibility
from minutebook.domain.runs.choices import Context, InteractionKind, Verdict
from minutebook.domain.values import Count, Identifier, Instant, Model, Name, Sha256, Text, at_most

Outcome = Literal["completed", "failed", "cancelled"]
ShortText = Annotated[Text, at_most(limits.CHUNK_CHARS)]
GivenTitle = Annotated[Text, at_most(limits.TITLE_CHARS)]


class CountedAs(Model):
    """What identifies an imported response, run, tool call or failed result, besides its own id."""

    key: Name = ""
    """For a call or result with a plain id, a name that no other has. Never make it from text."""
    fingerprint: Name = ""
    """A digest of what was said, which tells apart two that are otherwise equal."""
    may_be_retimed: bool = False
    """Whether it may be a copy that was given a new time."""
    by_telemetry: bool = False
    """Whether it was first recorded from telemetry."""
    session_id: Identifier | None = None
    """In an export, this and the next three fields describe the event that first recorded it."""
    version: Count = 0
    recorded_at: Instant | None = None
    occurred_at: Instant | None = None


class Source(Model):
    """Where in an imported file an entry was read."""

    name: Name
    generation: Count = 1
    start: Count = 0
    end: Count = 0
    record_id: Name = ""
    """If the session already has this record, only the entry's original bytes are stored."""
    counted_as: Annotated[list[CountedAs], at_most(limits.MESSAGE_PARTS)] = Field(
        default_factory=list
    )
    """One item for a response or a run, or for each of a message's calls and failed results."""


class BaseEntry(Model):
    occurred_at: Instant | None = None
    """When the entry happened. By default, this is the time at which it is recorded."""
    source: Source | None = None
    original: Original | None = None


class EntryWithParts(BaseEntry):
    """An entry whose content is a list of parts."""

    text: Text = ""
    """Shorthand for a first text part."""
    parts: Annotated[list[Part], at_most(limits.MESSAGE_PARTS)] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _expand_text(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(text := given.get("text"), str):
            return given
        parts = given.get("parts", [])
        if not text or not isinstance(parts, list | tuple):
            return given
        return {**given, "text": "", "parts": [{"type": "text", "text": text}, *parts]}


class NewMessage(EntryWithParts):
    """A complete message. By default it follows the tip of the active branch."""

    type: Literal["message"] = "message"
    role: MessageRole
    id: Name = ""
    """The message's id. If it is empty, the server generates one."""
    parent_id: Name | None = None
    """The message that this one follows. If absent, that is the tip of the active branch. If empty,
    this message starts a branch with no earlier messages.
    """
    model: Name = ""
    stop_reason: Identifier | None = None
    injected: bool = False
    """Whether the harness wrote the message in the user's name. If so, it is not a prompt."""
    inherited: bool = False
    """Whether the message is a copy from another session. Copies are left out of the counts."""
    visibility: Visibility = "everywhere"
    """Who saw the message: everywhere (the default), transcript (the model never saw it) or context
    (only the model saw it).
    """
    preview: Name = ""
    """Text that titles and lists show instead of the message's own text."""
    repeats: Annotated[list[Identifier], at_most(limits.FILTER_VALUES)] = Field(
        default_factory=list
    )
    """The tags of framework state that also holds this message's text. Redacting the message
    redacts that state too.
    """
    provisional: bool = False
    """For an imported document's message: whether it must not correct what another file said."""
    untrusted: bool = False
    """Whether the text came from outside, so that an agent must get it fenced as data."""


class Compaction(EntryWithParts):
    """A summary that replaces earlier messages in the model's context.

    From here on the model sees this summary, followed by the messages from `keep_from` onwards.
    """

    type: Literal["compaction"] = "compaction"
    id: Name = ""
    parent_id: Name | None = None
    keep_from: Name = ""
    trigger: Identifier | None = None
    tokens_before: Count | None = None
    inherited: bool = False
    visibility: Visibility = "everywhere"
    preview: Name = ""


class OutputChunk(BaseEntry):
    """A piece of a streamed assistant message. The first chunk with a `message_id` starts it."""

    type: Literal["output_chunk"] = "output_chunk"
    message_id: Annotated[Name, Field(min_length=1)]
    text: ShortText = ""
    reasoning: bool = False
    model: Name = ""


class OutputEnd(BaseEntry):
    type: Literal["output_end"] = "output_end"
    message_id: Name
    stop_reason: Identifier | None = None


Covers = Literal["request", "requests", "turn", "session"]


class UsageReport(BaseEntry):
    """What one provider response cost. A later report with the same `response_id` corrects it."""

    type: Literal["usage"] = "usage"
    usage: Usage
    response_id: Name = ""
    message_id: Name = ""
    model: Name = ""
    inherited: bool = False
    aliases: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = Field(default_factory=list)
    """Other ids of the same response. It is inherited if it has been counted under any of them."""
    former_id: Name = ""
    """The `response_id` that an earlier release gave this response. If usage was recorded under
    that id, this report is about that usage. Otherwise the id is ignored.
    """
    covers: Covers = "request"
    """All but `request` mean a sum of several requests, which gets no long-context price. The cost
    of a `turn` is how much a running total has grown, so it includes the model's earlier turns that
    have no cost. The cost of a `session` includes all of its earlier usage that has none.
    """


class Plan(BaseEntry):
    """The agent's whole plan, which replaces the previous one."""

    type: Literal["plan"] = "plan"
    steps: Annotated[list[PlanStep], Field(fail_fast=True)] = []


class Rewind(BaseEntry):
    """Makes message `to` the tip of the active branch, or empties the branch if `to` is empty."""

    type: Literal["rewind"] = "rewind"
    to: Name = ""


class SubagentLink(BaseEntry):
    """Records that a tool call started a subagent.

    The subagent's session is named by its id, or by its key if it may not have been created yet.
    """

    type: Literal["subagent"] = "subagent"
    call_id: Name = ""
    child_id: Identifier | None = None
    child_key: Name = ""
    cancellable: bool = False
    """Whether the agent can cancel this subagent without cancelling the whole run."""


class HarnessEvent(EntryWithParts):
    """Anything else that the harness did. It is stored in the log, but no view shows it."""

    type: Literal["harness"] = "harness"
    name: Name = ""
    echoes: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = Field(default_factory=list)
    """The beginning of each message part that this entry quotes. Redacting a quoted message redacts
    this entry too.
    """


class FrameworkState(BaseEntry):
    """State that a framework keeps beside its messages, given as the bytes of `original`.

    No view shows it.
    """

    type: Literal["state"] = "state"
    namespace: Identifier
    tags: Annotated[list[Identifier], at_most(limits.FILTER_VALUES)] = Field(default_factory=list)
    """Redacting a message that has one of these tags in `repeats` redacts this state too."""
    summary: bool = False
    """Whether the state is derived from the messages. If so, redacting any of them redacts it."""
    shared_id: Identifier | None = None
    """The id of a session of the kind `state`. If given, this entry is stored in that session, in
    the same commit as the other entries.
    """


class RunStart(BaseEntry):
    type: Literal["run_start"] = "run_start"
    provider: Identifier | None = None
    model: Name = ""
    reasoning_effort: Identifier | None = None
    harness_session_id: Name = ""
    context: Context | None = None
    """How a runner's agent got the history: native (by resuming its own session) or handover (as
    text).
    """
    generation: Count | None = None
    """The generation of the runner's configuration that the run uses."""
    sandbox: Identifier | None = None
    """The sandbox that a runner's agent runs in: bubblewrap, landlock, seatbelt or none."""


class RunEnd(BaseEntry):
    type: Literal["run_end"] = "run_end"
    run_id: Identifier | None = None
    """If given, the entry is refused with stale_run_control unless this is the current run."""
    outcome: Outcome = "completed"
    stop_reason: Identifier | None = None
    error: ShortText = ""


class Ask(EntryWithParts):
    """The agent asks a person for a permission, a plan's approval or an answer."""

    type: Literal["ask"] = "ask"
    id: Identifier
    kind: InteractionKind = "permission"
    verdicts: Annotated[list[Verdict], at_most(limits.FILTER_VALUES)] = []
    """Restricts the verdicts that the person may give. Deny is always offered."""
    choices: Annotated[list[Name], at_most(limits.OFFERED_NAMES)] = []
    """For a question, the only answers that the person may give."""
    preview: Name = ""


class AskEnd(BaseEntry):
    """Closes an interaction that an `ask` entry opened.

    A runner sends it just before passing the verdict to the agent. The editor proxy sends it when
    it sees a verdict given in the editor. Both also send it when the agent stops waiting.
    """

    type: Literal["ask_end"] = "ask_end"
    id: Identifier
    delivered: bool = False
    verdict: Verdict | None = None
    answer: ShortText = ""


class WorkspaceState(BaseEntry):
    """The git checkout that the agent works in."""

    type: Literal["workspace"] = "workspace"
    branch: Name = ""
    revision: Identifier | None = None


class Title(BaseEntry):
    """A title from the harness. A generated title never replaces a title that a person chose."""

    type: Literal["title"] = "title"
    text: GivenTitle = ""
    generated: bool = False


class SourceMark(BaseEntry):
    """Records that a file has been imported from `source.start` to `source.end`.

    `original` holds the bytes after `source.end`: an incomplete last line, or all of a side file.
    """

    type: Literal["source_mark"] = "source_mark"
    source: Source
    sha256: Sha256
    """The SHA-256 of the file up to source.end, or of the whole file if it is a side file."""
    head: Name = ""
    """Identifies the file's first record, so that a renamed copy is recognised."""
    path: Text = ""
    side_file: bool = False
    tail_sha256: Name = ""
    """The SHA-256 of the bytes after source.end in a transcript file."""


Entry = Annotated[
    NewMessage
    | Compaction
    | OutputChunk
    | OutputEnd
    | UsageReport
    | Plan
    | Rewind
    | SubagentLink
    | HarnessEvent
    | FrameworkState
    | RunStart
    | RunEnd
    | Ask
    | AskEnd
    | WorkspaceState
    | Title
    | SourceMark,
    Field(discriminator="type"),
]
