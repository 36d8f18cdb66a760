"""Takes the long tool results that a history shows only previews of to the agent's machine."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from minutebook.api.sessions import Message
from minutebook.api.sources import SourceFile
from minutebook.domain import errors
from minutebook.domain.messages import Part, ToolResultPart
from minutebook.domain.session import side_files

if TYPE_CHECKING:
    from minutebook.client.asynchronous import AsyncClient

Stored = tuple[str, SourceFile]
"""A side file, with the id of the session that has it."""


class ResumedSideFiles:
    def __init__(self, book: "AsyncClient", transcript: Path) -> None:
        self._book = book
        self._folder = transcript.with_suffix("") / side_files.RESUMED_FOLDER
        self._by_session: dict[str, dict[str, Stored]] = {}
        self.wanted: dict[Path, Stored] = {}
        """The files to write, by the paths that the previews now name."""

    async def relocated(self, message: Message) -> Message:
        """Points each preview whose file is not on this machine to where a copy will be."""
        parts = [await self._relocated(it, message.session_id) for it in message.parts]
        return message.changed({"parts": parts})

    async def _relocated(self, part: Part, session_id: str) -> Part:
        if not isinstance(part, ToolResultPart):
            return part
        if not (old := side_files.path_in(part)) or os.path.isfile(old):
            return part
        if not (stored := (await self._of(session_id)).get(side_files.stem_for(part))):
            return part
        holder, file = stored
        name = re.sub(r"^\.|[^A-Za-z0-9_.-]", "_", file.name.rpartition("/")[2])[-100:]
        self.wanted[new := self._folder / f"{holder}-{file.version}" / name] = stored
        return part.changed({"text": part.text.replace(old, str(new), 1)})

    async def _of(self, session_id: str) -> dict[str, Stored]:
        """A session's side files by their stems. A subagent's are stored with its parent."""
        if session_id not in self._by_session:
            found = self._by_session[session_id] = {}
            with suppress(errors.SessionNotFound):  # A fork or a subagent can outlive its parent.
                for file in await self._book.sources(session_id):
                    if file.side_file:
                        found[side_files.stem_of(file.name)] = session_id, file
                row = await self._book.get_session(session_id)
                if row.relation == "subagent" and row.parent_id:
                    self._by_session[session_id] = await self._of(row.parent_id) | found
        return self._by_session[session_id]
