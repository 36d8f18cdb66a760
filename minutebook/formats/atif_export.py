"""Writes a session as an ATIF trajectory.

ATIF has a step for each prompt and each response, and a response's step holds its tool calls and
their results. Minutebook has a message for each of those, and often several for one response.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

from minutebook.api.sessions import Message
from minutebook.domain import bounded_json
from minutebook.domain.messages import (
    MediaPart,
    Part,
    ReasoningPart,
    TextPart,
    ToolCallPart,
    ToolResultPart,
    Usage,
)
from minutebook.formats.exported_session import ExportedSession, Response
from minutebook.formats.lines import Json

SCHEMA_VERSION = "ATIF-v1.7"
IMAGE_SUFFIXES = {"image/gif": "gif", "image/jpeg": "jpg", "image/png": "png", "image/webp": "webp"}
_SOURCES = {"system": "system", "user": "user", "assistant": "agent", "tool": "system"}
_MARKS = ("abandoned", "compacted", "summary", "injected", "untrusted", "erased")

SaveImage = Callable[[MediaPart], str]
"""Writes an image to a file, and returns the file's path relative to the trajectory's."""


@dataclass
class _Step:
    first: Message
    source: str
    parts: list[Part] = field(default_factory=list)
    results: dict[str, list[Part]] = field(default_factory=dict)
    """By call id: the call's results, and any media that came with them."""
    responses: list[Response] = field(default_factory=list)
    counted_as: dict[str, Json] = field(default_factory=dict)

    @property
    def calls(self) -> list[ToolCallPart]:
        calls = (part for part in self.parts if isinstance(part, ToolCallPart))
        return list(calls) if self.source == "agent" else []


def trajectory(
    session: ExportedSession,
    messages: Iterable[Message],
    subagents: Sequence[Json] = (),
    save_image: SaveImage | None = None,
) -> Json:
    """`subagents` are results of this function. Without `save_image`, images are left out."""
    row, steps = session.row, _steps(session, messages)
    spawned: dict[str, list[Json]] = {}
    for it in subagents:
        call_id = it["extra"]["minutebook"].get("spawn_call_id")
        spawned.setdefault(call_id, []).append({"trajectory_id": it["trajectory_id"]})
    writer = _Writer(spawned, save_image)
    written = [writer.step(number, step) for number, step in enumerate(steps, start=1)]
    total = _total(it for it in session.responses() if not it.inherited)
    costs = [total.cost_usd, *(it["final_metrics"].get("total_cost_usd") for it in subagents)]
    if known := [cost for cost in costs if cost is not None]:
        total = total.changed({"cost_usd": round(sum(known), 9)})
    metrics = _metrics(total)
    totals = {f"total_{name}": value for name, value in metrics.items() if name != "extra"}
    about = {"id", "version", "title", "project", "labels", "harness_session_id", "spawn_call_id"}
    return _present(
        schema_version=SCHEMA_VERSION,
        session_id=row.id,
        trajectory_id=row.id,
        agent=_present(name=row.harness or "unknown", version="unknown", model_name=row.model),
        steps=written or [{"step_id": 1, "source": "system", "message": ""}],
        notes=None if written else "The session has no messages, but ATIF needs one step.",
        final_metrics=_present(**totals, total_steps=len(written) or 1, extra=metrics.get("extra")),
        subagent_trajectories=list(subagents) or None,
        extra={"minutebook": row.model_dump(mode="json", include=about, exclude_none=True)},
    )


def _steps(session: ExportedSession, messages: Iterable[Message]) -> list[_Step]:
    steps: list[_Step] = []
    made_by: dict[str, _Step] = {}
    agents_last = None
    for message in messages:
        responses = [it for it in session.responses_of(message) if not it.inherited]
        source = _SOURCES[message.role]
        own = [part for part in message.parts if _answered(part) not in made_by]
        if own or not message.parts:
            if not (steps and _continues(steps[-1], message, has_usage=bool(responses))):
                steps.append(_Step(message, source))
            steps[-1].parts += own
            if source == "agent":
                agents_last = steps[-1]
                made_by |= {it.call_id: agents_last for it in own if isinstance(it, ToolCallPart)}
        for part in message.parts:
            if (call_id := _answered(part)) is not None and not any(part is it for it in own):
                made_by[call_id].results.setdefault(call_id, []).append(part)
        for name, hint in session.calls_of(message).items():
            if step := made_by.get(name.partition(" ")[2]):
                step.counted_as.setdefault(name, hint)
        if responses and agents_last is None:  # Only an agent's step can have metrics.
            steps.append(agents_last := _Step(message, "agent"))
        if agents_last:
            agents_last.responses += responses
    return steps


def _answered(part: Part) -> str | None:
    """The id of the call that the part is a result of."""
    if isinstance(part, ToolResultPart):
        return part.call_id
    return part.call_id or None if isinstance(part, MediaPart) else None


