"""Writes a session for Claude Code: one chain of `user` and `assistant` records."""

import base64
import io
import re
import string
import uuid
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from minutebook.domain.messages import MediaPart, Part, TextPart, ToolCallPart
from minutebook.formats import base as f
from minutebook.formats.claude_code import ClaudeCode
from minutebook.formats.lines import Json, Lines
from minutebook.formats.resume.turns import Agent, Turn
from minutebook.formats.resume.writer import Writer, arguments_of, iso, results_in

_FOLDER_CHARS = 200
_KEPT_FLAGS = ("isMeta", "isCompactSummary", "isApiErrorMessage")
_OF_A_PROMPT = (
    *("file", "directory", "already_read_file", "pdf_reference", "compact_file_reference"),
    *("selected_lines_in_ide", "mcp_resource", "agent_mention"),
)
"""The attachments that a person gave. Claude Code makes the others anew, for the new machine."""


class ClaudeCodeWriter(Writer):
    agent = Agent(ClaudeCode, ("user", "assistant"))
    variable = "CLAUDE_CONFIG_DIR"
    default_folder = ".claude"
    reads_originals = True

    _parent: str | None = None
    _response_id = ""
    """Claude Code sends consecutive lines as one response only if they have the same id."""

    def __init__(self, session_id: str, cwd: str, now: datetime) -> None:
        super().__init__(session_id, cwd, now)
        self._attached: dict[str, dict[str, Json]] = {}
        """By the uuid of a message's line, its attachments by their own uuids."""

    def note_original(self, data: bytes) -> None:
        """Attachments are lines of their own, in a chain that begins at their message."""
        likely = b"".join(line for line in io.BytesIO(data) if b'"attachment"' in line)
        message_of: dict[str, str] = {}
        for line in Lines().read(io.BytesIO(likely)):
            if (record := line.record) and record.get("type") == "attachment":
                own_id, parent = f.name(record.get("uuid")), f.name(record.get("parentUuid"))
                message_of[own_id] = message_id = message_of.get(parent, parent)
                if (attachment := f.fields(record.get("attachment"))).get("type") in _OF_A_PROMPT:
                    self._attached.setdefault(message_id, {})[own_id] = attachment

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
        message = {"role": kind, "content": content}
        if kind == "assistant":
            self._response_id = (
                self._response_id or f.name(said.get("id")) or f"msg_{self._next_id()}"
            )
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
        kept = {name: True for name in _KEPT_FLAGS if flags.get(name)}
        yield self._chained(turn, {"type": kind, "message": message, **kept})
        for attachment in self._attached.get(f.name(own.get("uuid")), {}).values() if own else ():
            yield self._chained(turn, {"type": "attachment", "attachment": attachment})

    def _next_id(self) -> str:
        return str(uuid.uuid5(uuid.UUID(self.session_id), self._parent or ""))

    def _chained(self, turn: Turn, fields: Json) -> Json:
        parent, self._parent = self._parent, self._next_id()
        return {
            "parentUuid": parent,
            "isSidechain": False,
            **fields,
            "uuid": self._parent,
            "timestamp": iso(turn.message.occurred_at),
            "cwd": self.cwd,
            "sessionId": self.session_id,
        }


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
