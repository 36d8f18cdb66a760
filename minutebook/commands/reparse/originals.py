"""Parses the files that a session stores, as the importer would parse them on a disk."""

import io
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from glob import escape
from heapq import merge
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from minutebook.api.options import NewSession
from minutebook.commands.reparse.stored import Line, Stored
from minutebook.domain import entries as n
from minutebook.domain import limits
from minutebook.domain.large_bodies import pieces
from minutebook.domain.messages import Blob
from minutebook.domain.session import events as e
from minutebook.domain.session.lifecycle import ever_keyed
from minutebook.domain.session.state import Session
from minutebook.formats import registry
from minutebook.formats.base import UUID, Format, Transcript, digest
from minutebook.formats.file_reader import Reading
from minutebook.formats.lines import Json, Lines
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.contents import of_many_streams
from minutebook.store.lookups.redactions import events_at

_PAGE_SESSIONS = 500


class CannotReparse(Exception):
    """The session is left as it is. The message says why, and follows "it was skipped:"."""


class Mapped(NamedTuple):
    """The entries that one session gets when a line is read. They have no original bytes."""

    version: int
    """The version of the event that has the line's bytes."""
    entries: list[tuple[Line, n.Entry]]
    """Each entry with its own line, which can be a later one that had to be read first."""


