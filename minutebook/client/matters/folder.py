"""Fills a matter's folder through a draft, so that half an export never looks like a whole one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from minutebook.api.matter_files import SIGNATURE
from minutebook.domain import errors

_DRAFT = "incomplete"


def check_unused(folder: Path) -> None:
    if not os.path.lexists(folder):
        return
    if (folder / _DRAFT).is_dir():
        raise errors.InvalidArgument(
            f"{folder} has an export that is under way or was interrupted. Remove that folder, or "
            "name another."
        )
    if not folder.is_dir() or any(folder.iterdir()):
        raise errors.InvalidArgument(f"{folder} is in use. Name a new folder, or an empty one.")


@contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """Yields a private folder to write in. Its files move into `folder` only if all goes well."""
    check_unused(folder)
    is_new, draft = not folder.exists(), folder / _DRAFT
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft.mkdir(mode=0o700)  # Of two exports into one folder, the second fails here.
    try:
        yield draft
        for path in sorted(draft.iterdir(), key=lambda it: it.name == SIGNATURE):
            path.rename(folder / path.name)
    finally:
        shutil.rmtree(draft)
        if is_new:
            with suppress(OSError):  # It is empty only if the export failed.
                folder.rmdir()


@contextmanager
def created(path: Path) -> Iterator[BinaryIO]:
    """Opens a new file that only this user can read, and makes it durable when it is closed."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
