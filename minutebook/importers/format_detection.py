"""Which format a file is in, and which session it holds."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

from minutebook.client.repositories import in_repository
from minutebook.domain import bounded_json, limits
from minutebook.domain.errors import LimitExceeded
from minutebook.formats import claude_code, registry
from minutebook.formats.base import OPENING_RECORDS, Transcript, digest, instant
from minutebook.formats.claude_code import ClaudeCode
from minutebook.formats.documents import Document, DocumentFormat
from minutebook.formats.lines import Json, Line, Lines, NotATranscript, check_line_lengths
from minutebook.formats.resume import marks
from minutebook.importers.document_sources import is_database, recognise_database
from minutebook.importers.files import is_compressed, open_transcript, read_whole
from minutebook.importers.nearby_files import records_near
from minutebook.importers.side_paths import meta_path


def recognise(path: Path, already_read: int = 0) -> Transcript | Document:
    """Detects a file's format and session. Reads past line 1, which may be damaged.

    `already_read` is the number of bytes that an earlier call has seen. Only the first records in
    those bytes are read again, so trust the result only if its session key matches the earlier
    call's.
    """
    status = path.stat()
    if is_database(path):
        return recognise_database(path)
    with open_transcript(path) as file:
        if is_compressed(path) or status.st_size - already_read > limits.LINE_BYTES.value:
            _check_line_lengths(path, already_read)
        found, started = None, None
        opening: list[Json] = []
        lines, problem = Lines(), ""
        unread = lines.read(file)
        for line in islice(unread, registry.OPENING_LINES):
            if line.problem and not (opening or problem) and (whole := _as_document(path)):
                return whole
            problem = problem or (line.problem and f"line {line.number} is {line.problem}")
            if line.record is not None:
                opening.append(line.record)
                started = started or instant(line.record.get("timestamp"))
                found = found or registry.recognising(line.record)
            if found and issubclass(found, DocumentFormat):
                return Document(path, found)
            if found and started:
                break
        if found is None or issubclass(found, DocumentFormat):
            raise _why_not(path, has_records=bool(opening), problem=problem, rest=lines.rest)
        head = digest(opening[0])
        records = chain(opening, _further_records(file, unread, already_read))
        first: list[Json] = []
        mark = marks.opening_mark(records, first)
        session = found.describe(path, chain(first, records), fallback_id=head) | {
            "harness": found.harness,
            "runtime": "import",
            "occurred_at": started or datetime.fromtimestamp(status.st_mtime, UTC),
        }
    if mark:
        session |= {"resumed_from": mark.resumed_from, "occurred_at": mark.resumed_at}
    if found is ClaudeCode and session.get("parent_key"):
        session["spawn_call_id"] = claude_code.spawning_call(_meta_file(path))
    nearby = partial(records_near, path)
    return Transcript(path, found, in_repository(session), head, already_read, nearby)


def _as_document(path: Path) -> Document | None:
    """Tries a file whose first line is not a record as one document spread over many lines."""
    if _opens_an_object(path):
        with suppress(NotATranscript, LimitExceeded):
            if issubclass(found := registry.format_of(read_whole(path)), DocumentFormat):
                return Document(path, found)
    return None


def _opens_an_object(path: Path) -> bool:
    with open_transcript(path) as file:
        return file.read(limits.KIB).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")


def _check_line_lengths(path: Path, start: int) -> None:
    with open_transcript(path) as file:
        if start:
            file.seek(start)
        check_line_lengths(file)


def _further_records(file: BinaryIO, unread: Iterator[Line], skip_to: int) -> Iterator[Json]:
    """Yields the records of the `unread` lines.

    After the first `OPENING_RECORDS` records, it skips ahead to the byte offset `skip_to`.
    """
    records = (line.record for line in unread if line.record is not None)
    yield from islice(records, OPENING_RECORDS)
    if skip_to and skip_to > file.tell():
        file.seek(skip_to)
    yield from records


def _meta_file(path: Path) -> object:
    """The JSON in the `.meta.json` file beside a transcript, or None if it cannot be read."""
    with suppress(OSError, ValueError):
        return bounded_json.loads(meta_path(path).read_text("utf-8-sig"))
    return None


def _why_not(path: Path, *, has_records: bool, problem: str, rest: bytes) -> NotATranscript:
    with open_transcript(path) as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return NotATranscript("it is UTF-16; save it as UTF-8")
    rest = rest.removeprefix(codecs.BOM_UTF8).strip()
    if problem and _opens_an_object(path):
        try:
            registry.format_of(read_whole(path))
        except NotATranscript as why:
            if why.yet or not has_records:
                return why
    if not (has_records or problem) and rest[:1] in (b"", b"{"):
        return NotATranscript(
            "its first line is still incomplete" if rest else "it is empty", yet=True
        )
    return registry.unknown("" if has_records else problem)