class Originals:
    """The files of one session. They may also hold the conversations of its subagents."""

    def __init__(self, log: Log, stored: Stored, *, with_neighbours: bool = True) -> None:
        self._log = log
        self._with_neighbours = with_neighbours
        self._stored = stored
        self._lines: dict[tuple[str, int], list[Line]] = {}
        for line in stored.originals:
            self._lines.setdefault(line[:2], []).append(line)
        if not self._lines:
            raise CannotReparse("it has no stored file")
        limits.REPARSE_BYTES.check(sum(line.end - line.start for line in stored.originals))
        self.after_gaps = {
            line
            for lines in self._lines.values()
            for before, line in pairwise([Line("", 0, 0, 0), *lines])
            if before.end != line.start
        }
        """The lines that follow a line whose bytes were redacted."""
        self.lacked_a_neighbour = False
        """Whether a format asked for another transcript, and the owner has not imported that."""
        self._matches: dict[tuple[Path, str], list[str]] = {}
        self._transcripts = {file: self._transcript(file) for file in self._lines}

    @property
    def described(self) -> NewSession:
        """The session as its first file describes it."""
        return next(iter(self._transcripts.values())).session

    def mapped(self, session: Session) -> Iterator[Mapped]:
        """Yields the entries for the session or for one of its subagents, line by line."""
        return merge(*(self._read(file, session) for file in self._lines), key=lambda it: it[0])

    def _transcript(self, file: tuple[str, int]) -> Transcript:
        path, created = Path(self._stored.files[file].path), self._stored.events[1]
        opening = list(islice(self._records(self._stored, file), registry.OPENING_LINES))
        form = next(filter(None, map(registry.recognising, opening)), None)
        if not (form and issubclass(form, Format)):
            raise CannotReparse("the server does not know the format of its file")
        head, records = digest(opening[0]), self._records(self._stored, file)
        session = form.describe(path, records, fallback_id=head) | {
            "harness": form.harness,
            "occurred_at": created.occurred_at,
        }
        return Transcript(path, form, session, head, nearby=lambda *it: self._nearby(path, it))

    def _read(self, file: tuple[str, int], session: Session) -> Iterator[Mapped]:
        stored, lines = self._stored, self._lines[file]
        is_first_file = file[0] == next(iter(self._lines))[0]
        alone = is_first_file and stored.session.origin.runtime == "import"
        reading = Reading(self._transcripts[file], stored.files[file].name, file[1], alone=alone)
        # The parser does not see the lines that are gone, so its offsets must be translated.
        starts = [0, *accumulate(line.end - line.start for line in lines[:-1])]
        naming = self._log.owner_name_hasher(session.owner)

        def located(entry: n.Entry, source: n.Source) -> tuple[Line, n.Entry]:
            line = lines[bisect_right(starts, source.start) - 1]
            source = source.changed({"start": line.start, "end": line.end})
            return line, entry.changed({"source": source, "original": None})

        with self._open(stored, file) as data:
            for read in reading.read(data):
                entries = read.own
                if session.id != stored.session.id:
                    keyed = (
                        (naming.session_key(it["key"] or ""), one) for it, one in read.children
                    )
                    entries = [entry for key, entry in keyed if key == session.origin.key]
                last = lines[bisect_right(starts, read.reached.end - 1) - 1]
                found = [located(it, it.source) for it in entries if it.source]
                yield Mapped(
                    stored.originals[last], [it for it in found if it[1].type != "harness"]
                )

    def _records(self, stored: Stored, file: tuple[str, int]) -> Iterator[Json]:
        with self._open(stored, file) as data:
            yield from (line.record for line in Lines().read(data) if line.record is not None)

    def _open(self, stored: Stored, file: tuple[str, int]) -> BinaryIO:
        versions = [version for line, version in stored.originals.items() if line[:2] == file]
        return io.BufferedReader(_Chunks(original_chunks(self._log, stored.session.id, versions)))

    def _nearby(self, path: Path, patterns: Sequence[str]) -> Iterator[Json]:
        """Yields the records of the owner's stored files that were at these globs from `path`."""
        log, own = self._log, self._stored.session
        if not self._with_neighbours:
            return
        for it in patterns:
            if (path, it) not in self._matches:
                self._matches[path, it] = self._named_by(it) or list(self._below(path, it))
        ids = [id_ for it in patterns for id_ in self._matches[path, it]]
        others = filter(None, map(log.load, dict.fromkeys(it for it in ids if it != own.id)))
        readable = [it for it in others if not (it.deleted or it.key_destroyed)]
        self.lacked_a_neighbour |= not readable
        for session in readable:
            stored = Stored(log, session)
            for file in stored.files:
                yield from self._records(stored, file)

    def _named_by(self, pattern: str) -> list[str]:
        """The sessions that a glob selects by having the agent's id for them in the file's name."""
        own, found = self._stored.session, UUID.search(pattern.rpartition("/")[2])
        if not found:
            return []
        key = self._log.owner_name_hasher(own.owner).session_key(f"{own.origin.harness}:{found[0]}")
        return [claim.digest for claim, _ in self._log.claims.in_scope(ever_keyed(key or ""))]

    def _below(self, path: Path, pattern: str) -> Iterator[str]:
        """The subagents that a recursive glob stands for. Those of release 0.1.0 need a scan."""
        log, own, after = self._log, self._stored.session, 0
        wanted = f"{escape(str(path.parent))}/{pattern.replace('**/', '*')}"
        yield from log.spawned(own.id, own.origin.key) if "**" in pattern else ()
        while "**" in pattern and (
            rows := log.rows.headers(
                after, 2**62, _PAGE_SESSIONS, own.owner, [e.SessionCreated.type], ()
            )
        ):
            after, created = rows[-1].id, map(log.mapper.to_domain_event, rows)
            ids = [it.stream_id for it in created if it.facts.harness == own.origin.harness]
            marks = {it.stream_id: it.version for it in log.of_type(ids, e.SourceAdvanced.type)}
            for (session_id, _), content in of_many_streams(log, set(marks.items())).items():
                if isinstance(content, e.SourceContent) and fnmatchcase(content.path, wanted):
                    yield session_id


def original_chunks(log: Log, session_id: str, versions: Iterable[int]) -> Iterator[bytes]:
    for event in events_at(log, session_id, versions):
        content = log.open(event, original=True)
        for piece in pieces(content.original) if content and content.original else ():
            if isinstance(piece, Blob):
                yield from log.blob_chunks(session_id, piece)
            else:
                yield piece


class _Chunks(io.RawIOBase):
    """A file that is read from an iterator of bytes."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
