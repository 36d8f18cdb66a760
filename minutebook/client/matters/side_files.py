"""Copies a session's side files into a matter, each with the tool result that it belongs to.

Such a file has no time but that of its import, so its message decides whether it is between the
dates.
"""

from collections.abc import Collection
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from minutebook.api.sessions import Message
from minutebook.api.sources import SourceFile
from minutebook.client.matters.folder import created
from minutebook.client.matters.records import SessionRecord, SideFile
from minutebook.domain import errors
from minutebook.domain.messages import ToolResultPart
from minutebook.domain.session.side_files import named_by, stem_for, stem_of

if TYPE_CHECKING:
    from minutebook.client.asynchronous import AsyncClient

FOLDER = "files"
# Any other file is named as text, so that opening it runs nothing.
_KEPT_SUFFIXES = (".json", ".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp")


class SideFiles:
    def __init__(
        self, book: "AsyncClient", matter: Path, session: SessionRecord, purged: Collection[str]
    ) -> None:
        self._book = book
        self._matter = matter
        self._session = session
        self._purged = purged
        self._stored: dict[str, dict[str, SourceFile]] = {}
        self._copied: dict[tuple[str, int], SideFile] = {}

    async def copy_those_of(self, message: Message) -> list[SideFile]:
        results = (it for it in message.parts if isinstance(it, ToolResultPart))
        return [file for it in results if (file := await self._copy_result(message.session_id, it))]

    async def copy_others(self) -> list[SideFile]:
        return [await self._copy(self._session.session_id, it) for it in await self.others()]

    async def others(self) -> list[SourceFile]:
        """The session's own side files that no message has led to so far."""
        id_ = self._session.session_id
        own = (it for it in await self._book.sources(id_) if it.side_file)
        wanted = (it for it in own if it.version <= self._session.version)
        return [it for it in wanted if (id_, it.version) not in self._copied]

    async def _copy_result(self, stored_in: str, result: ToolResultPart) -> SideFile | None:
        # A subagent's files are in its parent's folder, and so are stored with the parent.
        is_subagent = self._session.relation == "subagent"
        for holder in filter(None, (stored_in, self._session.parent_id if is_subagent else None)):
            if file := (await self._by_stem(holder)).get(stem_for(result)):
                return await self._copy(holder, file)
        return SideFile(name.name) if (name := named_by(result)) else None

    async def _by_stem(self, session_id: str) -> dict[str, SourceFile]:
        if session_id not in self._stored:
            try:
                files = await self._book.sources(session_id)
            except errors.SessionNotFound:  # A fork or a subagent can outlive its parent.
                files = []
            self._stored[session_id] = {stem_of(it.name): it for it in files if it.side_file}
        return self._stored[session_id]

    async def _copy(self, holder: str, source: SourceFile) -> SideFile:
        if (ref := (holder, source.version)) not in self._copied:
            name = PureWindowsPath(source.name)
            suffix = name.suffix if name.suffix in _KEPT_SUFFIXES else ".txt"
            path = f"{FOLDER}/{self._session.session_id}/{len(self._copied) + 1}{suffix}"
            (self._matter / path).parent.mkdir(mode=0o700, exist_ok=True)
            with created(self._matter / path) as file:
                async for chunk in self._book.read_source(holder, source):
                    file.write(chunk)
            self._copied[ref] = SideFile(name.name, path, f"{holder}@{ref[1]}" in self._purged)
        return self._copied[ref]
