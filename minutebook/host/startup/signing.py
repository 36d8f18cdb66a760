"""Builds the checkpoint signer and the ledger writer from the settings."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from minutebook.domain.errors import SigningRefused
from minutebook.host import home
from minutebook.host.settings import Settings
from minutebook.jobs.ledger_writer import LedgerWriter
from minutebook.jobs.signer import Signer
from minutebook.jobs.signing_keys import SigningKeys
from minutebook.store.database import Database
from minutebook.store.database.schema import origin
from minutebook.store.keys.signing_file import SigningKeyFile
from minutebook.store.log.event_log import Log
from minutebook.store.proofs import refusals
from minutebook.store.proofs.checkpoints import Folder
from minutebook.store.recovery.ledger import Ledger
from minutebook.wire.notes import PublicKey


def checkpoint_folder(settings: Settings) -> Folder:
    return Folder(settings.home / (settings.checkpoint_folder or Path("checkpoints")).expanduser())


def log_of(folder: Folder) -> set[str]:
    """The origins (first epochs) named by the folder's ledger and public key.

    The set is empty for a new folder, and has two members if files of different logs are mixed.
    """
    key = folder.public_key()
    of_key = key and PublicKey.parse(key).name[-32:]
    return set(filter(None, [Ledger(folder).reached().origin, of_key]))


def own_folder(settings: Settings, database: Database) -> Folder | None:
    """The checkpoint folder, or None if it is unreadable or does not belong to this log."""
    folder = checkpoint_folder(settings)
    with suppress(PermissionError):  # Only the jobs role needs access to the folder.
        if (Ledger(folder).reached().origin or min(log_of(folder), default="")) == origin(database):
            return folder
    return None


def signing_key_path(settings: Settings) -> Path:
    return settings.home / (settings.signing_key_file or Path("signing.key")).expanduser()


def signing_key_file(settings: Settings) -> SigningKeyFile:
    provider = partial(home.key_provider, settings)
    return SigningKeyFile(signing_key_path(settings), settings.signing_key_provider, provider)


def signer(settings: Settings, log: Log) -> Signer:
    """Build the signer for the jobs role or a process with no roles. Files are opened lazily."""
    keys = SigningKeys(signing_key_file(settings), log, partial(home.home_owner, log))
    folder = checkpoint_folder(settings)
    catch_up = partial(Ledger(folder).catch_up, log.database, log.rows)

    def end_refusal(refusal: SigningRefused) -> None:
        refusals.end(log, home.home_owner(log), folder, refusal)

    return Signer(log.database, folder, keys, before_publishing=catch_up, end_refusal=end_refusal)


def ledger_writer(settings: Settings, log: Log, *, may_begin: bool) -> LedgerWriter:
    """Build the ledger writer. On PostgreSQL, it starts a new ledger only with `may_begin`.

    Otherwise a command that opens the log from another machine would start a second ledger there.
    """
    folder = checkpoint_folder(settings)

    def catch_up() -> None:
        if may_begin or log.database.dialect == "sqlite" or own_folder(settings, log.database):
            Ledger(folder).catch_up(log.database, log.rows)

    return LedgerWriter(catch_up, log.database.seen_events)
