"""The parts of a message, token usage and plan steps, in a form common to every harness."""

import json
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from minutebook.domain import limits
from minutebook.domain.values import MOST_COUNT, Count, Model, Name, Sha256, Text, check_nesting

_MOST_USD = 1e9

MessageRole = Literal["system", "user", "assistant", "tool"]
Visibility = Literal["everywhere", "transcript", "context"]
"""`transcript`: the model never saw the message. `context`: only the model saw it."""


class Blob(Model):
    """A reference to a body that is too large for an event, and is stored separately."""

    sha256: Sha256
    """The SHA-256 of the body, in hexadecimal."""
    size: Count

    @property
    def chunk_count(self) -> int:
        return max(1, -(-self.size // limits.BLOB_CHUNK_BYTES.value))


class Splice(Model):
    """A blob that belongs at byte `offset` of the inline data."""

    offset: Count = 0
    blob: Blob


class Original(Model):
    """Bytes exactly as they were received. To restore them, insert each splice into `data`."""

    data: bytes = b""
    splices: list[Splice] = Field(default_factory=list, fail_fast=True)


class BasePart(Model):
    """Each part has one body, which is left empty when `blob` holds it."""

    blob: Blob | None = None


class TextPart(BasePart):
    type: Literal["text"] = "text"
    text: Text = ""


class ReasoningPart(BasePart):
    type: Literal["reasoning"] = "reasoning"
    text: Text = ""


def _as_json_text(arguments: object) -> object:
    if not isinstance(arguments, dict | list):
        return arguments
    check_nesting(arguments)
    try:
        return json.dumps(arguments, ensure_ascii=False)
    except TypeError:
        raise ValueError("the arguments cannot be written as JSON") from None


class ToolCallPart(BasePart):
    """A call of a tool by the model."""

    type: Literal["tool_call"] = "tool_call"
    call_id: Name
    name: Name = ""
    arguments: Annotated[Text, BeforeValidator(_as_json_text)] = ""
    """The arguments as the model wrote them, usually JSON. An object is converted to JSON text."""


class ToolResultPart(BasePart):
    type: Literal["tool_result"] = "tool_result"
    call_id: Name
    name: Name = ""
    text: Text = ""
    failed: bool = False


class MediaPart(BasePart):
    """An image, a sound or a document."""

    type: Literal["media"] = "media"
    media_type: Name = ""
    data: bytes = b""
    uri: Name = ""
    call_id: Name = ""
    """If the media is part of a tool's result, the id of that tool call."""


class OpaquePart(BasePart):
    """Something particular to one harness, usually as JSON."""

    type: Literal["opaque"] = "opaque"
    kind: Name = ""
    text: Text = ""


Part = Annotated[
    TextPart | ReasoningPart | ToolCallPart | ToolResultPart | MediaPart | OpaquePart,
    Field(discriminator="type"),
]


_WITH_TEXT = (TextPart, ToolResultPart)


def text_of(parts: Iterable[Part]) -> str:
    """Joins the text of the text parts and tool results, with a newline between them."""
    return "\n".join([it.text for it in parts if isinstance(it, _WITH_TEXT) and it.text])


class Usage(Model):
    """Token counts and cost. A value that was not reported is absent, not zero."""

    input_tokens: Count | None = None
    """Input tokens, never including cached tokens."""
    output_tokens: Count | None = None
    cache_read_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    """Reasoning tokens, which are also counted in output_tokens."""
    cost_usd: Annotated[float, Field(ge=0, le=_MOST_USD)] | None = None
    cache_write_1h_tokens: Count | None = None
    """Cache writes that last an hour and cost more. They are also counted in cache_write_tokens."""
    unreported_responses: Count | None = None
    """How many of the model's responses the agent gave no complete token counts for."""

    def plus(self, other: "Usage", sign: int = 1) -> "Usage":
        """Adds or subtracts `other`, clamping each field so that the total always validates."""
        totals = {}
        for name, amount in vars(other).items():
            if amount is not None:
                total = round((getattr(self, name) or 0) + sign * amount, 9)
                most = _MOST_USD if name == "cost_usd" else MOST_COUNT
                totals[name] = min(max(total, type(total)()), most)
        return self.changed(totals)


class PlanStep(Model):
    text: Text = ""
    status: Literal["pending", "in_progress", "completed"] = "pending"
