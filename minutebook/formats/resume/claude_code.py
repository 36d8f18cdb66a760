"""Writes a session for Claude Code: one chain of `user` and `assistant` records."""

import base64
import re
import string
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from minutebook.domain.messages import MediaPart, Part, TextPart, ToolCallPart
from minutebook.formats import base as f
from minutebook.formats.claude_code import ClaudeCode
from minutebook.formats.lines import Json
from minutebook.formats.resume.turns import Agent, Turn
from minutebook.formats.resume.writer import Writer, arguments_of, iso, results_in

_FOLDER_CHARS = 200
_KEPT_FLAGS = ("isMeta", "isCompactSummary", "isApiErrorMessage")


class ClaudeCodeWriter(Writer):
    agent = Agent(ClaudeCode, ("user", "assistant"))
    variable = "CLAUDE_CONFIG_DIR"
    default_folder = ".claude"

    _parent: str | None = None
    _response_id = ""
    """Claude Code sends consecutive lines as one response only if they have the same id."""

    def path(self) -> Path:
        return Path("projects", project_folder(self.cwd), f"{self.session_id}.jsonl")

    def command(self, _path: Path) -> list[str]:
        return ["claude", "--resume", self.session_id]

    def records(self, turn: Turn) -> Iterator[Json]:
        own = turn.record or {}
        said = f.fields(own.get("message"))
        if not (content := said.get("content") or _content(turn)):
            return
        kind = own.get("type") or ("assistant" if turn.role == "assistant" else "user")
        line_id = str(uuid.uuid5(uuid.UUID(self.session_id), self._parent or ""))
        message = {"role": kind, "content": content}
        if kind == "assistant":
            self._response_id = self._response_id or f.name(said.get("id")) or f"msg_{line_id}"
            message |= {
                "id": self._response_id,
                "type": "message",
                "model": f.name(said.get("model")) or turn.message.model or "unknown",
                "stop_reason": f.identifier(said.get("stop_reason")),
                "usage": {"input_tokens": 0, "output_tokens": 0},
            }
        else:
            self._response_id = ""
        flags = own or {"isMeta": turn.role == "system", "isCompactSummary": turn.message.summary}
        yield {
            "parentUuid": self._parent,
            "isSidechain": False,
            "type": kind,
            "message": message,
            **{name: True for name in _KEPT_FLAGS if flags.get(name)},
            "uuid": line_id,
            "timestamp": iso(turn.message.occurred_at),
            "cwd": self.cwd,
            "sessionId": self.session_id,
        }
        self._parent = line_id


def project_folder(cwd: str) -> str:
    """The name that Claude Code gives the folder of the sessions that work in `cwd`.

    It is JavaScript's result, so it goes by UTF-16 code units. A long name ends in a hash.
    """
    units = memoryview(cwd.encode("utf-16", "surrogatepass")).cast("H")[1:]
    name = re.sub(r"[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= _FOLDER_CHARS:
        return name
    hashed = 0
    for unit in units:
        hashed = (31 * hashed + unit) % 2**32
    hashed, digits = min(hashed, 2**32 - hashed), ""
    while hashed:
        hashed, digit = divmod(hashed, 36)
        digits = (string.digits + string.ascii_lowercase)[digit] + digits
    return f"{name[:_FOLDER_CHARS]}-{digits or 0}"


def _content(turn: Turn) -> list[Json]:
    if turn.role != "tool":
        return list(_blocks(turn.parts))
    return [
        {
            "type": "tool_result",
            "tool_use_id": result.call_id,
            "content": [*_blocks([TextPart(text=result.text), *images])] if images else result.text,
            "is_error": result.failed,
        }
        for result, images in results_in(turn.parts)
    ]


def _blocks(parts: Sequence[Part]) -> Iterator[Json]:
    for part in parts:
        if isinstance(part, TextPart) and part.text:
            yield {"type": "text", "text": part.text}
        elif isinstance(part, ToolCallPart):
            call = {"id": part.call_id, "name": part.name, "input": arguments_of(part)}
            yield {"type": "tool_use", **call}
        elif isinstance(part, MediaPart):
            source = {"media_type": part.media_type, "data": base64.b64encode(part.data).decode()}
            yield {"type": "image", "source": {"type": "base64", **source}}
