"""Writes transcript files, imports them, and reads back what the import made."""

from pathlib import Path

from minutebook.importers.files import discover
from minutebook.importers.importer import Importer
from tests.importers.records import SESSION, jsonl

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "samples"
BUNDLED = {path.parent.name: path for path in sorted(EXAMPLES.glob("*/*.jsonl"))}
COUNTS = ("tool_call_count", "tool_result_count")
TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


class Desk:
    def __init__(self, book, folder):
        self.book = book
        self.folder = folder

    def write(self, *records, name=f"{SESSION}.jsonl"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jsonl(*records))
        return path

    def run(self, *paths, importer=None):
        importer = importer or Importer(self.book)
        return [report for found in discover(paths) for report in importer.run(found)]

    def load(self, *records, importer=None, **where):
        [report] = self.run(self.write(*records, **where), importer=importer)
        return report

    def row(self, report):
        return self.book.get_session(report.session_id)

    def messages(self, report, view="transcript"):
        return list(self.book.transcript(report.session_id, view=view))

    def texts(self, report, view="transcript"):
        return [message.text for message in self.messages(report, view) if message.text]

    def original(self, report):
        sources = self.book.sources(report.session_id)
        latest = [source for source in sources if not source.side_file][-1]
        return b"".join(self.book.read_source(report.session_id, latest))

    def totals(self):
        rows = list(self.book.sessions())
        counts = {name: sum(getattr(row, name) for row in rows) for name in COUNTS}
        return counts | {name: sum(getattr(row.usage, name) for row in rows) for name in TOKENS}
