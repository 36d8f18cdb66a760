"""Where git keeps a folder's history, found without believing what an agent may have written."""

import os
import re
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from minutebook.domain.runs.credentials import SESSION_ID
from minutebook.runner.sandbox.policy import Protected, real
from minutebook.runner.workspaces.session_folders import made_without_links

_POINTER_BYTES = 8192
_CHECKOUT_SETTING = re.compile(r"^\tworktree = (.+)$", re.MULTILINE)


class Repository(NamedTuple):
    top: Path
    """Of the checkout."""
    own: Path
    """The checkout's index and HEAD."""
    common: Path
    """Objects, references, settings and hooks."""


def repository_of(folder: Path, protected: Protected) -> Repository | None:
    if (folder / "HEAD").is_file() and not protected.may_be_written(folder):
        return Repository(folder, folder, folder)  # It is bare.
    top = next((it for it in (folder, *folder.parents) if os.path.lexists(it / ".git")), None)
    if top is None or protected.is_planted(marker := top / ".git"):
        return None
    if marker.is_dir():
        return Repository(top, real(marker), real(marker))
    if not (own := _pointed_to(marker)):
        return None
    common = own.parent.parent if own.parent.name == "worktrees" else own
    if not ((common / "HEAD").is_file() and (common / "objects").is_dir()):
        return None
    is_sound = not protected.may_be_written(marker) or (
        # What points back must come from someone who could write the whole repository anyway.
        _checkout_of(own) == top
        and protected.may_be_written(own) == protected.may_be_written(common)
        and not SESSION_ID.match(own.name)
    )
    return Repository(top, own, common) if is_sound else None


def for_commits(common: Path, own: list[Path], branches: str) -> list[Path]:
    """What a commit writes to, on a branch whose name begins so. Settings and hooks are not."""
    references = [PurePath("refs/heads", branches), PurePath("logs/refs/heads", branches)]
    for below in references:
        # Packing references removes the folders that it empties.
        with suppress(OSError), made_without_links(common, below):
            pass
    contents = map(PurePath, ("objects", "reftable", "lfs"))
    return [*own, *(common / it for it in (*references, *contents))]


def _checkout_of(own: Path) -> Path | None:
    """A worktree's is named in a file of its own, and a submodule's in its settings."""
    if marker := _pointed_to(own / "gitdir"):
        return marker.parent
    found = _CHECKOUT_SETTING.search(_start_of(own / "config"))
    return real(own / found[1]) if found else None


def _pointed_to(pointer: Path) -> Path | None:
    lines = _start_of(pointer).splitlines()
    return real(pointer.parent / lines[0].removeprefix("gitdir: ")) if lines else None


def _start_of(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return os.fsdecode(file.read(_POINTER_BYTES)).partition("\0")[0]
    return ""
