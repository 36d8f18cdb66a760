"""The folder that a session's agent works in."""

import asyncio
import hashlib
import os
import re
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from minutebook.domain.entries import WorkspaceState
from minutebook.domain.errors import Misconfigured
from minutebook.runner.agent import AgentFailed
from minutebook.runner.frames import name
from minutebook.runner.settings import RunnerSettings
from minutebook.wire.models import SessionRow

_GIT_SECONDS = 300
_REVISION = re.compile(r"[0-9a-f]{40,64}")
_SESSION_ID = re.compile(r"[0-9a-f-]{36}")


class Workspaces:
    def __init__(self, settings: RunnerSettings) -> None:
        self._configured = settings.workspaces
        self._work = settings.home / (settings.work_folder or Path("work")).expanduser()
        self._paths = {
            name: (settings.home / it.path.expanduser()).resolve()
            for name, it in settings.workspaces.items()
        }
        self._changing = asyncio.Lock()
        for key, path in self._paths.items():
            if not path.is_dir():
                raise Misconfigured(f"workspaces.{key}.path: {path} is not a folder.")
            if path == settings.home.resolve():
                raise Misconfigured(
                    f"workspaces.{key}.path is empty or the home itself, which holds the keys."
                )
        self.places = {key: it.id or self._place(key) for key, it in settings.workspaces.items()}
        """What tells each apart from another runner's workspace of the same name."""

    async def folder(self, workspace: str | None, session: SessionRow) -> Path:
        """The same for every run of the session, since agents file their own state by it."""
        if not _SESSION_ID.fullmatch(session.id):
            raise AgentFailed("workspace_failed", "The session's id cannot name a folder.")
        if workspace is None:
            return self.scratch(session.id)
        if not self._configured[workspace].worktree:
            return self._paths[workspace]

        async def whole() -> Path:
            async with self._changing:
                return await self._worktree(self._paths[workspace], session)

        # If this run is cancelled, the next must not find a checkout that is half made.
        return await asyncio.shield(whole())

    def scratch(self, own_name: str) -> Path:
        (folder := self._work / "scratch" / own_name).mkdir(0o700, parents=True, exist_ok=True)
        return folder

    def tidy(self, session_id: str) -> None:
        """A scratch folder goes if it is empty. What an agent has made is never removed."""
        with suppress(OSError):
            (self._work / "scratch" / session_id).rmdir()

    async def _worktree(self, source: Path, session: SessionRow) -> Path:
        """A fork's starts at the revision that its parent had reached."""
        digest = hashlib.sha256(os.fsencode(source)).hexdigest()[:8]
        top = self._work / "worktrees" / digest / session.id
        branch = f"minutebook/{session.id[:13]}"
        if not top.exists():
            add = ["worktree", "add", "--force", "--quiet"]
            if await _git(source, "branch", "--list", branch):
                await _git(source, *add, str(top), branch)
            else:
                start = session.revision if _REVISION.fullmatch(session.revision or "") else None
                await _git(source, *add, "-b", branch, str(top), start or "HEAD")
        return top / await _git(source, "rev-parse", "--show-prefix")

    def _place(self, key: str) -> str:
        own_copies = self._configured[key].worktree and self._work
        where = f"{socket.gethostname()}\0{self._paths[key]}\0{own_copies}"
        return hashlib.sha256(os.fsencode(where)).hexdigest()[:32]


async def observe(folder: Path) -> WorkspaceState | None:
    """None unless it is a checkout with a commit."""
    try:
        said = await _git(folder, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
    except AgentFailed:
        return None
    revision, _, ref = said.partition("\n")
    branch = "" if ref == "HEAD" else ref.removeprefix("refs/heads/")
    return WorkspaceState(branch=name(branch), revision=revision)


async def _git(folder: Path, *arguments: str) -> str:
    try:
        git = await asyncio.create_subprocess_exec(
            *("git", "-C", str(folder), *arguments),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise AgentFailed("workspace_failed", f"git cannot be run: {error.strerror}.") from None
    try:
        output, complaint = await asyncio.wait_for(git.communicate(), _GIT_SECONDS)
    except TimeoutError:
        git.terminate()
        raise AgentFailed("workspace_failed", f"git took over {_GIT_SECONDS} s.") from None
    if git.returncode:
        said = complaint[-1000:].decode(errors="replace").strip()
        raise AgentFailed("workspace_failed", f"git {arguments[0]} failed: {said}")
    return output.decode(errors="replace").removesuffix("\n")
