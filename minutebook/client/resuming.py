"""Writes a session where an agent on this machine will find it."""

import os
import shlex
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from minutebook.api.paging import every_page
from minutebook.api.sessions import Message, SessionRow
from minutebook.client.folder_variables import folder_in
from minutebook.client.handwritten.resume import ResumedSession
from minutebook.client.resumed_side_files import ResumedSideFiles
from minutebook.domain import errors, limits
from minutebook.domain.session import resumed_ids
from minutebook.formats import base as f
from minutebook.formats.derived import embedded
from minutebook.formats.resume.claude_code import ClaudeCodeWriter
from minutebook.formats.resume.codex import CodexWriter
from minutebook.formats.resume.pi import PiWriter
from minutebook.formats.resume.writer import Writer

if TYPE_CHECKING:
    from minutebook.client.asynchronous import AsyncClient

_WRITERS: dict[str, type[Writer]] = {
    writer.agent.format.harness: writer for writer in (ClaudeCodeWriter, CodexWriter, PiWriter)
}


async def resume(
    book: "AsyncClient", session_id: str, version: int | None, harness: str | None, cwd: Path | None
) -> ResumedSession:
    row = await book.get_session(session_id, at_version=version)
    if not (kind := _WRITERS.get(row.harness or "" if harness is None else harness)):
        problem = "the session did not come from" if harness is None else "it is not"
        raise errors.InvalidArgument(
            f"harness: {problem} an agent that can resume it. "
            f"Choose one of {', '.join(_WRITERS)}, as in --harness claude-code.",
            field="harness",
        )
    if cwd and not os.path.isdir(cwd):
        raise errors.InvalidArgument(f"cwd: {cwd} is not a folder.", field="cwd")
    # The agent looks its sessions up by the folder that it finds itself in, which has no links.
    folder = os.path.realpath(cwd or await _recorded_folder(book, row) or os.curdir)
    context: list[Message] = []
    async for page in every_page(
        lambda token: book.context_page(
            row.id, at_version=row.version, page_size=limits.PAGE_MESSAGES.value, page_token=token
        )
    ):
        context += await book.whole_messages(row.id, page.messages)
    new_id = resumed_ids.minted(page.fork_point, page.position, str(uuid.uuid4()))
    writer = kind(new_id, folder, datetime.now(UTC))
    for id_ in {it.session_id for it in context if it.original and kind.reads_originals}:
        with suppress(errors.SessionNotFound):  # A fork can outlive its parent.
            for file in (it for it in await book.sources(id_) if not it.side_file):
                writer.note_original(b"".join([it async for it in book.read_source(id_, file)]))
    path, variables = _place(writer)
    side_files = ResumedSideFiles(book, path)
    context = [await side_files.relocated(it) for it in context]
    lines = writer.lines(context, page.fork_point, page.tip)
    for side_path, stored in side_files.wanted.items():
        _write_new(side_path, [chunk async for chunk in book.read_source(*stored)])
    _write_new(path, lines)
    settings = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items()]
    opening = " ".join([*settings, shlex.join(writer.command(path))])
    return ResumedSession(
        session_id=row.id,
        version=row.version,
        harness=kind.agent.format.harness,
        harness_session_id=writer.session_id,
        path=path,
        cwd=Path(folder),
        command=f"cd {shlex.quote(folder)} && {opening}",
    )


async def _recorded_folder(book: "AsyncClient", row: SessionRow) -> str:
    """The folder that the session worked in, if this machine has it. A fork has its parent's."""
    with suppress(errors.SessionNotFound):
        while not row.meta and row.relation == "fork":
            row = await book.get_session(row.parent_id)
    folder = f.text(embedded(row.meta).get("cwd"))
    return (
        folder if folder.isprintable() and os.path.isabs(folder) and os.path.isdir(folder) else ""
    )


def _place(writer: Writer) -> tuple[Path, dict[str, Path]]:
    """The file's path, and the variables that the agent needs in order to look there."""
    names = filter(None, (writer.variable, writer.sessions_variable))
    variables = {name: folder for name in names if (folder := folder_in(os.environ, name))}
    if sessions := variables.get(writer.sessions_variable):
        return sessions / writer.path().name, variables
    root = variables.get(writer.variable) or Path.home() / writer.default_folder
    return root / writer.path(), variables


def _write_new(path: Path, lines: Iterable[bytes]) -> None:
    """Only its owner can read the file. It appears whole, since a collector may be watching."""
    try:
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", suffix=".tmp") as draft:
            draft.writelines(lines)
            draft.flush()
            os.link(draft.name, path)  # Unlike a rename, this never replaces a file.
    except OSError as error:
        raise errors.InvalidArgument(f"{path} cannot be written: {error.strerror}.") from None
