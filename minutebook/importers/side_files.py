"""Side files, such as a tool's large output, which are stored whole with their transcript."""

import hashlib
from pathlib import Path

from minutebook.api.sources import SourceFile
from minutebook.client.blocking import Client
from minutebook.domain import errors, limits
from minutebook.domain.entries import Source, SourceMark
from minutebook.domain.messages import Original
from minutebook.domain.session.side_files import REDACTED
from minutebook.domain.values import well_formed
from minutebook.importers.files import Found, source_name
from minutebook.importers.reports import FILE_ERRORS, Report

FORMAT = "side file"


def store_side_file(
    book: Client, session_id: str, found: Found, path: Path, sources: list[SourceFile]
) -> Report:
    """Stores one of `found`'s side files, unless `sources` shows that the session has it."""
    report = Report(path, "unchanged", format=FORMAT, session_id=session_id)
    name = well_formed(_name(found, path))
    stored = next((it for it in sources if it.side_file and it.name == name), None)
    try:
        mark = side_file_mark(found, path, stored.generation + 1 if stored else 1)
        if stored is None or stored.sha256 != mark.sha256:
            book.append(session_id, mark)
            report.status = "rewritten" if stored else "imported"
    except FILE_ERRORS as error:
        if was_redacted(error):
            report.status, report.reason = "skipped", "it was redacted"
        else:
            report.fail(error)
    return report


def was_redacted(error: Exception) -> bool:
    return isinstance(error, errors.InvalidArgument) and error.details.get("reason") == REDACTED


def side_file_mark(found: Found, path: Path, generation: int) -> SourceMark:
    """Reads a side file into the entry that stores it."""
    limits.BLOB_BYTES.check(path.stat().st_size)
    data = path.read_bytes()
    return SourceMark(
        source=Source(name=_name(found, path), generation=generation, end=len(data)),
        sha256=hashlib.sha256(data).hexdigest(),
        path=str(path),
        side_file=True,
        original=Original(data=data),
    )


def _name(found: Found, path: Path) -> str:
    return str(source_name(found.path).parent / path.relative_to(found.path.parent))
