"""The manifest of an exported legal matter. See `docs/auditors/legal.md`."""

import os
from collections.abc import Iterator
from datetime import datetime
from hashlib import file_digest
from pathlib import Path
from typing import Literal

from minutebook.domain.values import Model

MANIFEST = "manifest.json"
SIGNATURE = "signature.json"
"""It holds a `MatterSignature`."""
BUNDLES = "bundles"


class Criteria(Model):
    people: list[str] = []
    """The people's names. It is empty if the matter covers the whole tenant."""
    labels: dict[str, str] = {}
    former_labels: bool = False
    text: str = ""
    since: datetime | None = None
    until: datetime | None = None
    timezone: str = "UTC"


class Totals(Model):
    sessions: int = 0
    messages: int = 0
    """The number of messages that are shown whole. The others are withheld, wholly or in part."""
    withheld_messages: int = 0
    destroyed_sessions: int = 0
    """The number of deleted sessions that nothing has kept. `sessions` leaves them out."""
    unanchored_bundles: int = 0
    """The number of bundles whose checkpoint a witness or another anchor had not accepted."""


class Manifest(Model):
    format: Literal[1] = 1
    exported_by: str
    exported_by_name: str
    position: int
    """The position in the log that the export describes."""
    criteria: Criteria
    totals: Totals
    nonce: str
    """Random bytes, so that the manifest's hash in the log confirms no guess about the files."""
    files: dict[str, str]
    """The SHA-256 of every file but the manifest and its signature, by its path in the folder."""


def files_in(folder: Path, prefix: str = "") -> Iterator[str]:
    """Yields the path of everything below the folder except folders. No link is followed."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from files_in(Path(entry.path), f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
