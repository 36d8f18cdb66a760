"""Transcript files. A file that is recognised must keep every byte, whatever its lines hold."""

from functools import cache

import zstandard

from minutebook import Client
from minutebook.domain import limits
from minutebook.formats.file_reader import Reading
from minutebook.importers.files import open_transcript
from minutebook.importers.format_detection import NotATranscript, recognise
from tests.fuzz.harness import Parser, Refused
from tests.fuzz.mutations import spoil_bytes, spoil_jsonl
from tests.fuzz.reading_back import read_back
from tests.fuzz.samples import TRANSCRIPTS
from tests.importers.desk import Desk

_ALL = [sample for samples in TRANSCRIPTS.values() for sample in samples]
# Each is an opening, a filler, the mebibytes of it, and an ending.
_BOMBS = [
    (b"", b"\0", 4096, b""),
    (b"", b"\n", 64, b""),
    (b"", b"x\n", 64, b""),
    (b"", b"{}", 64, b"\n"),
    (b"", b"x" * (limits.MIB - 1) + b"\n", 4096, b""),
    (b'{"a": [', b"[], ", 120, b"[]]}\n"),
    (b'{"a": "', b"x", 30, b'"}\n'),
]


def parsed(harness, scratch):
    """A file with a damaged line counts as refused."""
    return Parser(TRANSCRIPTS[harness], spoil_jsonl, lambda it: _read(scratch / "a.jsonl", it))


def packed(scratch):
    def spoil(chance, data):
        match chance.randrange(40):
            case 0:
                return data + _bomb(*chance.choice(_BOMBS))
            case n if n < 20:
                return spoil_bytes(chance, data)
        return zstandard.compress(spoil_jsonl(chance, zstandard.decompress(data)))

    seeds = [zstandard.compress(sample) for sample in _ALL]
    return Parser(seeds, spoil, lambda data: _read(scratch / "a.jsonl.zst", data))


def imported(scratch):
    """Into a real store, and out again through each way of reading a session."""
    desk = Desk(book := Client(latest=True), scratch / "files")

    def feed(data):
        report = desk.load(data)
        if not report.format:
            raise Refused
        try:
            assert report.status == "imported", report.reason
            assert desk.original(report) == data, "the original is not what was imported"
            read_back(book, report.session_id)
        finally:
            if report.session_id:
                book.delete_session(report.session_id)
        if report.damaged_lines:
            raise Refused

    return Parser(_ALL, spoil_jsonl, feed)


def _read(path, data):
    path.write_bytes(data)
    try:
        reading = Reading(recognise(path), path.name, 1, alone=True)
    except NotATranscript:
        raise Refused from None
    damaged = False
    with open_transcript(path) as file, open_transcript(path) as again:
        for read in reading.read(file):
            kept = read.own[-1].original.data
            assert kept == again.read(len(kept)), "a line is not kept as it came"
            damaged |= any(problem.damaged for problem in read.problems)
        assert reading.lines.rest == again.read(), "the end of the file is not kept"
    if damaged:
        raise Refused


@cache
def _bomb(opening, filler, mebibytes, ending):
    """Frames of zstd may follow each other, so no bomb has to exist unpacked."""
    middle = zstandard.compress(filler * (limits.MIB // len(filler))) * mebibytes
    return zstandard.compress(opening) + middle + zstandard.compress(ending)