def _continues(step: _Step, message: Message, *, has_usage: bool) -> bool:
    """Whether the message is a further block of the response that the step holds."""
    if message.role != "assistant" or step.first.role != "assistant" or step.results:
        return False
    alike = all(getattr(message, it) == getattr(step.first, it) for it in (*_MARKS, "inherited"))
    is_same_model = not message.model or message.model == step.first.model
    return alike and is_same_model and not (has_usage and step.responses)


class _Writer:
    def __init__(self, spawned: dict[str, list[Json]], save_image: SaveImage | None) -> None:
        self._spawned = spawned
        self._save_image = save_image

    def step(self, number: int, step: _Step) -> Json:
        first, is_agent = step.first, step.source == "agent"
        said = [it for it in step.parts if not (is_agent and isinstance(it, ToolCallPart))]
        thoughts = [
            it.text for it in said if is_agent and isinstance(it, ReasoningPart) and it.text
        ]
        # A call with no result still needs an observation if it started a subagent.
        spawning = {it.call_id: list[Part]() for it in step.calls if it.call_id in self._spawned}
        results = [self._result(*it) for it in (spawning | step.results).items()]
        model = first.model or next((it.model for it in step.responses), None)
        extra: Json = {mark: True for mark in _MARKS if getattr(first, mark)}
        extra |= _present(minutebook_counted_as=step.counted_as or None)
        return _present(
            step_id=number,
            timestamp=first.occurred_at.isoformat(),
            source=step.source,
            model_name=model or None if is_agent else None,
            message=self._content(it for it in said if not isinstance(it, ReasoningPart)),
            reasoning_content="\n".join(thoughts) or None,
            tool_calls=list(map(_call, step.calls)) or None,
            observation={"results": results} if results else None,
            metrics=_step_metrics(step.responses) or None,
            llm_call_count=len(step.responses) or None,
            is_copied_context=first.inherited or None,
            extra=extra or None,
        )

    def _result(self, call_id: str, parts: list[Part]) -> Json:
        failed = any(isinstance(part, ToolResultPart) and part.failed for part in parts)
        return _present(
            source_call_id=call_id,
            content=self._content(parts) if parts else None,
            subagent_trajectory_ref=self._spawned.get(call_id),
            extra={"is_error": True} if failed else None,
        )

    def _content(self, parts: Iterable[Part]) -> str | list[Json]:
        pieces = list(filter(None, map(self._piece, parts)))
        if all(piece["type"] == "text" for piece in pieces):
            return "\n".join(piece["text"] for piece in pieces)
        return pieces

    def _piece(self, part: Part) -> Json | None:
        if isinstance(part, MediaPart):
            return self._media(part)
        if isinstance(part, ToolCallPart):
            return {"type": "text", "text": f"[call of {part.name}] {part.arguments}"}
        is_said = isinstance(part, TextPart | ToolResultPart)
        return {"type": "text", "text": part.text} if is_said and part.text else None

    def _media(self, part: MediaPart) -> Json:
        """ATIF cannot hold an image itself, but only the path of a file that exists, or a URL."""
        path = part.uri if "://" in part.uri else ""
        if part.media_type in IMAGE_SUFFIXES:
            path = self._save_image(part) if part.data and self._save_image else path
            if path:
                return {"type": "image", "source": {"media_type": part.media_type, "path": path}}
        where = part.uri or f"{len(part.data):,} bytes"
        return {"type": "text", "text": f"[{part.media_type or 'media'}: {where}]"}


def _call(part: ToolCallPart) -> Json:
    """ATIF's arguments are an object, so any other text is given as the object's `input`."""
    try:
        arguments = bounded_json.loads(part.arguments or "{}")
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        arguments = None
    return {
        "tool_call_id": part.call_id,
        "function_name": part.name,
        "arguments": arguments if isinstance(arguments, dict) else {"input": part.arguments},
    }


def _total(responses: Iterable[Response]) -> Usage:
    return reduce(Usage.plus, (response.usage for response in responses), Usage())


def _step_metrics(responses: list[Response]) -> Json:
    metrics = _metrics(_total(responses))
    if metrics:
        own = {"minutebook_responses": [it.written() for it in responses]}
        metrics["extra"] = metrics.get("extra", {}) | own
    return metrics


def _metrics(usage: Usage) -> Json:
    prompt = (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    extra = _present(
        cache_creation_input_tokens=usage.cache_write_tokens,
        reasoning_tokens=usage.reasoning_tokens,
    )
    return _present(
        prompt_tokens=sum(filter(None, prompt)) if any(it is not None for it in prompt) else None,
        completion_tokens=usage.output_tokens,
        cached_tokens=usage.cache_read_tokens,
        cost_usd=usage.cost_usd,
        extra=extra or None,
    )


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
