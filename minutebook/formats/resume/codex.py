"""Writes a session for Codex: a `session_meta`, and then the items that its model is sent.

It has Codex's paginated layout. Codex would migrate the older layout, and drop the lines' marks.
"""

import base64
import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from pathlib import Path

from minutebook.domain.messages import MediaPart, OpaquePart, Part, TextPart, ToolCallPart, text_of
from minutebook.formats import base as f
from minutebook.formats.codex import Codex
from minutebook.formats.lines import Json
from minutebook.formats.openai_responses import json_object
from minutebook.formats.resume.turns import Agent, Turn
from minutebook.formats.resume.writer import Writer, arguments_of, iso, results_in


class CodexWriter(Writer):
    agent = Agent(Codex, ("response_item",))
    variable = "CODEX_HOME"
    default_folder = ".codex"

    def __init__(self, session_id: str, cwd: str, now: datetime) -> None:
        super().__init__(session_id, cwd, now)
        self._time = now
        self._ordinal = 0
        self._turn_id = ""
        """The id of what Codex calls a turn: a prompt and all that follows, until the next one."""

    def path(self) -> Path:
        name = f"rollout-{self.now:%Y-%m-%dT%H-%M-%S}-{self.session_id}.jsonl"
        return Path("sessions", f"{self.now:%Y/%m/%d}", name)

    def command(self, _path: Path) -> list[str]:
        return ["codex", "resume", self.session_id]

    def header(self) -> list[Json]:
        meta = {"id": self.session_id, "session_id": self.session_id, "timestamp": iso(self.now)}
        meta |= {"cwd": self.cwd, "originator": "minutebook", "cli_version": "0.0.0"}
        return [self._record("session_meta", meta | {"source": "cli", "history_mode": "paginated"})]

    def records(self, turn: Turn) -> Iterator[Json]:
        is_prompt = turn.role == "user" and not turn.message.injected
        if is_prompt:
            yield from self.footer()
        self._time = turn.message.occurred_at
        if not self._turn_id:
            self._turn_id = f"resumed-{self._ordinal}"
            yield self._event("task_started", model_context_window=None)
        for item in [turn.record["payload"]] if turn.record else _items(turn):
            yield self._record("response_item", item)
        # Codex shows the person these events, and not the items.
        if (is_prompt or turn.role == "assistant") and (text := text_of(turn.parts)):
            kind, block = ("UserMessage", "text") if is_prompt else ("AgentMessage", "Text")
            content = [{"type": block, "text": text}]
            shown = {"type": kind, "id": f"resumed-{self._ordinal}", "content": content}
            yield self._event("item_completed", thread_id=self.session_id, item=shown)

    def footer(self) -> Iterator[Json]:
        if self._turn_id:
            yield self._event("task_complete", last_agent_message=None)
            self._turn_id = ""

    def _event(self, kind: str, **fields: object) -> Json:
        return self._record("event_msg", {"type": kind, "turn_id": self._turn_id, **fields})

    def _record(self, kind: str, payload: Json) -> Json:
        self._ordinal += 1
        place = {"timestamp": iso(self._time), "ordinal": self._ordinal - 1}
        return place | {"type": kind, "payload": payload}


def _items(turn: Turn) -> Iterator[Json]:
    if turn.role == "tool":
        for result, images in results_in(turn.parts):
            output = _blocks([TextPart(text=result.text), *images]) if images else result.text
            yield {"type": "function_call_output", "call_id": result.call_id, "output": output}
        return
    for is_said, run in groupby(turn.parts, lambda it: isinstance(it, TextPart | MediaPart)):
        if not is_said:
            yield from filter(None, map(_item, run))
            continue
        content = _blocks(list(run), "output_text" if turn.role == "assistant" else "input_text")
        role = "developer" if turn.role == "system" else turn.role
        yield {"type": "message", "role": role, "content": content}


def _item(part: Part) -> Json | None:
    if isinstance(part, ToolCallPart):
        arguments = json.dumps(arguments_of(part), ensure_ascii=False)
        call = {"call_id": part.call_id, "name": part.name, "arguments": arguments}
        return {"type": "function_call", **call}
    # The provider's own compaction is an encrypted item, and stands for all earlier history.
    item = json_object(part.text) if isinstance(part, OpaquePart) else {}
    return (
        item if "compaction" in f.text(item.get("type")) and "encrypted_content" in item else None
    )


def _blocks(parts: Sequence[Part], text_type: str = "input_text") -> list[Json]:
    return [
        {"type": "input_image", "image_url": _data_url(part)}
        if isinstance(part, MediaPart)
        else {"type": text_type, "text": text_of([part])}
        for part in parts
    ]


def _data_url(image: MediaPart) -> str:
    return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
