"""The signer's key and folder, as the settings name them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from minutebook.domain import errors
from minutebook.host import home
from minutebook.host.settings import Settings
from minutebook.jobs.signer import Signer
from minutebook.store.checkpoints import Folder
from minutebook.store.ledger import Ledger
from minutebook.store.log import Log
from minutebook.store.sealing import KEY_BYTES
from minutebook.wire.notes import PublicKey


def checkpoint_folder(settings: Settings) -> Folder:
    return Folder(settings.home / (settings.checkpoint_folder or Path("checkpoints")).expanduser())


def log_of(folder: Folder) -> set[str]:
    """The first epoch of the log that the folder is kept for: none if new, and two if mixed up."""
    key = folder.public_key()
    return set(filter(None, [Ledger(folder).origin(), key and PublicKey.parse(key).name[-32:]]))


def signer(settings: Settings, log: Log) -> Signer:
    """For the jobs role, and for a process that only writes. No file is touched until it signs."""
    path = settings.home / (settings.signing_key_file or Path("signing.key")).expanduser()
    folder = checkpoint_folder(settings)
    catch_up = partial(Ledger(folder).catch_up, log.database, log.recorder)
    return Signer(log.database, folder, partial(_seed, path), before_publishing=catch_up)


def ledger_keeper(settings: Settings, log: Log) -> Callable[[], None]:
    """In a cluster it is kept by those that sign, and not by every command that opens the log."""
    folder = checkpoint_folder(settings)

    def keep() -> None:
        if log.database.dialect == "sqlite" or folder.public_key():
            Ledger(folder).catch_up(log.database, log.recorder)

    return keep


def _seed(path: Path, may_make: bool) -> bytes:
    if not (may_make or path.exists()):
        raise errors.SigningKeyUnavailable(problem=f"is not at {path}")
    with suppress(ValueError):
        if len(seed := bytes.fromhex(home.secret_in(path))) == KEY_BYTES:
            return seed
    raise errors.SigningKeyUnavailable(problem=f"at {path} is not 64 hexadecimal digits")
