"""Assembles a tool call from ACP's partial updates, and turns it into messages."""

import hashlib
import re
import time
from dataclasses import dataclass, field

from minutebook.domain import limits
from minutebook.domain.entries import NewMessage
from minutebook.domain.messages import (
    MediaPart,
    OpaquePart,
    Original,
    Part,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    text_of,
)
from minutebook.runner.acp import frames
from minutebook.runner.acp.frames import Frame, Json, fields, identifier, name, objects, text

_KEPT_FRAMES = 16
_TOOL_NAME = re.compile(r"[A-Za-z_][\w-]{0,63}(/[\w-]{1,63})?", re.ASCII)


@dataclass
class Call:
    id: str
    known: Json = field(default_factory=dict)
    tool: str = ""
    heard_at: float = 0.0
    recorded: bool = False
    denied: bool = False
    _stated: str = ""
    _first_title: str = ""
    _printed: list[str] = field(default_factory=list)
    _content_is_preview: bool = False
    _frames: dict[frozenset[str], bytes] = field(default_factory=dict)

    @classmethod
    def named(cls, agents_id: str) -> "Call":
        digest = hashlib.sha256(agents_id.encode(errors="replace")).hexdigest()
        return cls(identifier(agents_id) or f"call-{digest[:24]}")

    def learn(self, update: Json, frame: Frame) -> None:
        self.known |= {key: value for key, value in update.items() if value not in (None, {}, [])}
        self.heard_at = time.monotonic()
        # Progress updates repeat all earlier output, so keep the last frame for each set of keys.
        self._frames.pop(shape := frozenset(update), None)
        self._frames[shape] = frame.raw
        if len(self._frames) > _KEPT_FRAMES:
            del self._frames[next(iter(self._frames))]
        if update.get("content"):
            self._content_is_preview = self.status == "pending"
        # Codex reports a command's output only in `_meta`.
        meta = fields(update.get("_meta"))
        delta = fields(meta.get("terminal_output_delta") or meta.get("terminal_output"))
        self._printed += filter(None, [text(delta.get("data"))])
        if not self.recorded:
            self._first_title = self._first_title or text(update.get("title"))
            self._stated = _stated_name(self.known) or self._stated
            self.tool = self._stated or _likely_name(self._first_title, self.known)

    @property
    def status(self) -> str:
        return text(self.known.get("status")) or "pending"

    @property
    def has_arguments(self) -> bool:
        return "rawInput" in self.known

    @property
    def is_specific(self) -> bool:
        """Whether anything besides the title tells this call apart from other calls of the tool."""
        return bool(self.known.keys() & {"rawInput", "locations", "content"})

    def part(self) -> ToolCallPart:
        given = self.known.get("rawInput")
        if given is None:
            given = {key: self.known[key] for key in ("title", "locations") if key in self.known}
            if given == {"title": self._stated}:  # The title only repeats the tool's name.
                given = {}
        return ToolCallPart(call_id=self.id, name=self.tool, arguments=frames.canonical(given))

    def shown(self) -> list[Part]:
        """Return everything that a person sees when asked to approve the call."""
        title = TextPart(text=text(self.known.get("title")) or self.tool)
        paths = [text(it.get("path")) for it in objects(self.known.get("locations"))]
        kind = text(self.known.get("kind")) or "other"
        places = [TextPart(text=f"{kind}: {frames.canonical(paths)}")] if paths else []
        return [title, self.part(), *places, *_few(frames.tool_parts(self.known.get("content")))]

    def message(self, model: str) -> NewMessage:
        self.recorded = True
        return NewMessage(role="assistant", parts=[self.part()], model=model, original=self._raw())

    def result(self, instead: str = "") -> NewMessage:
        """Build the result message. `instead` is the error text for a call that never finished."""
        parts = [] if instead else _few(frames.tool_parts(self.known.get("content")))
        raw = self.known.get("rawOutput", "")
        output = "".join(self._printed) or (raw if isinstance(raw, str) else frames.canonical(raw))
        shown = "" if output and self._content_is_preview else text_of(parts)
        said = instead or shown or output
        failed = bool(instead) or self.status == "failed"
        rest = [
            part.changed({"call_id": self.id}) if isinstance(part, MediaPart) else part
            for part in parts
            if not isinstance(part, TextPart)
        ]
        return NewMessage(
            role="tool",
            parts=[
                ToolResultPart(call_id=self.id, name=self.tool, text=said, failed=failed),
                *rest,
            ],
            injected=bool(instead),
            original=self._raw(),
        )

    def _raw(self) -> Original | None:
        data, self._frames = b"".join(self._frames.values()), {}
        return Original(data=data) if data else None


def _stated_name(known: Json) -> str:
    vendors = map(fields, fields(known.get("_meta")).values())
    return name(known.get("name")) or next(
        filter(None, (name(v.get("toolName")) for v in vendors)), ""
    )


def _likely_name(title: str, known: Json) -> str:
    """Guess the tool's name from the call's title, or else from its kind.

    Names are stored unencrypted, so a title that may have come from the arguments is not used.
    """
    given = frames.canonical([known.get("rawInput"), known.get("locations")]).casefold()
    is_name = "rawInput" in known and _TOOL_NAME.fullmatch(title) and title.casefold() not in given
    return title if is_name else identifier(known.get("kind")) or "other"


def _few(parts: list[Part]) -> list[Part]:
    if len(parts) <= limits.MESSAGE_PARTS.value // 4:
        return parts
    rest = [part.model_dump(mode="json") for part in parts if not isinstance(part, TextPart)]
    return [TextPart(text=text_of(parts)), OpaquePart(kind="parts", text=frames.canonical(rest))]
