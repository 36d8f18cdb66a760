"""Writes a session to standard output or into a folder."""

import codecs
import hashlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from minutebook import Client
from minutebook.api.sessions import Message, SessionRow
from minutebook.api.sources import SourceFile
from minutebook.cli.output import render, terminal
from minutebook.domain import errors
from minutebook.domain.messages import MediaPart
from minutebook.domain.session.views import View
from minutebook.formats import atif_export, minutebook_jsonl
from minutebook.formats.exported_session import EVENT_TYPES, ExportedSession
from minutebook.formats.lines import Json

_SUFFIXES = {"jsonl": "jsonl", "atif": "json", "markdown": "md"}


def messages(book: Client, row: SessionRow, form: str, view: View, folder: Path | None) -> None:
    """Write the session as `jsonl`, `atif` or `markdown`."""
    path = _inside(folder, f"{row.id}.{_SUFFIXES[form]}") if folder else None
    chunks: Iterable[bytes]
    if form == "jsonl":
        chunks = map(terminal.json_line, _lines(book, row, view))
    elif form == "atif":
        save_image = _Images(folder, f"{row.id}.images").save if folder else None
        chunks = [terminal.json_line(_trajectory(book, row, view, save_image, {row.id}))]
    else:
        chunks = map(str.encode, render.markdown(row, _shown(book, row, view)))
    if path:
        _write(path, chunks)
    else:
        terminal.write(chunks)


def _shown(book: Client, row: SessionRow, view: View) -> Iterable[Message]:
    return book.transcript(row.id, at_version=row.version, view=view, export=True)


def _lines(book: Client, row: SessionRow, view: View) -> Iterator[Json]:
    session = ExportedSession(row, book.events(row.id, types=EVENT_TYPES))
    unseen = []
    if view != "context" and "context" in session.visibility.values():
        own = (it for it in _shown(book, row, "context") if it.session_id == row.id)
        unseen = [it for it in own if session.visibility.get(it.version) == "context"]
    return minutebook_jsonl.lines(session, _shown(book, row, view), unseen)


def _trajectory(
    book: Client,
    row: SessionRow,
    view: View,
    save_image: atif_export.SaveImage | None,
    seen: set[str],
) -> Json:
    children = [child for child in _subagents(book, row.id, row.owner) if child.id not in seen]
    seen.update(child.id for child in children)
    children.sort(key=lambda child: (child.created_at, child.id))
    subagents = [_trajectory(book, child, view, save_image, seen) for child in children]
    session = ExportedSession(row, book.events(row.id, types=EVENT_TYPES))
    return atif_export.trajectory(session, _shown(book, row, view), subagents, save_image)


class _Images:
    """Writes each of a trajectory's images once, into a subfolder beside it."""

    def __init__(self, folder: Path, subfolder: str) -> None:
        self._folder = folder
        self._subfolder = subfolder
        self._written: set[str] = set()

    def save(self, image: MediaPart) -> str:
        suffix = atif_export.IMAGE_SUFFIXES[image.media_type]
        name = f"{self._subfolder}/{hashlib.sha256(image.data).hexdigest()[:24]}.{suffix}"
        if name not in self._written:
            _write(_inside(self._folder, name), [image.data])
            self._written.add(name)
        return name


def originals(book: Client, row: SessionRow, folder: Path | None) -> None:
    """Write every imported file to `folder`. With no folder, print the session's latest file."""
    files = list(_files(book, row))
    own = [source for session_id, source in files if session_id == row.id and not source.side_file]
    if not own:
        raise errors.NoOriginal
    if folder:
        targets = {_inside(folder, source.name): (id_, source) for id_, source in files}
        for path, (session_id, source) in targets.items():
            _write(path, _stored_bytes(book, session_id, source))
        return
    chunks = _stored_bytes(book, row.id, own[-1])
    if sys.stdout.isatty():
        sys.stdout.writelines(
            map(terminal.escape_controls, codecs.iterdecode(chunks, "utf-8", "replace"))
        )
    else:
        terminal.write(chunks)
    if len(files) > 1:
        others = terminal.counted(len(files) - 1, "more file")
        terminal.complain(f"The session has {others}; --output DIR writes them all.")


def _stored_bytes(book: Client, session_id: str, source: SourceFile) -> Iterator[bytes]:
    lacking = source.size
    for chunk in book.read_source(session_id, source):
        lacking -= len(chunk)
        yield chunk
    if lacking > 0:
        terminal.complain(
            f"{source.name} lacks {terminal.counted(lacking, 'byte')} of the file that was "
            "imported. Redacted lines are not kept, and neither is the history that `sessions "
            "resume` wrote. The other formats include the history that a fork inherits."
        )


def _files(book: Client, row: SessionRow) -> Iterator[tuple[str, SourceFile]]:
    waiting, seen = [row.id], {row.id}
    for current in waiting:
        yield from ((current, source) for source in book.sources(current))
        children = _subagents(book, current, row.owner)
        waiting += (new := [child.id for child in children if child.id not in seen])
        seen.update(new)


def _subagents(book: Client, parent_id: str, owner: str) -> Iterable[SessionRow]:
    return book.sessions(parent_id=parent_id, owner=owner, kinds=["subagent"], archived="include")


def _inside(folder: Path, name: str) -> Path:
    """Return a new path inside `folder`. The name is untrusted: any API client may have set it."""
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or not relative.parts or "\0" in name:
        raise errors.InvalidArgument(f"The stored file name {name!r} leads outside the folder.")
    path = folder / relative
    if path.exists():
        raise errors.InvalidArgument(f"{path} exists; export into another folder.")
    return path


def _write(path: Path, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        try:
            file.writelines(chunks)
            file.flush()
        except BaseException:
            path.unlink()
            raise
    terminal.report({"path": path}, str(path))
