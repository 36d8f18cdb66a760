"""Resuming. Any transcript must give files that import cleanly, and any such file must be read."""

import io
from datetime import UTC, datetime

from minutebook import Client
from minutebook.domain import errors
from minutebook.formats.file_reader import Reading
from minutebook.formats.resume.claude_code import ClaudeCodeWriter
from minutebook.formats.resume.codex import CodexWriter
from minutebook.formats.resume.pi import PiWriter
from minutebook.importers.format_detection import NotATranscript, recognise
from tests.fuzz.harness import Parser, Refused
from tests.fuzz.mutations import spoil_jsonl
from tests.fuzz.samples import TRANSCRIPTS
from tests.importers.desk import Desk
from tests.importers.records import SESSION

_SAMPLES = [sample for samples in TRANSCRIPTS.values() for sample in samples]


def written(scratch):
    desk = Desk(Client(latest=True), scratch / "files")

    def feed(data):
        for file in _resumed(desk, data):
            assert not _problems(scratch, file, without_history=False)

    return Parser(_SAMPLES, spoil_jsonl, feed)


def returned(scratch):
    def feed(data):
        if _problems(scratch, data, without_history=True):
            raise Refused

    with Client(latest=True) as book:
        desk = Desk(book, scratch / "files")
        seeds = [file + it[0] for it in TRANSCRIPTS.values() for file in _resumed(desk, it[0])]
    return Parser(seeds, spoil_jsonl, feed)


def _resumed(desk, data):
    if not (session_id := desk.load(data).session_id):
        raise Refused
    try:
        page = desk.book.context_page(session_id)
        context = desk.book.whole_messages(session_id, page.messages)
        writers = (
            it(SESSION, "/srv", datetime.now(UTC))
            for it in (ClaudeCodeWriter, CodexWriter, PiWriter)
        )
        return [b"".join(it.lines(context, page.fork_point, page.tip)) for it in writers]
    except errors.InvalidArgument:
        raise Refused from None
    finally:
        desk.book.delete_session(session_id)


def _problems(scratch, data, *, without_history):
    (path := scratch / "resumed.jsonl").write_bytes(data)
    try:
        reading = Reading(
            recognise(path), path.name, 1, alone=True, without_history=without_history
        )
    except NotATranscript:
        raise Refused from None
    return [it for read in reading.read(io.BytesIO(data)) for it in read.problems if it.damaged]
