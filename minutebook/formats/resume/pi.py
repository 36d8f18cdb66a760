"""Writes a session for pi, in its version 3: a header, and then one chain of entries."""

import base64
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from minutebook.domain.messages import MediaPart, Part, TextPart, ToolCallPart, text_of
from minutebook.formats import base as f
from minutebook.formats.lines import Json
from minutebook.formats.pi import Pi
from minutebook.formats.resume.turns import Agent, Turn
from minutebook.formats.resume.writer import Writer, arguments_of, iso, results_in

_AMOUNTS = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
_NO_USAGE = _AMOUNTS | {"totalTokens": 0, "cost": _AMOUNTS | {"total": 0}}


class PiWriter(Writer):
    # pi adapts a call's id to the provider that it sends it to.
    agent = Agent(Pi, ("message",), call_id=re.compile(r".+"))
    variable = "PI_CODING_AGENT_DIR"
    default_folder = ".pi/agent"
    sessions_variable = "PI_CODING_AGENT_SESSION_DIR"

    def __init__(self, session_id: str, cwd: str, now: datetime) -> None:
        super().__init__(session_id, cwd, now)
        self._count = 0
        self._tools: dict[str, str] = {}

    def path(self) -> Path:
        folder = re.sub(r"[/\\:]", "-", self.cwd.removeprefix("/"))
        name = f"{re.sub('[:.]', '-', iso(self.now))}_{self.session_id}.jsonl"
        return Path("sessions", f"--{folder}--", name)

    def command(self, path: Path) -> list[str]:
        return ["pi", "--session", str(path)]

    def header(self) -> list[Json]:
        about = {"id": self.session_id, "timestamp": iso(self.now), "cwd": self.cwd}
        return [{"type": "session", "version": 3, **about}]

    def records(self, turn: Turn) -> Iterator[Json]:
        self._tools |= {it.call_id: it.name for it in turn.parts if isinstance(it, ToolCallPart)}
        for entry in self._entries(turn):
            self._count += 1
            place: Json = {"id": f"{self._count:08x}", "timestamp": iso(turn.message.occurred_at)}
            place["parentId"] = f"{self._count - 1:08x}" if self._count > 1 else None
            if entry["type"] == "compaction":
                place["firstKeptEntryId"] = place["id"]  # What it kept is written after it.
            yield entry | place

    def _entries(self, turn: Turn) -> Iterator[Json]:
        if turn.message.summary:
            yield {"type": "compaction", "summary": text_of(turn.parts), "tokensBefore": 0}
            return
        own = f.fields((turn.record or {}).get("message"))
        time = int(turn.message.occurred_at.timestamp() * 1000)
        for message in [own] if own else self._messages(turn):
            unspent = {"usage": _NO_USAGE} if "usage" in own or turn.role == "assistant" else {}
            yield {"type": "message", "message": {"timestamp": time} | message | unspent}

    def _messages(self, turn: Turn) -> Iterator[Json]:
        if turn.role == "tool":
            for result, images in results_in(turn.parts):
                yield {
                    "role": "toolResult",
                    "toolCallId": result.call_id,
                    "toolName": self._tools[result.call_id],
                    "content": list(_blocks([TextPart(text=result.text), *images])),
                    "isError": result.failed,
                }
        elif not (content := list(_blocks(turn.parts))):
            return
        elif turn.role != "assistant":
            yield {"role": "user", "content": content}
        else:
            has_calls = any(isinstance(part, ToolCallPart) for part in turn.parts)
            yield {
                "role": "assistant",
                "content": content,
                "api": "unknown",
                "provider": "unknown",
                "model": turn.message.model or "unknown",
                "stopReason": "toolUse" if has_calls else "stop",
            }


def _blocks(parts: Sequence[Part]) -> Iterator[Json]:
    for part in parts:
        if isinstance(part, TextPart):
            yield {"type": "text", "text": part.text}
        elif isinstance(part, ToolCallPart):
            call = {"id": part.call_id, "name": part.name, "arguments": arguments_of(part)}
            yield {"type": "toolCall", **call}
        elif isinstance(part, MediaPart):
            data = base64.b64encode(part.data).decode()
            yield {"type": "image", "mimeType": part.media_type, "data": data}
