"""Codex's events. They have prompts, tool calls and usage, but not the model's answers."""

from collections.abc import Iterator, Sequence

from minutebook.formats import base as f
from minutebook.formats.otlp import messages as m
from minutebook.formats.otlp.observations import Observation, conversation_id, take_usage
from minutebook.formats.otlp.records import Attributes, Record, number
from minutebook.formats.otlp.steps import Ending, Joined, Request, Said, Step, Tool

HARNESS = "codex"

_STREAM_EVENTS = ("codex.sse_event", "codex.websocket_event")
_ATTEMPTS = ("codex.api_request", "codex.websocket_request")


def observe(record: Record) -> list[Observation] | None:
    attributes = record.attributes
    if record.is_span:
        return _span(record)
    # The record's own name is a place in Codex's source.
    if not (name := f.text(attributes.get("event.name"))).startswith("codex."):
        return None
    if not (thread := conversation_id(attributes.first("conversation.id", "thread_id"))):
        return []
    seen = Observation.of(record, "other", name, harness=HARNESS, conversation=thread)
    seen.model = f.name(attributes.get("model"))
    if name == "codex.user_prompt":
        seen.kind = "prompt"
        seen.history = m.messages_of(f.text(attributes.take("prompt")), "user")
    elif name in ("codex.tool_result", "codex.tool_decision"):
        _read_tool(attributes, seen)
    elif name in (*_STREAM_EVENTS, *_ATTEMPTS):
        _read_response(attributes, seen)
        if seen.kind == "other" and name in _STREAM_EVENTS:
            return []  # It times one chunk of a stream, and there is one for every few words.
    return [seen]


def _span(record: Record) -> list[Observation] | None:
    """Codex traces its own functions, about 500 a turn. Only the span of the turn is of use."""
    module = f.text(record.attributes.first("code.module.name", "code.namespace", "target"))
    service = f.text(record.resource.get("service.name"))
    if not (module.startswith("codex_") or service.startswith("codex_")):
        return None
    thread = record.attributes.get("thread.id")
    if record.name != "session_task.turn" or not isinstance(thread, str):
        return []
    return [Observation.of(record, "agent", harness=HARNESS, conversation=conversation_id(thread))]


def _read_tool(attributes: Attributes, seen: Observation) -> None:
    seen.kind, seen.tool = "tool", f.name(attributes.get("tool_name"))
    seen.id = f.name(attributes.get("call_id"))
    if seen.piece == "codex.tool_result":
        seen.start -= 1000 * (number(attributes.get("duration_ms")) or 0)
        seen.arguments = f.json_text(attributes.take("arguments") or "")
        seen.result = f.json_text(attributes.take("output") or "")
        seen.error = "" if attributes.get("success") in (False, "false") else None


def _read_response(attributes: Attributes, seen: Observation) -> None:
    seen.usage = take_usage(
        attributes,
        input_tokens=("input_token_count",),
        output_tokens=("output_token_count",),
        cache_read_tokens=("cached_token_count",),
        cache_write_tokens=("cache_write_token_count",),
        reasoning_tokens=("reasoning_token_count",),
    )
    status = number(attributes.get("http.response.status_code")) or 0
    error = f.text(attributes.get("error.message")) or (f"HTTP {status}" if status >= 400 else "")
    if seen.usage or error:
        seen.kind, seen.error = "request", None if seen.usage else error
        seen.is_aside = seen.usage.get("output_tokens") == 0  # It only warms a connection up.


def steps_of(observations: Sequence[Observation], _now: int) -> Iterator[Step]:
    """Events name no turn, so a turn lasts from one prompt to the next."""
    turns: list[list[Observation]] = [[]]
    for seen in sorted(observations, key=lambda it: it.end):
        if seen.kind == "prompt":
            turns.append([])
        if seen.kind != "other":
            turns[-1].append(seen)
    for turn in turns:
        start = min((it.start for it in turn), default=1) - 1
        for step in _turn(turn, is_over=turn is not turns[-1]):
            step.turn_start = start
            yield step


def _turn(observations: list[Observation], *, is_over: bool) -> Iterator[Step]:
    calls: dict[str, Joined] = {}
    last = agent = None
    for seen in observations:
        if seen.kind == "prompt":
            for message in seen.history:
                yield Said(time=seen.end, sources=[seen], key=str(seen.end), message=message)
        elif seen.kind == "request":
            yield Request(time=seen.end, sources=[seen], seen=seen, names=[str(seen.end)])
        elif seen.kind == "tool":
            calls.setdefault(seen.id or str(seen.end), Joined()).pieces.insert(0, seen)
        if seen.kind == "agent":
            agent = seen
        elif not seen.is_aside:
            last = seen
    for joined in calls.values():
        seen = joined.whole()
        step = Tool(time=seen.end, sources=joined.pieces, seen=seen, is_in_history=False)
        step.patience = "long" if seen.result is None else "none"
        yield step
    error = last.error if last and last.kind == "request" else None
    if final := agent or (last if last and last.kind == "request" else None):
        # A response with no tool call after it is the answer, and an error may yet be retried.
        ending = Ending(time=final.end, sources=[final], error=error)
        ending.patience = "none" if agent or is_over else "quiet"
        yield ending
