"""Stores signed checkpoints in a folder. The database also holds a copy of the latest."""

import json
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from minutebook.domain import limits
from minutebook.store.database import Database
from minutebook.store.durable_files import write_durably
from minutebook.wire.cosignatures import with_signatures
from minutebook.wire.notes import Checkpoint, PublicKey, handovers_in, keys_in_force
from minutebook.wire.witness_policy import WitnessPolicy

KEY_FILE = "public.key"
TIMESTAMP_SUFFIX = ".tsr"
_UNSETTLED = "restore-under-way"
_DIGITS = 16
_SIGNIFICANT_BITS = 5
_rewriting = threading.Lock()


class Folder:
    """One log's checkpoint folder. Only the signer that holds the lock adds checkpoints."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def public_key(self) -> str | None:
        with suppress(FileNotFoundError):
            return read_note(self.path / KEY_FILE).strip()
        return None

    def files(self) -> list[Path]:
        """The checkpoint files, oldest first. An unreadable folder raises; it never looks empty."""
        with suppress(FileNotFoundError):
            pattern = "[0-9]" * _DIGITS + ".checkpoint"
            return sorted(file for file in self.path.iterdir() if file.match(pattern))
        return []

    def notes(self) -> Iterator[tuple[Path, str]]:
        """Yield each checkpoint file with its signed note, newest first."""
        for file in reversed(self.files()):
            with suppress(FileNotFoundError):  # `_thin_out` removed it meanwhile.
                yield file, read_note(file)

    def add(self, size: int, note: str, public_key: str) -> None:
        if self.public_key() is None:
            self.write(KEY_FILE, public_key + "\n")
        if not (self.path / (name := f"{size:0{_DIGITS}}.checkpoint")).exists():
            self.write(name, note)
            self._thin_out()

    def add_signature(self, size: int, note: str, line: str) -> None:
        """Add a signature line to the file of a checkpoint, if the folder has that checkpoint."""
        with _rewriting, suppress(FileNotFoundError):
            kept = read_note(self.path / (name := f"{size:0{_DIGITS}}.checkpoint"))
            if kept.startswith(note):
                self.write(name, with_signatures(kept, line))

    def add_timestamp(self, checkpoint: Checkpoint, response: bytes) -> None:
        """Put a checkpoint's timestamp beside its file, if the folder has that checkpoint."""
        stem = f"{checkpoint.size:0{_DIGITS}}"
        with suppress(FileNotFoundError):
            if read_note(self.path / f"{stem}.checkpoint").startswith(checkpoint.text):
                self.write(stem + TIMESTAMP_SUFFIX, response)

    def set_aside(self, files: list[Path], epoch: str) -> None:
        """Move checkpoints of the history lost before `epoch` to a subfolder, as evidence.

        Until `settle` is called, any process can undo this with `take_back`.
        """
        self.write(_UNSETTLED, epoch)
        for file in files:
            self._copy(file, f"{_aside(epoch)}/")
            _remove(file)

    def settle(self) -> None:
        (self.path / _UNSETTLED).unlink(missing_ok=True)

    def take_back(self) -> None:
        """Move back the checkpoints that an unfinished restore had set aside, if any."""
        with suppress(FileNotFoundError):
            aside = self.path / _aside((self.path / _UNSETTLED).read_text())
            for file in Folder(aside).files():
                self._copy(file, "")
            shutil.rmtree(aside)
        self.settle()

    def write(self, name: str, text: str | bytes) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Nothing here is secret, so files take the folder's read permissions.
        mode = self.path.stat().st_mode
        (self.path / name).parent.mkdir(mode=mode & 0o777, exist_ok=True)
        write_durably(self.path / name, text, mode=0o600 | mode & 0o044)

    def _copy(self, file: Path, subfolder: str) -> None:
        if (timestamp := file.with_suffix(TIMESTAMP_SUFFIX)).exists():
            self.write(subfolder + timestamp.name, timestamp.read_bytes())
        self.write(subfolder + file.name, read_note(file))

    def _thin_out(self) -> None:
        """Delete most old checkpoints. The newest detects tampering; the rest only locate it."""
        kept = set()
        for file in self.files()[: -limits.RECENT_CHECKPOINTS.value]:
            size = int(file.stem)
            shift = max(size.bit_length() - _SIGNIFICANT_BITS, 0)
            if (rounded := size >> shift << shift) in kept:
                _remove(file)
            kept.add(rounded)


def _remove(file: Path) -> None:
    file.with_suffix(TIMESTAMP_SUFFIX).unlink(missing_ok=True)
    file.unlink(missing_ok=True)


def _aside(epoch: str) -> str:
    return f"lost-before-{Path(epoch).name}"


def read_note(path: Path) -> str:
    """Read a signed note, undoing any change of encoding or whitespace by an editor or a shell.

    It reads one byte past the size limit, so that an oversized note is refused later.
    """
    with path.open("rb") as file:
        data = file.read(limits.NOTE_BYTES.value + 1)
    text = data.decode(json.detect_encoding(data), errors="replace")
    return "".join(line.strip() + "\n" for line in text.strip().split("\n"))


def read_policy(path: Path) -> WitnessPolicy:
    with path.open("rb") as file:
        limits.POLICY_BYTES.check(len(data := file.read(limits.POLICY_BYTES.value + 1)))
    return WitnessPolicy.parse(data.decode(json.detect_encoding(data), errors="replace"))


class SignerState(NamedTuple):
    """The signer's state, shared through the database. It can be edited, so it is not trusted."""

    public_key: str
    """The log's first key. The handovers in `note` lead from it to the key that signs now."""
    note: str | None = None
    refusal: str | None = None
    rehashed: tuple[range, ...] = ()
    """The positions whose rows were read in the round that returned this. It is not stored."""

    @property
    def keys(self) -> list[PublicKey]:
        """The key that signs now, and then the retired ones."""
        return keys_in_force([PublicKey.parse(self.public_key)], handovers_in(self.note or ""))


def posted(database: Database) -> SignerState | None:
    rows = database.rows("SELECT public_key, checkpoint, refusal FROM signer WHERE id = 1")
    return SignerState(*rows[0]) if rows else None


def post(database: Database, state: SignerState) -> None:
    """Store the checkpoint. A refusal stays, since another process may have just made it."""
    with database.change() as tx:
        tx.execute(
            "INSERT INTO signer VALUES (1, ?, ?, NULL) ON CONFLICT (id)"
            " DO UPDATE SET checkpoint = excluded.checkpoint",
            state[:2],
        )
