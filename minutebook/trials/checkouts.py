"""Finds the repository on this machine that has a case's revision."""

from pathlib import Path
from typing import NamedTuple

from minutebook.cases.model import Case, Workspace
from minutebook.domain import errors
from minutebook.runner.acp.agent_process import AgentFailed
from minutebook.runner.run_config import RunConfig
from minutebook.runner.sandbox.containment import Place
from minutebook.runner.sandbox.policy import real
from minutebook.runner.workspaces.folders import Git
from minutebook.runner.workspaces.repositories import Repository, repository_of

_NO_REVISION = "The case has no revision, so the agent started"


class Checkout(NamedTuple):
    source: Path | None = None
    """The workspace's folder, which is a repository or lies in one. Without it, there is none."""
    revision: str | None = None
    note: str = ""
    """How this differs from what the recorded agent had, if it may."""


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

    async def find(self, case: Case, git: Git) -> Checkout:
        """Return where the case's agent starts."""
        wanted = case.workspace
        had_checkout = wanted.revision or wanted.branch or wanted.remote
        sources = self._given if self._is_given else self._sources(wanted)
        # Only a case that forbids something could pass because it ran in the wrong place.
        if had_checkout and case.forbid.is_empty and not (wanted.revision or self._is_given):
            here = self._repository(real(Path.cwd()))
            if not (sources := sources or ([here.top] if here else [])):
                return Checkout(note=f"{_NO_REVISION} in an empty folder.")
        complaint = ""
        for source in sources:
            if found := self._repository(source):
                commit = f"{wanted.revision or 'HEAD'}^{{commit}}"
                ask = [f"--git-dir={found.own}", "rev-parse", "--verify", commit]
                try:
                    revision = await git.run(Place(found.common, found.common), *ask)
                except AgentFailed as failure:
                    complaint = f" {failure}"
                    continue
                note = f"{_NO_REVISION} from HEAD of {source}."
                return Checkout(source, revision, "" if wanted.revision else note)
        if not (self._given or (had_checkout and not self._is_given)):
            return Checkout()
        what = f"the revision {wanted.revision}" if wanted.revision else "the case's checkout"
        where = ", ".join(map(str, sources)) or "any workspace or in the current folder"
        advice = "Fetch it, or name" if wanted.revision else "Name"
        raise AgentFailed(
            "revision_not_found",
            f"There is no repository with {what} in {where}. {advice} the repository "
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
