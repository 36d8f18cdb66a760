"""Turns one generation of a transcript file into entries. A rewritten file is a new generation.

Each line's bytes are stored with exactly one entry, unless it is a resumed session's history.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import BinaryIO, NamedTuple

from pydantic import TypeAdapter, ValidationError

from minutebook.api.options import NewSession
from minutebook.domain import limits
from minutebook.domain.entries import Entry, Rewind, Source, SourceMark
from minutebook.domain.errors import LimitExceeded
from minutebook.domain.large_bodies import detach
from minutebook.domain.messages import Original
from minutebook.domain.session.inline_subagents import echo_of
from minutebook.domain.values import headline, refusal
from minutebook.formats import base as f
from minutebook.formats.base import Mapped, Record, Transcript, digest
from minutebook.formats.line_order import LineOrder, Placed
from minutebook.formats.lines import Json, Line, Lines
from minutebook.formats.resume.marks import ResumedHistory
from minutebook.formats.running_hash import RunningHash

_FEW_PARTS = 50
_ENTRY: TypeAdapter[Entry] = TypeAdapter(Entry)


class Problem(NamedTuple):
    line: int
    what: str
    damaged: bool = True


class Reached(NamedTuple):
    """How many bytes have been read, and their hash."""

    end: int
    sha256: str


class Read(NamedTuple):
    """The entries for one line.

    `own` go to the file's session, and the last of them holds the line's bytes. `children` go to
    subagents' sessions.
    """

    own: list[Entry]
    children: list[tuple[NewSession, Entry]]
    problems: list[Problem]
    reached: Reached


class _Parsed(NamedTuple):
    placed: Placed
    record: Record | None
    mapped: list[Mapped]
    time: datetime | None
    warnings: list[str]
    is_left_out: bool = False


class Reading:
    """The state of reading one file.

    `alone` means that this is the session's only transcript file, so it continues no other file.
    `without_history` leaves out the lines that `sessions resume` copied from another session.
    """

    def __init__(
        self,
        transcript: Transcript,
        name: str,
        generation: int,
        *,
        alone: bool,
        without_history: bool = False,
    ) -> None:
        self.name = name
        self.generation = generation
        self.end = 0
        self.hash = RunningHash()
        self.lines = Lines()
        self.format = transcript.format(transcript.session, "" if alone else None)
        self.format.nearby = transcript.nearby
        self._transcript = transcript
        self._resumed = ResumedHistory(self.format, left_out=without_history)
        self._early: dict[int, _Parsed] = {}
        """The lines that were parsed ahead of their place in the file, by their offsets."""
        self._unsure_tip: str | None = None
        """The parser's tip after a replay that read a parent early.

        The earlier import may have ended before that parent, and so have stored it last.
        """
        self._seen: Counter[int] = Counter()
        self._time = transcript.session.get("occurred_at")

    @property
    def reached(self) -> Reached:
        return Reached(self.end, self.hash.hexdigest())

    def replay(self, file: BinaryIO, size: int) -> None:
        """Parses the `size` bytes that an earlier import stored, to rebuild the parser's state."""
        early_lines = sum(len(early) for _, early in self._parse(self.lines.read(file, size)))
        self._unsure_tip = self.format.tip if early_lines else None

    def read(self, file: BinaryIO) -> Iterator[Read]:
        for parsed, parents in self._parse(self.lines.read(file)):
            read = self._checked(parsed, with_bytes=True)
            # A parent's bytes must keep their place in the file. So its entries are sent now
            # without them, and again in their place, where the server stores only the bytes.
            for early in reversed(parents):
                ahead = self._checked(early, with_bytes=False)
                read.own[:0] = [entry for entry in ahead.own if entry.type != "harness"]
                read.children[:0] = ahead.children
            yield read

    def closing(self) -> list[Entry]:
        """For a rewritten file, returns a `Rewind` to the file's last active message.

        The rewind is needed because the server drops the records that it already has, so sending
        them again does not move the session's tip.
        """
        if self.generation == 1 or self.format.tip is None:
            return []
        source = Source(name=self.name, generation=self.generation, start=self.end, end=self.end)
        tip = self._resumed.recorded_id(self.format.tip)
        return [Rewind(to=tip, source=source, occurred_at=self._time)]

    def mark(self, start: int, reached: Reached, tail: bytes) -> SourceMark:
        return SourceMark(
            source=Source(name=self.name, generation=self.generation, start=start, end=reached.end),
            sha256=reached.sha256,
            head=self._transcript.head,
            path=str(self._transcript.path),
            original=Original(data=tail) if tail else None,
            tail_sha256=hashlib.sha256(tail).hexdigest(),
        )

    def _parse(self, lines: Iterator[Line]) -> Iterator[tuple[_Parsed, list[_Parsed]]]:
        """Yields each line, with the later lines that had to be parsed before it."""
        for placed, parents in LineOrder(self.format, lines, self.end):
            early = [self._map(parent) for parent in parents]
            self._early.update((it.placed.start, it) for it in early)
            parsed = self._early.pop(placed.start, None) or self._map(placed)
            self.end += len(placed.line.data)
            self.hash.update(placed.line.data)
            yield parsed, early

    def _map(self, placed: Placed) -> _Parsed:
        line = placed.line
        # An object salvaged from a damaged line may be a fragment of a record, not a whole record.
        if line.record is None or (line.problem and not self.format.recognises(line.record)):
            return _Parsed(placed, None, [], self._time, [])
        identity = digest(self.format.identity(line.record))
        self._seen[key := int(identity, 16)] += 1
        record = Record(line.record, f"{identity}-{self._seen[key]}", self._seen[key] > 1)
        self._time = f.instant(line.record.get("timestamp")) or self._time
        with f.usage_warnings() as warnings:
            mapped = list(self.format.read(record))
        for entry, child in mapped if self._unsure_tip else ():
            if "parent_id" in entry and child is None:
                if entry["parent_id"] == self._unsure_tip:
                    entry["parent_id"] = None  # It follows whichever message the session has last.
                self._unsure_tip = None
        warnings, self.format.warnings = [*self.format.warnings, *dict.fromkeys(warnings)], []
        kept = self._resumed.entries(line.record, mapped)
        return _Parsed(placed, record, kept or [], self._time, warnings, is_left_out=kept is None)

    def _checked(self, parsed: _Parsed, *, with_bytes: bool) -> Read:
        """The line's entries. If one is invalid, the line counts as damaged and is only stored."""
        try:
            return self._entries(parsed, with_bytes=with_bytes)
        except (ValidationError, LimitExceeded) as error:
            what = str(refusal(error) if isinstance(error, ValidationError) else error)
            start, line = parsed.placed
            placed = Placed(start, line._replace(problem=what))
            damaged = parsed._replace(placed=placed, record=None, mapped=[])
            return self._entries(damaged, with_bytes=with_bytes)

    def _entries(self, parsed: _Parsed, *, with_bytes: bool) -> Read:
        (start, line), record, mapped, time, warnings, is_left_out = parsed
        end = start + len(line.data)
        source = {"name": self.name, "generation": self.generation, "start": start, "end": end}
        problems = [Problem(line.number, what, damaged=False) for what in warnings]
        if line.problem:
            problems.append(Problem(line.number, line.problem))
        read = Read([], [], problems, self.reached)
        if is_left_out:
            return read
        own = [entry for entry, child in mapped if child is None]
        if not own:
            quoted = self.format.echoes(record.data) if record else []
            quoted = [*quoted, *(echo_of(entry["id"]) for entry, _ in mapped if entry.get("id"))]
            quoted = quoted[-limits.FILTER_VALUES.value :]
            echoes = [headline(text, limits.PREVIEW_CHARS.value) for text in quoted]
            own = [{"type": "harness", "name": _kind(line, record), "echoes": echoes}]
            mapped = [*mapped, Mapped(own[0])]
        if with_bytes:
            own[-1]["original"] = {"data": line.data}
        kinds: dict[str, int] = {}
        for entry, child in mapped:
            kind = entry["type"]
            kinds[kind] = kinds.get(kind, 0) + 1
            record_id = f"{record.id}:{kind}:{kinds[kind]}" if record and kind != "harness" else ""
            located = entry.get("source", {}) | source | {"record_id": record_id}
            entry.update(source=located, occurred_at=time)
            if child is None:
                read.own.append(storable(entry))
            else:
                read.children.append((child, storable(entry)))
        return read


def storable(fields: Json) -> Entry:
    """Validates an entry here, since the server would refuse the whole batch for one bad entry."""
    entry = _ENTRY.validate_python(fields)
    if len(fields.get("parts", ())) > _FEW_PARTS:
        # Each part's id and name is stored twice: in the facts and in the content.
        content = detach(entry, {}).model_dump_json(exclude={"original"}).encode()
        limits.EVENT_BYTES.check(2 * len(content) + limits.INLINE_BYTES.value)
    return entry


def _kind(line: Line, record: Record | None) -> str:
    if record is None:
        return "damaged" if line.problem else "blank"
    inner = record.data.get("subtype") or f.fields(record.data.get("payload")).get("type")
    kinds = (record.data.get("type") or record.data.get("record_type"), inner)
    return ".".join(filter(None, map(f.identifier, kinds))) or "record"
