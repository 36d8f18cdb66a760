"""What a session has now: its events, the history that it shows, and the lines of its files."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from minutebook.domain.events import Content, Event, Facts
from minutebook.domain.name_hasher import is_alias
from minutebook.domain.session import events as e
from minutebook.domain.session import pieces
from minutebook.domain.session.reparse import Revised, SessionReparsed, Step
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log

_NOT_SHOWN = {"source", "inherited", "counted_elsewhere", "copy_of", "links_session", "line"}


class Line(NamedTuple):
    source_id: str
    generation: int
    start: int
    end: int


class Item(NamedTuple):
    """A message or a rewind in a history. A rewind that no event recorded has the version 0."""

    version: int
    is_rewind: bool = False
    to: str | None = None


class Mark(NamedTuple):
    """One stored version of a document."""

    position: int
    source: e.SourceRange
    content: e.SourceContent


def line_of(facts: Facts) -> Line | None:
    source = facts.source if isinstance(facts, e.SessionFacts) else None
    if source is None or isinstance(facts, e.SourceAdvanced):
        return None
    return Line(source.id, source.generation, source.start, source.end)


def signature(facts: e.MessageFacts, content: Content | None, at: datetime | None) -> bytes:
    """A hash that two messages share if every view would show them alike."""
    said = content.model_dump_json(include={"parts", "preview"}) if content else ""
    shown = facts.model_dump_json(exclude=_NOT_SHOWN), facts.is_own, facts.describes_session
    return hashlib.sha256(f"{shown} {at and at.timestamp()} {said}".encode()).digest()


class Stored:
    """One pass over a session's stream. It keeps the facts of every event, and no content."""

    def __init__(self, log: Log, session: Session) -> None:
        self.session = session
        self.events: dict[int, Event] = {}
        self.history: list[Item] = []
        self.message_versions: list[int] = []
        self.replaced: set[int] = set()
        self.signatures: dict[int, bytes] = {}
        """For each message that has its content, by version."""
        self.details: dict[int, e.Details] = {}
        self.first_on_line: dict[Line, Event] = {}
        self.redacted_lines: set[Line] = set()
        self.files: dict[tuple[str, int], e.SourceContent] = {}
        """Each generation of each file of lines, by its source's id and its number."""
        self.documents: list[Mark] = []
        self.pieces: dict[str | None, int] = {}
        """The version of the event that has each piece of a document, by its record."""
        self.superseded: set[int] = set()
        """The messages from telemetry that no view shows, whose calls still count."""
        self.originals: dict[Line, int] = {}
        """The version of the event that has each line's bytes, in the order they were stored."""
        for event in log.stream(session.id, up_to=session.version):
            self.events[event.version] = event._replace(sealed=None)
            content = log.open(event, original=True)
            self._note_content(event, content)
            self._note_history(event)
        self.history = [it for it in self.history if it.version not in self.superseded]
        self.originals = {
            line: version for line, version in self.originals.items() if line[:2] in self.files
        }

    def message(self, version: int) -> e.MessageFacts:
        return self.events[version].facts_as(e.MessageFacts)

    def masked_messages(self) -> dict[Line, str]:
        """Each line that a purge has masked and that gave a message its id, with that id.

        Such an id is a digest of the line, so the masked line would give another.
        """
        purges = (it.facts for it in self.events.values())
        replaced = (it.replaces for it in purges if isinstance(it, e.ContentReplaced))
        masked = {line_of(self.events[version].facts) for version in replaced}
        return {
            line: it.message_id
            for it in map(self.message, self.message_versions)
            if (line := line_of(it)) and line in masked and is_alias(it.message_id)
        }

    def _note_content(self, event: Event, content: Content | None) -> None:
        facts = event.facts
        if isinstance(content, e.Details):
            self.details[event.version] = content
        elif isinstance(facts, e.MessageFacts) and content:
            self.signatures[event.version] = signature(facts, content, event.occurred_at)
        elif isinstance(facts, e.SourceAdvanced) and isinstance(content, e.SourceContent):
            file = facts.source.id, facts.source.generation
            if content.head == pieces.HEAD:
                self.documents.append(Mark(event.position, facts.source, content))
            elif not facts.side_file:
                self.files[file] = content.changed({"original": None})
        elif isinstance(facts, e.StateRecorded) and facts.source:
            self.pieces[facts.source.record] = event.version
        if line := line_of(facts):
            self.first_on_line.setdefault(line, self.events[event.version])
            if content and content.original:
                self.originals.setdefault(line, event.version)
            elif event.has_content and not content:
                self.redacted_lines.add(line)

    def _note_history(self, event: Event) -> None:
        facts = event.facts
        if isinstance(facts, e.MessageFacts):
            self.message_versions.append(event.version)
            if not isinstance(facts, Revised):
                self.history.append(Item(event.version))
        elif isinstance(facts, e.Rewound):
            self.history.append(Item(event.version, True, facts.to))
        elif isinstance(facts, e.MessagesSuperseded):
            gone = self.message_versions[bisect_left(self.message_versions, facts.first) :]
            self.superseded.update(gone)
        elif isinstance(facts, SessionReparsed) and facts.history is not None:
            self.history = list(_items(facts.history, self.message_versions))
            self.replaced.update(facts.replaced)


def steps_of(history: Sequence[Item], message_versions: Sequence[int]) -> list[Step]:
    """Writes a history compactly. `message_versions` has every message's version, in order."""
    following = dict(pairwise(message_versions))
    steps: list[Step] = []
    for version, is_rewind, to in history:
        if is_rewind:
            steps.append(Step(first=version, is_rewind=True, to=to))
        elif steps and following.get(steps[-1].last) == version:
            steps[-1] = steps[-1].changed({"last": version})
        else:
            steps.append(Step(first=version, last=version))
    return steps


def _items(steps: Sequence[Step], versions: Sequence[int]) -> Iterator[Item]:
    for step in steps:
        if step.is_rewind:
            yield Item(step.first, True, step.to)
        else:
            first, last = bisect_left(versions, step.first), bisect_right(versions, step.last)
            yield from map(Item, versions[first:last])
