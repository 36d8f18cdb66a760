"""Says which text of an event can be searched, and which earlier texts an event replaces."""

import codecs
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from minutebook.api.search import Within
from minutebook.domain.events import Event, Facts
from minutebook.domain.large_bodies import body_of, pieces
from minutebook.domain.messages import Blob, MediaPart, OpaquePart, Part, ToolCallPart
from minutebook.domain.session import events as e
from minutebook.domain.session import reparse
from minutebook.domain.values import to_micros
from minutebook.projections.search import words
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.session_content import Body, bodies_of, streamed_chunks

TITLE, FILE, ORIGINAL = "title", "file", "original"
TYPES_WITH_TEXT = frozenset(
    kind.type
    for kind in (
        *(e.MessageAppended, e.MessageCorrected, e.Compacted, e.OutputStarted),
        *(reparse.MessageRevised, reparse.CompactionRevised),
        *(e.SessionCreated, e.SessionUpdated, e.SourceAdvanced),
    )
)
"""The events at which a text begins."""
REPLACING_TYPES = tuple(
    kind.type
    for kind in (
        e.SessionUpdated,
        e.MessagesSuperseded,
        e.MessageCorrected,
        reparse.SessionReparsed,
    )
)

_TEXT_FILES = (".txt", ".md", ".log")
_OF_PARTS: dict[str, Within] = {
    "reasoning": "reasoning",
    "tool_call": "tool_input",
    "tool_result": "tool_result",
}
_OF_ROLES: dict[str, Within] = {"user": "prompt", "assistant": "answer", "tool": "tool_result"}
_Described = e.MessageFacts | e.SessionCreated | e.SessionUpdated | e.SourceAdvanced | e.RunStarted
"""The other fields of these events are titles, previews, paths and ids, not what was imported."""


class Passage(NamedTuple):
    """One part of a text. Its pieces are read lazily, and can be read only once."""

    within: Within | None
    """None for a title, a summary, or what the system or the harness wrote."""
    pieces: Iterable[str]


class Text(NamedTuple):
    version: int
    """The version at which a transcript shows it."""
    kind: str
    passages: Sequence[Passage]
    said_micros: int

    def within(self, wanted: Collection[Within]) -> list[Passage]:
        return [it for it in self.passages if not wanted or it.within in wanted]


class Replaced(NamedTuple):
    """The versions, both included, whose messages or whose titles an event replaces."""

    first: int
    last: int
    are_titles: bool = False


def text_of(event: Event, log: Log, up_to: int | None = None) -> Text | None:
    """Returns the event's text as of version `up_to`, if it has any.

    Both the first and the closing event of a streamed message give its whole text.
    """
    facts = event.facts
    if isinstance(facts, e.OutputStarted | e.OutputClosed):
        return _streamed(event, log, up_to)
    if up_to is not None and event.version > up_to:
        return None
    version, kind, passages = event.version, TITLE, []
    if isinstance(facts, e.MessageAppended | e.Compacted):
        if not _is_only_context(facts) and isinstance(content := log.open(event), e.MessageContent):
            version, kind = e.shown_at(facts, version), _kind(facts)
            passages = [
                Passage(_within(facts, part), _read(part, event, log))
                for part in content.parts
                if not isinstance(part, MediaPart | OpaquePart)
            ]
    elif isinstance(facts, e.SessionCreated | e.SessionUpdated):
        if isinstance(content := log.open(event), e.Details) and content.title:
            passages = [Passage(None, [content.title])]
    elif isinstance(facts, e.SourceAdvanced) and facts.side_file:
        file = log.open(event, original=True)
        if isinstance(file, e.SourceContent) and file.original and file.name.endswith(_TEXT_FILES):
            body = _decode(pieces(file.original), event, log)
            kind, passages = FILE, [Passage("tool_result", body)]
    return Text(version, kind, passages, said_micros(event)) if passages else None


