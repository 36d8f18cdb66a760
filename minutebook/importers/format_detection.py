"""Which format a file is in, and which session it holds."""

import codecs
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from minutebook.domain import limits
from minutebook.formats.base import Format, Transcript, digest, instant
from minutebook.formats.claude_code import ClaudeCode
from minutebook.formats.codex import Codex
from minutebook.formats.lines import Json, Lines, check_line_lengths
from minutebook.formats.pi import Pi
from minutebook.importers.files import open_transcript

FORMATS: tuple[type[Format], ...] = (Pi, Codex, ClaudeCode)
_OPENING_LINES = 100


class NotATranscript(Exception):
    """The file is not a transcript. `yet` means that it is empty or half written so far."""

    def __init__(self, reason: str, *, yet: bool = False) -> None:
        super().__init__(reason)
        self.yet = yet


def recognise(path: Path) -> Transcript:
    """Detects a file's format and session. Reads past line 1, which may be damaged."""
    if path.suffix.lower() == ".zst" or path.stat().st_size > limits.LINE_BYTES.value:
        with open_transcript(path) as file:
            check_line_lengths(file)
    found, started, head = None, None, ""
    with open_transcript(path) as file:
        lines, problem = Lines(), ""
        for line in islice(lines.read(file), _OPENING_LINES):
            problem = problem or (line.problem and f"line {line.number} is {line.problem}")
            if line.record is not None:
                head = head or digest(line.record)
                started = started or instant(line.record.get("timestamp"))
                found = found or next((f for f in FORMATS if f.recognises(line.record)), None)
            if found and started:
                break
    if found is None:
        raise _why_not(path, has_records=bool(head), problem=problem, rest=lines.rest)
    session = found.describe(path, _records(path), fallback_id=head) | {
        "harness": found.harness,
        "runtime": "import",
        "occurred_at": started or datetime.fromtimestamp(path.stat().st_mtime, UTC),
    }
    return Transcript(path, found, session, head)


def _records(path: Path) -> Iterator[Json]:
    with open_transcript(path) as file:
        yield from (line.record for line in Lines().read(file) if line.record is not None)


def _why_not(path: Path, *, has_records: bool, problem: str, rest: bytes) -> NotATranscript:
    with open_transcript(path) as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            return NotATranscript("it is UTF-16; save it as UTF-8")
    rest = rest.removeprefix(codecs.BOM_UTF8).strip()
    if not (has_records or problem) and rest[:1] in (b"", b"{"):
        return NotATranscript(
            "its first line is not yet whole" if rest else "it is empty", yet=True
        )
    reason = "not a Claude Code, Codex or pi transcript"
    return NotATranscript(f"{reason}: {problem}" if problem and not has_records else reason)
