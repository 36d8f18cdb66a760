"""Finds the repository on this machine that has a case's revision."""

from pathlib import Path
from typing import NamedTuple

from minutebook.cases.model import Workspace
from minutebook.domain import errors
from minutebook.runner.acp.agent_process import AgentFailed
from minutebook.runner.run_config import RunConfig
from minutebook.runner.sandbox.containment import Place
from minutebook.runner.sandbox.policy import real
from minutebook.runner.workspaces.folders import Git
from minutebook.runner.workspaces.repositories import Repository, repository_of


class Checkout(NamedTuple):
    source: Path
    """The workspace's folder, which is a repository or lies in one."""
    revision: str


class Checkouts:
    def __init__(self, run_config: RunConfig, given: str | None) -> None:
        """`given` is a workspace's name or a folder. If it is empty, no case gets a checkout."""
        self._protected = run_config.containment.protected
        self._named = {key: real(it) for key, it in run_config.settings.workspace_paths().items()}
        self._is_given = given is not None
        self._given = [self._named.get(given) or real(Path(given))] if given else []
        if not all(it.is_dir() and self._repository(it) for it in self._given):
            raise errors.InvalidArgument(
                f"--workspace: {given} names no workspace or folder that is in a git repository."
            )

    async def find(self, wanted: Workspace, git: Git) -> Checkout | None:
        """Return where the case's agent starts, or None if it starts in an empty folder."""
        sources = self._given if self._is_given else self._sources(wanted)
        complaint = ""
        for source in sources:
            if found := self._repository(source):
                commit = f"{wanted.revision or 'HEAD'}^{{commit}}"
                ask = [f"--git-dir={found.own}", "rev-parse", "--verify", commit]
                try:
                    return Checkout(source, await git.run(Place(found.common, found.common), *ask))
                except AgentFailed as failure:
                    complaint = f" {failure}"
        had_checkout = wanted.revision or wanted.branch or wanted.remote
        if not (self._given or (had_checkout and not self._is_given)):
            return None
        what = f"the revision {wanted.revision}" if wanted.revision else "the case's checkout"
        where = ", ".join(map(str, sources)) or "any workspace or in the current folder"
        raise AgentFailed(
            "revision_not_found",
            f"There is no repository with {what} in {where}. Fetch it, or name the repository "
            f"with --workspace.{complaint}",
        )

    def _sources(self, wanted: Workspace) -> list[Path]:
        """A revision identifies its repository. Without one, only a name can.

        The case's own folder is never searched, since whoever wrote it could point it anywhere.
        """
        names = [wanted.name or "", (wanted.project or "").rpartition("/")[2]]
        named = [self._named[it] for it in names if it in self._named]
        here = self._repository(real(Path.cwd()))
        tops = [here.top] if here and (wanted.revision or here.top.name in names) else []
        others = self._named.values() if wanted.revision else ()
        return [*dict.fromkeys([*named, *tops, *others])]

    def _repository(self, folder: Path) -> Repository | None:
        return repository_of(folder, self._protected)
