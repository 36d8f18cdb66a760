"""The things that an append can record. Any mix of them commits as one atomic batch."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from minutebook.domain import limits
from minutebook.domain.messages import MessageRole, Original, Part, PlanStep, Usage, Visibility
from minutebook.domain.runs.choices import Context, InteractionKind, Verdict
from minutebook.domain.values import (
    Count,
    Identifier,
    Instant,
    Model,
    Name,
    Sha256,
    Text,
    at_most,
)

Outcome = Literal["completed", "failed", "cancelled"]
ShortText = Annotated[Text, at_most(limits.CHUNK_CHARS)]
GivenTitle = Annotated[Text, at_most(limits.TITLE_CHARS)]


class Source(Model):
    """Where in a file an entry was read. A `record_id` that the session has seen is skipped."""

    name: Name
    generation: Count = 1
    start: Count = 0
    end: Count = 0
    record_id: Name = ""
    """An entry whose record the session has already seen is skipped, except for its original."""


class BaseEntry(Model):
    occurred_at: Instant | None = None
    """When it happened, if not now."""
    source: Source | None = None
    original: Original | None = None


class EntryWithParts(BaseEntry):
    """`text` is shorthand for a first text part."""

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
    """A whole message.

    It follows the tip of the active branch, unless `parent_id` names another message, or is
    empty to start from nothing. `injected` marks text that the harness wrote in the user's name,
    `inherited` a copy from another session, and `preview` is what lists show instead of the text.
    `repeats` has the tags of state that holds its words too, and so is redacted with it.
    """

    type: Literal["message"] = "message"
    role: MessageRole
    id: Name = ""
    """Minted by the server if empty."""
    parent_id: Name | None = None
    """Absent: follow the tip of the active branch. Empty: start from nothing."""
    model: Name = ""
    stop_reason: Identifier | None = None
    injected: bool = False
    """The harness wrote it in the user's name, so it is no prompt."""
    inherited: bool = False
    """A copy from another session, left out of the counts."""
    visibility: Visibility = "everywhere"
    """everywhere (the default), transcript (the model never saw it) or context (only the model
    did).
    """
    preview: Name = ""
    """What titles and lists show instead of the text."""
    repeats: Annotated[list[Identifier], at_most(limits.FILTER_VALUES)] = Field(
        default_factory=list
    )
    """The tags of state that holds its words too, and so is redacted with it."""


class Compaction(EntryWithParts):
    """From here the model sees this summary, then the messages from `keep_from` onwards."""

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
    """A piece of an assistant message. The first with its `message_id` starts the message."""

    type: Literal["output_chunk"] = "output_chunk"
    message_id: Annotated[Name, Field(min_length=1)]
    text: ShortText = ""
    reasoning: bool = False
    model: Name = ""


class OutputEnd(BaseEntry):
    type: Literal["output_end"] = "output_end"
    message_id: Name
    stop_reason: Identifier | None = None


class UsageReport(BaseEntry):
    """What one provider response cost. A second report with its `response_id` corrects it."""

    type: Literal["usage"] = "usage"
    usage: Usage
    response_id: Name = ""
    message_id: Name = ""
    model: Name = ""
    inherited: bool = False


class Plan(BaseEntry):
    """The agent's whole plan, replacing the one before."""

    type: Literal["plan"] = "plan"
    steps: Annotated[list[PlanStep], Field(fail_fast=True)] = []


class Rewind(BaseEntry):
    """Make `to` the tip of the active branch; empty goes back to before the first message."""

    type: Literal["rewind"] = "rewind"
    to: Name = ""


class SubagentLink(BaseEntry):
    """A call started a subagent, named by its id or by a key that may be created later."""

    type: Literal["subagent"] = "subagent"
    call_id: Name = ""
    child_id: Identifier | None = None
    child_key: Name = ""
    cancellable: bool = False
    """Its agent can cancel it alone."""


class HarnessEvent(EntryWithParts):
    """Anything else that the harness did. It is in the record and in no view.

    `echoes` has how each part that it quotes begins. Redacting such a message takes it too.
    """

    type: Literal["harness"] = "harness"
    name: Name = ""
    echoes: Annotated[list[Name], at_most(limits.FILTER_VALUES)] = Field(default_factory=list)
    """How each part of a message that it quotes begins. Redacting that message takes it too."""


class FrameworkState(BaseEntry):
    """What a framework keeps beside its messages, as the bytes of `original`. It is in no view.

    A `summary` is made from the messages, so redacting any of them takes it too. With `shared_id`
    it goes into that session, of the kind `state`, in the same commit as the other entries.
    """

    type: Literal["state"] = "state"
    namespace: Identifier
    tags: Annotated[list[Identifier], at_most(limits.FILTER_VALUES)] = Field(default_factory=list)
    """Redacting a message that repeats one of these takes the state too."""
    summary: bool = False
    """It is made from the messages, so redacting any of them takes it too."""
    shared_id: Identifier | None = None
    """Put it in that session, of the kind state, in the same commit as the other entries."""


class RunStart(BaseEntry):
    type: Literal["run_start"] = "run_start"
    provider: Identifier | None = None
    model: Name = ""
    reasoning_effort: Identifier | None = None
    harness_session_id: Name = ""
    context: Context | None = None
    """How a runner's agent got the history: native or handover."""
    generation: Count | None = None
    """The generation of its runner's configuration."""
    sandbox: Identifier | None = None
    """What contains a runner's agent: bubblewrap, landlock, seatbelt or none."""


class RunEnd(BaseEntry):
    type: Literal["run_end"] = "run_end"
    run_id: Identifier | None = None
    """Refused with stale_run_control unless it is the current run."""
    outcome: Outcome = "completed"
    stop_reason: Identifier | None = None
    error: ShortText = ""


class Ask(EntryWithParts):
    """The agent asks a person. `verdicts` narrows what is offered, and `choices` the answers."""

    type: Literal["ask"] = "ask"
    id: Identifier
    kind: InteractionKind = "permission"
    verdicts: Annotated[list[Verdict], at_most(limits.FILTER_VALUES)] = []
    """Narrows what is offered."""
    choices: Annotated[list[Name], at_most(limits.OFFERED_NAMES)] = []
    preview: Name = ""


class AskEnd(BaseEntry):
    """A runner is about to pass a verdict on, a recorder saw one, or the agent stopped waiting."""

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
    """A title from the harness. A generated one never replaces one that a person chose."""

    type: Literal["title"] = "title"
    text: GivenTitle = ""
    generated: bool = False


class SourceMark(BaseEntry):
    """The file has been read from `source.start` to `source.end`, and hashes to `sha256` there.

    `original` holds what lies past the end: a torn line, or the whole of a side file. `head`
    identifies the file's first record, so that a renamed copy is known.
    """

    type: Literal["source_mark"] = "source_mark"
    source: Source
    sha256: Sha256
    """Of the file up to source.end, or of the whole side file."""
    head: Name = ""
    """Identifies the file's first record, so that a renamed copy is known."""
    path: Text = ""
    side_file: bool = False
    tail_sha256: Name = ""
    """Of what lies past source.end in a transcript."""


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
