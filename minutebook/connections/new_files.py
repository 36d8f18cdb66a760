"""Writes files through a draft, so that no reader sees half of one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from minutebook.domain import errors


def check_new(target: Path) -> None:
    if os.path.lexists(target):
        raise errors.InvalidArgument(f"{target} already exists. Name a new file.")
    if not target.parent.is_dir():
        raise errors.InvalidArgument(
            f"{target.parent} is not a folder. Name a new file in an existing folder."
        )


@contextmanager
def created_whole(target: Path, *, during: str) -> Iterator[BinaryIO]:
    """Opens a new file that only this user can read. It appears only if all goes well."""
    check_new(target)
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        publish(Path(draft), target, during=during)
    finally:
        Path(draft).unlink(missing_ok=True)


def publish(draft: Path, target: Path, *, during: str) -> None:
    """Gives a draft its name, without overwriting a file that took the name meanwhile."""
    try:
        target.touch(0o600, exist_ok=False)  # Renaming alone would overwrite a new file.
    except FileExistsError:
        raise errors.InvalidArgument(
            f"{target} was created by something else during the {during}. Name a new file."
        ) from None
    draft.replace(target)


def replace_privately(target: Path, text: str) -> None:
    """Writes a file that only this user can read. A crash leaves the old file or the new one."""
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(text.encode(errors="surrogateescape"))
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(target)
    finally:
        Path(draft).unlink(missing_ok=True)
