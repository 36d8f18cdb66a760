"""Where checkpoints are kept: a folder outside the database, and a copy of the latest inside it."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from minutebook.domain import limits
from minutebook.store.database import Database
from minutebook.store.durable_files import write_durably

KEY_FILE = "public.key"
_UNSETTLED = "restore-under-way"
_DIGITS = 16
_SIGNIFICANT_BITS = 5


class Folder:
    """Belongs to one log. Only the signer that holds the lock writes to it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def public_key(self) -> str | None:
        with suppress(FileNotFoundError):
            return read_note(self.path / KEY_FILE).strip()
        return None

    def files(self) -> list[Path]:
        """Oldest first. A folder that cannot be read is an error, never an empty one."""
        with suppress(FileNotFoundError):
            pattern = "[0-9]" * _DIGITS + ".checkpoint"
            return sorted(file for file in self.path.iterdir() if file.match(pattern))
        return []

    def notes(self) -> Iterator[tuple[Path, str]]:
        """Newest first."""
        for file in reversed(self.files()):
            with suppress(FileNotFoundError):  # Thinned out meanwhile.
                yield file, read_note(file)

    def add(self, size: int, note: str, public_key: str) -> None:
        if self.public_key() is None:
            self.write(KEY_FILE, public_key + "\n")
        if not (self.path / (name := f"{size:0{_DIGITS}}.checkpoint")).exists():
            self.write(name, note)
            self._thin_out()

    def set_aside(self, files: list[Path], epoch: str) -> None:
        """Checkpoints of a history that was lost when this epoch began. They are evidence of it.

        Until `settle`, they can be taken back, by another process too.
        """
        self.write(_UNSETTLED, epoch)
        for file in files:
            self.write(f"{_aside(epoch)}/{file.name}", read_note(file))
            file.unlink()

    def settle(self) -> None:
        (self.path / _UNSETTLED).unlink(missing_ok=True)

    def take_back(self) -> None:
        """Undo the `set_aside` of a restore that did not finish, if there was one."""
        with suppress(FileNotFoundError):
            aside = self.path / _aside((self.path / _UNSETTLED).read_text())
            for file in Folder(aside).files():
                self.write(file.name, read_note(file))
            shutil.rmtree(aside)
        self.settle()

    def write(self, name: str, text: str) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Nothing here is secret, so whoever is let into the folder may read it.
        mode = self.path.stat().st_mode
        (self.path / name).parent.mkdir(mode=mode & 0o777, exist_ok=True)
        write_durably(self.path / name, text, mode=0o600 | mode & 0o044)

    def _thin_out(self) -> None:
        """The newest covers all that the others do; they only narrow down where a change is."""
        kept = set()
        for file in self.files()[: -limits.RECENT_CHECKPOINTS.value]:
            size = int(file.stem)
            shift = max(size.bit_length() - _SIGNIFICANT_BITS, 0)
            if (rounded := size >> shift << shift) in kept:
                file.unlink(missing_ok=True)
            kept.add(rounded)


def _aside(epoch: str) -> str:
    return f"lost-before-{Path(epoch).name}"


def read_note(path: Path) -> str:
    """As it was signed, however an editor or a shell saved it.

    Reads just enough past the limit for the note to be refused.
    """
    with path.open("rb") as file:
        data = file.read(limits.NOTE_BYTES.value + 1)
    text = data.decode(json.detect_encoding(data), errors="replace")
    return "".join(line.strip() + "\n" for line in text.strip().split("\n"))


class Posted(NamedTuple):
    """What the signer tells gateways and other signers. An administrator can change it."""

    public_key: str
    note: str | None = None
    refusal: str | None = None


def posted(database: Database) -> Posted | None:
    rows = database.rows("SELECT public_key, checkpoint, refusal FROM signer WHERE id = 1")
    return Posted(*rows[0]) if rows else None


def post(database: Database, state: Posted) -> None:
    with database.change() as tx:
        tx.execute(
            "INSERT INTO signer VALUES (1, ?, ?, ?) ON CONFLICT (id)"
            " DO UPDATE SET checkpoint = excluded.checkpoint, refusal = excluded.refusal",
            state,
        )
