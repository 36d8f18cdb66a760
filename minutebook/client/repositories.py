"""Finds which git repository a folder on this machine belongs to.

This reads git's files instead of running `git`, which would cost a process for every session and
would obey the settings of whatever folder a transcript names.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from minutebook.api.options import NewSession
from minutebook.domain import bounded_json, limits
from minutebook.domain.session.project_names import short_name
from minutebook.formats import base as f
from minutebook.formats.projects import project_name, remote_address, worktree_root

_REMOTE = re.compile(r'\s*\[\s*remote\s+"(.*?)"\s*\]', re.IGNORECASE)
_URL = re.compile(r'\s*url\s*=\s*"?([^"\s]+)', re.IGNORECASE)


class Repository(NamedTuple):
    root: str
    """The main checkout's folder, even if the search began in a worktree."""
    remote: str = ""
    """For a fork, this is the repository that was forked."""
    fork: str = ""

    @property
    def project(self) -> str:
        return project_name(self.root, self.remote)


def project_of(folder: str) -> str:
    """The project of an agent that works in this folder."""
    return (repository_of(folder) or Repository(folder)).project


def in_repository(session: NewSession) -> NewSession:
    """Corrects a project that a format could only name after a working folder or a fork."""
    meta = {}
    with suppress(ValueError):
        meta = f.fields(bounded_json.loads(session.get("meta") or "{}"))
    folder = f.text(meta.get("cwd"))
    recorded = f.text(meta.get("git_remote"))
    is_guess = not recorded and (session.get("project") or "") in folder
    found = repository_of(folder) if is_guess or recorded else None
    if not (found and (is_guess or recorded == remote_address(found.fork))):
        return session
    placed = f.placed(folder, root=found.root, git_remote=found.remote)
    meta = json.loads(placed["meta"] or "{}") | meta
    fits = len(json.dumps(meta)) <= limits.META_BYTES.value
    return session | {
        "project": placed["project"],
        "meta": json.dumps(meta) if fits else session.get("meta"),
    }


def repository_of(folder: str) -> Repository | None:
    """Looks in the folder and above it. The folder itself may have been deleted since."""
    if not os.path.isabs(folder):
        return None
    start = Path(os.path.normpath(folder))
    # A repository of settings in a home folder is not the project of everything below it.
    home = Path(os.path.expanduser("~"))
    places = [start, *(it for it in start.parents if not home.is_relative_to(it))]
    if root := worktree_root(folder):
        places = [*(it for it in places if it not in Path(root).parents), Path(root)]
    for place in places:
        if os.path.isdir(git := place / ".git"):
            return _repository(place, git)
        if link := _read(git).strip().partition("gitdir:")[2].strip():
            return _linked(place, Path(os.path.normpath(place / link)))
    return None


def _linked(checkout: Path, git: Path) -> Repository:
    """The repository of a worktree or a submodule, whose git files are in the folder `git`."""
    if git.parent.name != "worktrees":
        return _repository(checkout, git)
    shared = git.parent.parent
    # The shared files are in `.git` or `.bare` inside the main folder, or are a bare `NAME.git`.
    root = shared.parent if shared.name.startswith(".") else str(shared).removesuffix(".git")
    return _repository(root, shared)


def _repository(root: Path | str, git: Path) -> Repository:
    """Uses the remote `origin`, or else the first.

    If `upstream` is a repository of the same name, the other is someone's fork of it.
    """
    urls: dict[str, str] = {}
    remote = None
    for line in _read(git / "config").splitlines():
        if line.lstrip().startswith("["):
            remote = _REMOTE.match(line)
        elif remote and (url := _URL.match(line)):
            urls.setdefault(remote[1], url[1])
    origin, upstream = urls.get("origin") or next(iter(urls.values()), ""), urls.get("upstream", "")
    if upstream and short_name(remote_address(upstream)) == short_name(remote_address(origin)):
        return Repository(str(root), upstream, fork=origin)
    return Repository(str(root), origin)


def _read(path: Path) -> str:
    if os.path.isfile(path):  # Opening a named pipe would block.
        with suppress(OSError), path.open("rb") as file:
            return file.read(limits.MIB).decode("utf-8-sig", "replace")
    return ""
