"""Where git keeps a folder's history, found without believing what an agent may have written."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from minutebook.runner.sandbox.policy import Protected, real

_POINTER_BYTES = 8192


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
    own = _pointed_to(marker)
    if own and own.parent.name == "worktrees" and _pointed_to(own / "gitdir") == marker:
        return Repository(top, own, own.parent.parent)
    return Repository(top, own, own) if own and not protected.may_be_written(marker) else None


def for_commits(common: Path, own: list[Path], branches: str) -> list[Path]:
    """What a commit writes to, on a branch whose name begins so. Settings and hooks are not."""
    references = [common / "refs/heads" / branches, common / "logs/refs/heads" / branches]
    for folder in references:
        with suppress(OSError):  # Packing references removes the folders that it empties.
            folder.mkdir(parents=True, exist_ok=True)
    return [*own, *references, *(common / it for it in ("objects", "reftable", "lfs"))]


def _pointed_to(pointer: Path) -> Path | None:
    with suppress(OSError, ValueError):
        if pointer.is_file():
            with pointer.open("rb") as file:
                line = os.fsdecode(file.readline(_POINTER_BYTES)).rstrip("\r\n")
            return real(pointer.parent / line.removeprefix("gitdir: "))
    return None
