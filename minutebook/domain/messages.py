"""What messages are made of, whichever harness wrote them."""

import json
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from minutebook.domain import limits
from minutebook.domain.values import MOST_COUNT, Count, Model, Name, Sha256, Text, check_nesting

_MOST_USD = 1e9

MessageRole = Literal["system", "user", "assistant", "tool"]
Visibility = Literal["everywhere", "transcript", "context"]
"""`transcript`: the model never saw it. `context`: the model's copy of something said before."""


class Blob(Model):
    """Stands in for a body that is too large for an event."""

    sha256: Sha256
    """In hexadecimal."""
    size: Count

    @property
    def chunk_count(self) -> int:
        return max(1, -(-self.size // limits.BLOB_CHUNK_BYTES.value))


class Splice(Model):
    """A blob that belongs at byte `offset` of the inline data."""

    offset: Count = 0
    blob: Blob


class Original(Model):
    """Bytes exactly as they came: `data`, with each splice's blob put back in."""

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
    """`arguments` is text, as the model wrote it; an object is turned into JSON."""

    type: Literal["tool_call"] = "tool_call"
    call_id: Name
    name: Name = ""
    arguments: Annotated[Text, BeforeValidator(_as_json_text)] = ""
    """As the model wrote them, usually JSON."""


class ToolResultPart(BasePart):
    type: Literal["tool_result"] = "tool_result"
    call_id: Name
    name: Name = ""
    text: Text = ""
    failed: bool = False


class MediaPart(BasePart):
    """An image, a sound or a document. With `call_id`, it is part of that call's result."""

    type: Literal["media"] = "media"
    media_type: Name = ""
    data: bytes = b""
    uri: Name = ""
    call_id: Name = ""
    """Set when it is part of that call's result."""


class OpaquePart(BasePart):
    """Something particular to one harness, usually as JSON."""

    type: Literal["opaque"] = "opaque"
    kind: Name = ""
    text: Text = ""


Part = Annotated[
    TextPart | ReasoningPart | ToolCallPart | ToolResultPart | MediaPart | OpaquePart,
    Field(discriminator="type"),
]


def text_of(parts: Iterable[Part]) -> str:
    """What was said, or what a tool answered."""
    return "\n".join(
        part.text for part in parts if isinstance(part, TextPart | ToolResultPart) and part.text
    )


class Usage(Model):
    """What was not reported is absent, not zero. `input_tokens` excludes cached tokens."""

    input_tokens: Count | None = None
    """Never includes cached tokens."""
    output_tokens: Count | None = None
    cache_read_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    """Part of output_tokens."""
    cost_usd: Annotated[float, Field(ge=0, le=_MOST_USD)] | None = None

    def plus(self, other: "Usage", sign: int = 1) -> "Usage":
        """Stops at the fields' bounds, so that no run of reports makes a total unreadable."""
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
