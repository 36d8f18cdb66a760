"""Corrects a pi session's usage when its subagents' files arrive after its own.

A tool's result sums up what its subagents used. That sum counts only as long as the subagents have
no files of their own, which count the same responses one by one. The server matches the
subagents that are outside their parent's folder.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from minutebook.api.sources import SourceFile
from minutebook.client.blocking import Client
from minutebook.domain import errors
from minutebook.domain.entries import Entry
from minutebook.formats.base import Transcript, stem
from minutebook.formats.file_reader import Reading
from minutebook.formats.lines import NotATranscript
from minutebook.formats.pi import Pi, parent_folder
from minutebook.importers.files import open_transcript
from minutebook.importers.format_detection import recognise
from minutebook.importers.reports import FILE_ERRORS, Report

_NOT_OURS_TO_CORRECT = (errors.SessionErased, errors.PermissionDenied)


class LateSubagents:
    def __init__(self, book: Client) -> None:
        self._book = book
        self._settled: set[Path] = set()
        """The folders of subagents whose sums are known not to count."""

    def correct_parents(self, reports: Sequence[Report]) -> None:
        new = [it for it in reports if it.format == Pi.harness and it.status == "imported"]
        self._settled.update(filter(Path.is_dir, (it.path.with_name(stem(it.path)) for it in new)))
        for folder in filter(None, {parent_folder(it.path) for it in new}):
            if folder not in self._settled:
                self._settled.add(folder)
                with suppress(*FILE_ERRORS, NotATranscript, *_NOT_OURS_TO_CORRECT):
                    self._correct(folder.with_name(f"{folder.name}.jsonl"))

    def _correct(self, path: Path) -> None:
        if not isinstance(transcript := recognise(path), Transcript):
            return
        [parent] = self._book.find_sources([transcript.key])
        for stored in (it for it in parent.sources if it.head == transcript.head):
            for correction in _corrections(transcript, stored):
                self._book.append(parent.session_id, correction)


def _corrections(transcript: Transcript, stored: SourceFile) -> Iterator[Entry]:
    reading = Reading(transcript, stored.name, stored.generation, alone=True)
    with open_transcript(transcript.path) as file:
        for entry in (entry for read in reading.read(file) for entry in read.own):
            if entry.type == "usage" and entry.inherited and (source := entry.source):
                if source.end > stored.size:
                    return
                source = source.changed({"record_id": f"{source.record_id}:withdrawn"})
                nothing = entry.usage.plus(entry.usage, sign=-1)
                yield entry.changed({"usage": nothing, "source": source, "original": None})
