"""Prepares the folder that a session's agent works in, and runs git there."""

import asyncio
import hashlib
import os
import re
import signal
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from minutebook.api.sessions import SessionRow
from minutebook.domain.entries import WorkspaceState
from minutebook.domain.errors import Misconfigured
from minutebook.domain.runs.credentials import SESSION_ID
from minutebook.runner.acp.agent_process import AgentFailed
from minutebook.runner.acp.frames import name
from minutebook.runner.sandbox.containment import Containment, Place
from minutebook.runner.sandbox.policy import Protected, real
from minutebook.runner.settings import HarnessSettings, RunnerSettings
from minutebook.runner.workspaces.repositories import Repository, for_commits, repository_of
from minutebook.runner.workspaces.session_folders import SessionFolders, remove

_GIT_SECONDS = 300
_REVISION = re.compile(r"[0-9a-f]{40,64}")
_BRANCHES = "minutebook"
DISPOSABLE = "minutebook-test"
"""The workspace of sessions whose folder is thrown away. Only `minutebook test` offers it."""


@dataclass(frozen=True)
class Git:
    """Runs the runner's own git commands for a session, inside its harness's sandbox."""

    containment: Containment
    harness: HarnessSettings
    folders: SessionFolders
    session_id: str

    async def run(self, place: Place, *arguments: str, read_only: bool = True) -> str:
        own = self.folders.of_agent(self.session_id)
        launch = await asyncio.to_thread(
            self.containment.git, self.harness, arguments, place, own, read_only=read_only
        )
        try:
            git = await asyncio.create_subprocess_exec(
                *launch.command,
                cwd=launch.folder,
                env=launch.env,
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
            with suppress(ProcessLookupError):
                os.killpg(git.pid, signal.SIGTERM)
            raise AgentFailed("workspace_failed", f"git took over {_GIT_SECONDS} s.") from None
        if git.returncode:
            said = complaint[-1000:].decode(errors="replace").strip()
            raise AgentFailed("workspace_failed", f"git failed: {said}")
        return output.decode(errors="replace").removesuffix("\n")

    async def observe(self, place: Place) -> WorkspaceState | None:
        """Return the current branch and revision, or None if there is no checkout or no commit."""
        if not place.repository:  # Only the runner's git may read an enclosing repository.
            if not (found := repository_of(place.folder, self.containment.protected)):
                return None
            place = Place(place.folder, place.top, [found.top / ".git", found.common])
        try:
            said = await self.run(place, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
        except AgentFailed:
            return None
        revision, _, ref = said.partition("\n")
        branch = "" if ref == "HEAD" else ref.removeprefix("refs/heads/")
        return WorkspaceState(branch=name(branch), revision=revision)


class Workspaces:
    def __init__(self, settings: RunnerSettings) -> None:
        self._configured = settings.workspaces
        self._work = settings.work_path()
        self.sessions = SessionFolders(self._work)
        self._paths = {name: real(path) for name, path in settings.workspace_paths().items()}
        self._worktree_lock = asyncio.Lock()
        self._disposable: dict[str, Path | None] = {}
        protected = Protected.of(settings)
        for key, given in settings.workspace_paths().items():
            if not (path := self._paths[key]).is_dir():
                raise Misconfigured(f"workspaces.{key}.path: {path} is not a folder.")
            if protected.secret_among([path]):
                raise Misconfigured(
                    f"workspaces.{key}.path is empty or the home itself, or is another of the "
                    "server's own folders. Agents must not see those, so give a different folder."
                )
            if protected.has_untrusted_link(given):
                raise Misconfigured(
                    f"workspaces.{key}.path leads through a link that an agent could change. "
                    "Give the folder's real path."
                )
        self.places = {key: it.id or self._place(key) for key, it in settings.workspaces.items()}
        """An id for each workspace, since two runners may use one name for different folders."""

    def offer_disposable(self) -> None:
        self.places[DISPOSABLE] = DISPOSABLE

    def assign_disposable(self, session_id: str, source: Path | None) -> None:
        """Have the session work in a worktree of `source`, or else in an empty folder."""
        self._disposable[session_id] = source

    async def dispose(self, session_id: str, git: Git) -> None:
        """Remove what the session has on disk: its worktree, its branch and its agent's files."""
        source = self._disposable.pop(session_id, None)
        try:
            if source and (found := repository_of(source, git.containment.protected)):
                async with self._worktree_lock:
                    await _remove_worktree(git, found, self._top_of(source, session_id))
        finally:
            await asyncio.to_thread(self.sessions.erase, [session_id])

    async def place(self, workspace: str | None, session: SessionRow, git: Git) -> Place:
        """Prepare the session's folder. Its path is fixed, since agents key their state by path."""
        if not SESSION_ID.fullmatch(session.id):
            raise AgentFailed("workspace_failed", "The session's id cannot name a folder.")
        is_disposable = session.id in self._disposable
        named = None if workspace is None or is_disposable else self._paths[workspace]
        if not (path := named or self._disposable.get(session.id)):
            return Place(folder := self.sessions.scratch(session.id), folder)
        if workspace and not (is_disposable or self._configured[workspace].worktree):
            found = repository_of(path, git.containment.protected)
            # If the workspace is only a subfolder, hide the history: it reveals the other folders.
            if not found or found.top != path or found.common.is_relative_to(path):
                return Place(path, path)
            return Place(path, path, [found.common], for_commits(found.common, [found.own], ""))

        async def whole() -> Place:
            async with self._worktree_lock:
                return await self._worktree(path, session, git)

        # Shield the checkout, so that a cancelled run leaves no half-made worktree behind.
        return await asyncio.shield(whole())

    async def _worktree(self, source: Path, session: SessionRow, git: Git) -> Place:
        """Create or reuse the session's worktree. A fork starts at its parent's revision."""
        if not (found := repository_of(source, git.containment.protected)):
            raise AgentFailed("workspace_failed", f"{source} is not a git repository.")
        top = self._top_of(source, session.id)
        top.mkdir(0o700, parents=True, exist_ok=True)
        branch = _branch_of(session.id)
        if is_new := not any(top.iterdir()):
            await _add_worktree(git, found, top, branch, session.revision or "")
        # Ignore the worktree's .git file, which the agent may have pointed at another repository.
        own = [*found.common.glob(f"worktrees/{session.id}*")]
        whole = Place(top, top, [found.common], for_commits(found.common, own, _BRANCHES))
        try:
            if is_new:
                await _check_out(git, whole, branch)
        except AgentFailed:
            # If there is an index, the checkout worked and only a hook failed, so keep the folder.
            if not any((it / "index").exists() for it in own):
                await asyncio.to_thread(remove, top)
            raise
        return replace(whole, folder=top / source.relative_to(found.top))

    def _top_of(self, source: Path, session_id: str) -> Path:
        digest = hashlib.sha256(os.fsencode(source)).hexdigest()[:8]
        return real(self._work) / "worktrees" / digest / session_id

    def _place(self, key: str) -> str:
        own_copies = self._configured[key].worktree and self._work
        where = f"{socket.gethostname()}\0{self._paths[key]}\0{own_copies}"
        return hashlib.sha256(os.fsencode(where)).hexdigest()[:32]


def _branch_of(session_id: str) -> str:
    return f"{_BRANCHES}/{session_id[:13]}"


async def _add_worktree(git: Git, found: Repository, top: Path, branch: str, revision: str) -> None:
    """Add the worktree with hooks and filters off, as this step can write the whole repository."""
    place = Place(found.common, top, [found.common], [found.common])
    options = [f"--git-dir={found.own}", "-c", f"core.hooksPath={os.devnull}"]
    if await git.run(place, *options, "branch", "--list", branch):
        where = [str(top), branch]
    else:
        where = ["-b", branch, str(top), revision if _REVISION.fullmatch(revision) else "HEAD"]
    add = ["worktree", "add", "--force", "--quiet", "--no-checkout"]
    await git.run(place, *options, *add, *where, read_only=False)


async def _remove_worktree(git: Git, found: Repository, top: Path) -> None:
    """Remove the worktree by hand, since `git worktree remove` trusts the files inside it."""
    top.mkdir(0o700, parents=True, exist_ok=True)
    place = Place(found.common, top, [found.common], [found.common])
    options = [f"--git-dir={found.own}", "-c", f"core.hooksPath={os.devnull}"]
    # The agent may have made its branch a symbolic reference to someone else's.
    delete = ["update-ref", "--no-deref", "-d", f"refs/heads/{_branch_of(git.session_id)}"]
    try:
        await git.run(place, *options, *delete, read_only=False)
    finally:
        for folder in (*found.common.glob(f"worktrees/{git.session_id}*"), top):
            await asyncio.to_thread(remove, folder)


async def _check_out(git: Git, place: Place, branch: str) -> None:
    """Check out from an unborn branch, so that `post-checkout` hooks see a new worktree."""
    await git.run(place, "symbolic-ref", "HEAD", f"refs/heads/{_BRANCHES}/new", read_only=False)
    how = ["--force", "--quiet", "--ignore-other-worktrees", "--no-recurse-submodules"]
    await git.run(place, "checkout", *how, branch, "--", read_only=False)
