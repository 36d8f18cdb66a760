"""Assembles a message and its parts from the events that recorded it."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any, Protocol

from minutebook.api.sessions import Message
from minutebook.domain.events import Content, Event
from minutebook.domain.messages import Part, ReasoningPart, TextPart
from minutebook.domain.session import events as e

_CHUNK_TYPES = (e.OutputContinued.type, e.OutputClosed.type)


class EventSource(Protocol):
    """The log, or a bundle."""

    def open(self, event: Event, *, original: bool = False) -> Content | None: ...

    def stream(
        self, stream_id: str, *, after: int, up_to: int, types: Sequence[str]
    ) -> Iterator[Event]: ...


def message_at(
    log: EventSource, event: Event, last_version: int, *, original: bool = False, **marks: bool
) -> Message:
    """Return the message that `event` added, with any streamed chunks up to `last_version`."""
    facts, content = event.facts, log.open(event, original=original)
    if not isinstance(facts, e.MessageFacts):
        raise TypeError(f"{event.type} adds no message")
    fields: dict[str, Any] = {
        "parts": content.parts if isinstance(content, e.MessageContent) else []
    }
    if isinstance(facts, e.MessageAppended):
        fields.update(role=facts.role, stop_reason=facts.stop_reason, injected=facts.injected)
        fields.update(untrusted=facts.untrusted)
    elif isinstance(facts, e.OutputStarted):
        fields.update(_streamed(log, event, last_version), role="assistant")
    else:
        fields.update(role="user", summary=True, injected=True)
    is_inherited = facts.inherited and not facts.counted_elsewhere
    fields.update(marks, inherited=marks.get("inherited") or is_inherited)
    model = facts.model if isinstance(facts, e.MessageAppended | e.OutputStarted) else None
    return Message(
        id=facts.message_id,
        parent_id=facts.parent_id,
        session_id=event.stream_id,
        version=event.version,
        position=event.position,
        occurred_at=event.occurred_at or event.recorded_at,
        run_id=event.run_id,
        model=content.names.get(model or "", model) if content and content.names else model,
        erased=content is None,
        original=content.original if content else None,
        **fields,
    )


def _streamed(log: EventSource, first: Event, last_version: int) -> dict[str, Any]:
    later = log.stream(first.stream_id, after=first.version, up_to=last_version, types=_CHUNK_TYPES)
    own = (event for event in later if e.first_version(event) == first.version)
    chunks, closed = [], None
    for event in chain([first], own):
        if isinstance(event.facts, e.OutputClosed):
            closed = event.facts
            break
        if isinstance(content := log.open(event), e.TextContent) and content.text:
            chunks.append((e.is_reasoning(event), content.text))
    parts: list[Part] = [
        (ReasoningPart if reasoning else TextPart)(text="".join(text for _, text in run))
        for reasoning, run in groupby(chunks, key=lambda chunk: chunk[0])
    ]
    return {"parts": parts, "streaming": not closed, "stop_reason": closed and closed.stop_reason}