def said_micros(event: Event) -> int:
    """The time that a transcript shows for the event."""
    return to_micros(event.occurred_at or event.recorded_at)


def joined(passages: Iterable[Passage]) -> Iterator[str]:
    for passage in passages:
        yield from passage.pieces
        yield "\n"


def originals_of(event: Event, log: Log) -> Iterator[Passage]:
    """Yields what the event stores beside its text: its original bytes, and what no part shows.

    Those are mostly JSON, and a tool's arguments are often JSON within that. So bytes that have
    escapes are yielded again with one, and then two, layers of escapes decoded.
    """
    for body in _bodies_beside_text(event, log):
        for layers, escape in enumerate((b"", b"\\", b"\\\\")):
            if any(isinstance(it, Blob) or escape in it for it in body.pieces):
                text = _decode(body.pieces, event, log)
                for _ in range(layers):
                    text = words.unescaped(text)
                yield Passage("original", text)


def replaced_by(event: Event) -> list[Replaced]:
    """Only a text that was complete before the event is replaced by it."""
    facts = event.facts
    if isinstance(facts, e.SessionUpdated) and facts.title:
        return [Replaced(1, event.version, are_titles=True)]
    if isinstance(facts, e.MessagesSuperseded):
        return [Replaced(facts.first, event.version)]
    if isinstance(facts, e.MessageCorrected):
        return [Replaced(facts.replaces, facts.replaces)]
    if isinstance(facts, reparse.SessionReparsed):
        return [Replaced(version, version) for version in facts.replaced]
    return []


def _streamed(event: Event, log: Log, up_to: int | None) -> Text | None:
    if isinstance(event.facts, e.OutputClosed):
        [event] = log.fetch([(event.stream_id, event.facts.started)]).values()
    passages = [
        Passage("reasoning" if is_reasoning else "answer", ["".join(it.text for _, it in chunks)])
        for is_reasoning, chunks in streamed_chunks(log, event, up_to).items()
    ]
    return Text(event.version, "assistant", passages, said_micros(event)) if passages else None


def _bodies_beside_text(event: Event, log: Log) -> Iterator[Body]:
    takes_all = not isinstance(event.facts, _Described) or _is_only_context(event.facts)
    for body in bodies_of(log, event):
        if takes_all or body.kind in ("original", "side_file", "media"):
            yield body
    # A message's `other` bodies mix its opaque parts with text that `text_of` gives.
    if isinstance(event.facts, e.MessageFacts):
        content = log.open(event)
        for part in content.parts if isinstance(content, e.MessageContent) else ():
            if isinstance(part, OpaquePart):
                yield Body(*event[:2], "other", [part.blob or part.text.encode()])


def _is_only_context(facts: Facts) -> bool:
    """Such a message mostly repeats the transcript, as a compaction's new history does."""
    if not isinstance(facts, e.MessageFacts):
        return False
    return facts.visibility == "context" and not facts.describes_session


def _kind(facts: e.MessageAppended | e.Compacted) -> str:
    if isinstance(facts, e.Compacted):
        return "summary"
    return "tool_call" if facts.calls and not facts.spoken else facts.role


def _within(facts: Facts, part: Part) -> Within | None:
    if part.type == "text" and isinstance(facts, e.MessageAppended):
        return None if facts.injected else _OF_ROLES.get(facts.role)
    return _OF_PARTS.get(part.type)


def _read(part: Part, event: Event, log: Log) -> Iterable[str]:
    body = _decode([part.blob], event, log) if part.blob else [str(body_of(part))]
    return (
        chain([part.name + " "], words.unescaped(body)) if isinstance(part, ToolCallPart) else body
    )


def _decode(body: Iterable[bytes | Blob], event: Event, log: Log) -> Iterable[str]:
    chunks = Body(*event[:2], "other", [*body]).chunks(log)
    return codecs.iterdecode(chunks, "utf-8", "replace")
