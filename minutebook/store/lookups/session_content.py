"""Walks everything that a session says: messages, original bytes, side files and their blobs.

Search by regular expression and the secret scanner both read content through this module, so that
neither can overlook a place that the other knows.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from minutebook.domain.events import Content, Event, Facts
from minutebook.domain.large_bodies import body_of, pieces
from minutebook.domain.messages import Blob, Part
from minutebook.domain.session import events as e
from minutebook.store.log.event_log import Log
from minutebook.store.log.mapper import place_of

Kind = Literal[
    "prompt",
    "answer",
    "reasoning",
    "tool_input",
    "tool_result",
    "media",
    "original",
    "side_file",
    "other",
]
"""`other` is all the rest, such as a system prompt, a summary, a title, a label or a plan."""

_OF_PARTS: dict[str, Kind] = {
    "reasoning": "reasoning",
    "tool_call": "tool_input",
    "tool_result": "tool_result",
    "media": "media",
}
_OF_ROLES: dict[str, Kind] = {"user": "prompt", "assistant": "answer", "tool": "tool_result"}
_BODY_FIELDS = {"original": True, "parts": {"__all__": {"text", "arguments", "data", "blob"}}}
_CHUNK_TYPES = (e.OutputContinued.type, e.OutputClosed.type)
_FIRST_CHUNKS = 16
_Chunk = e.OutputStarted | e.OutputContinued


class Body(NamedTuple):
    """One text or file. Its bytes are read only when `chunks` is called."""

    stream_id: str
    version: int
    kind: Kind
    pieces: Sequence[bytes | Blob]

    def chunks(self, log: Log) -> Iterator[bytes]:
        for piece in self.pieces:
            if isinstance(piece, Blob):
                yield from log.blob_chunks(self.stream_id, piece)
            elif piece:
                yield piece


class Window(NamedTuple):
    """Some of a body's bytes, which begin at `offset`. Its neighbours have some of them too."""

    offset: int
    data: bytes
    own: range
    """The indexes in `data` that belong to this window. Take only the matches that start there."""


def walk(
    log: Log, session_id: str, *, after: int = 0, up_to: int | None = None
) -> Iterator[tuple[Event, Body]]:
    """Yields the bodies of the session's own events, in order. For a fork, see `Log.lineage`."""
    for event in log.stream(session_id, after=after, up_to=up_to):
        for body in bodies_of(log, event, up_to=up_to):
            yield event, body


def bodies_of(
    log: Log, event: Event, *, up_to: int | None = None, joined: bool = True
) -> Iterator[Body]:
    """Yields one event's bodies. Load the event with its content.

    A streamed message's text comes whole with its first event, from its chunks up to `up_to`.
    Without `joined`, each chunk gives its own text instead.
    """
    if isinstance(event.facts, e.ContentReplaced):  # It is read through the event that it replaces.
        return
    facts, content = event.facts, log.open(event, original=True)
    if isinstance(facts, e.OutputStarted) and joined:
        for is_reasoning, chunks in streamed_chunks(log, event, up_to).items():
            texts = [text.text.encode() for _, text in chunks]
            yield Body(*event[:2], "reasoning" if is_reasoning else "answer", texts)
    if content is None:
        return
    if isinstance(content, e.TextContent) and isinstance(facts, _Chunk) and not joined:
        yield Body(
            *event[:2], "reasoning" if facts.reasoning else "answer", [content.text.encode()]
        )
    for part in content.parts if isinstance(content, e.MessageContent) else ():
        inline = body_of(part)
        piece = part.blob or (inline.encode() if isinstance(inline, str) else inline)
        yield Body(*event[:2], _kind(facts, part), [piece])
    if content.original:
        is_side_file = isinstance(facts, e.SourceAdvanced) and facts.side_file
        yield Body(
            *event[:2], "side_file" if is_side_file else "original", [*pieces(content.original)]
        )
    if rest := "\n".join(_other_texts(facts, content)):
        yield Body(*event[:2], "other", [rest.encode()])


def stored_bytes(log: Log, event: Event) -> bytes | None:
    """An event's content as JSON, and its original bytes, for a quick test that parses nothing.

    It is None if that would leave something out, so that only `bodies_of` can tell.
    """
    if isinstance(event.facts, e.ContentReplaced):
        return b""
    if event.sealed is None or event.blobs:
        return None
    key = log.keys.get(event.stream_id)
    data = key.open(event.sealed, place_of(*event[:3])) if key else b""
    return None if b'"type":"media"' in data else data


def chunk_bodies(log: Log, first: Event, up_to: int | None = None) -> Iterator[Body]:
    """If the event starts a streamed message, yields the bodies of each chunk by itself."""
    if isinstance(first.facts, e.OutputStarted):
        for event in (first, *_later_chunks(log, first, up_to)):
            yield from bodies_of(log, event, joined=False)


def streamed_chunks(
    log: Log, first: Event, up_to: int | None = None
) -> dict[bool, list[tuple[Event, e.TextContent]]]:
    """A streamed message's chunks in order, by whether they are reasoning."""
    found: dict[bool, list[tuple[Event, e.TextContent]]] = {}
    for event in (first, *_later_chunks(log, first, up_to)):
        if isinstance(content := log.open(event, original=True), e.TextContent):
            found.setdefault(e.is_reasoning(event), []).append((event, content))
    return found


def windows(chunks: Iterable[bytes], overlap: int) -> Iterator[Window]:
    """Divides a body so that a match of up to `overlap` bytes is whole in the window that owns it.

    It holds little more than a chunk in memory. A short body is one window.
    """
    waiting: list[bytes] = []
    offset = start = size = 0
    for chunk in chunks:
        if size > 4 * overlap:
            data, end = b"".join(waiting), size - overlap
            yield Window(offset, data, range(start, end))
            waiting, size = [data[end - overlap :]], 2 * overlap
            offset, start = offset + end - overlap, overlap
        waiting.append(chunk)
        size += len(chunk)
    if size:
        yield Window(offset, b"".join(waiting), range(start, size))


def _later_chunks(log: Log, first: Event, up_to: int | None) -> Iterator[Event]:
    """Pages start small, since most messages are short and the rest of the session is not."""
    after, limit = first.version, _FIRST_CHUNKS
    while page := log.page(first.stream_id, after, limit, _CHUNK_TYPES):
        for event in page:
            if up_to is not None and event.version > up_to:
                return
            if e.first_version(event) == first.version:
                yield event
                if isinstance(event.facts, e.OutputClosed):
                    return
        after, limit = page[-1].version, min(4 * limit, _FIRST_CHUNKS**2)


def _kind(facts: Facts, part: Part) -> Kind:
    if part.type == "text" and isinstance(facts, e.MessageAppended):
        return _OF_ROLES.get(facts.role, "other")
    return _OF_PARTS.get(part.type, "other")


def _other_texts(facts: Facts, content: Content) -> Iterator[str]:
    fields = content.model_dump(exclude=_BODY_FIELDS, exclude_defaults=True)  # type: ignore[arg-type]
    if isinstance(facts, _Chunk):
        fields.pop("text", None)
    for key, value in (fields.pop("labels", None) or {}).items():
        yield f"{key}={value}"
    yield from _texts(fields)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
