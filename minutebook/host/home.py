"""The embedded home: one folder with the log, its secrets and the read models."""

import fcntl
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from minutebook import process_forks
from minutebook.connections.server_file import running_server
from minutebook.connections.settings import ISSUED_TOKEN
from minutebook.domain import errors
from minutebook.domain.events import HOME_CREDENTIAL, Caller
from minutebook.domain.identity.events import HOME_ISSUER, HOME_SUBJECT
from minutebook.host.lifecycle import plugins
from minutebook.host.settings import Settings
from minutebook.store.database import Database
from minutebook.store.durable_files import sync
from minutebook.store.keys.key_provider import ProvidedKeys, require_provider
from minutebook.store.keys.master_file import MasterKeyFile
from minutebook.store.keys.sealing import KEY_BYTES
from minutebook.store.log.event_log import Log
from minutebook.store.owner_directory import caller_for

LOG_FILE, COPIED_FILE = "log.db", "copied-to-postgres"


def views_folder(settings: Settings) -> Path:
    folder = settings.home / "views"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


@contextmanager
def in_use(settings: Settings, *, alone: bool = False) -> Iterator[None]:
    """Hold the shared lock that every process takes while it uses the home's log.

    With `alone`, take it exclusively, or raise `BlockingIOError` if anyone else holds it.
    """
    with process_forks.LockFile(settings.home / ".in-use.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        yield


def lock_out_others(settings: Settings, exits: ExitStack, *, then: str) -> None:
    """Take the home's lock exclusively until `exits` closes, or raise if the home is in use."""
    with suppress(BlockingIOError):
        exits.enter_context(in_use(settings, alone=True))
        if running_server(settings.home) is None:
            return
    raise errors.Misconfigured(
        f"A server or a client is running on {settings.home}. Stop it, then {then}."
    )


def access_token(settings: Settings) -> str:
    """Read or create the home's token. It is kept in a file, so it survives server restarts."""
    path = settings.token_path()
    with suppress(ValueError):
        if (token := secret_in(path)) and token.isascii() and token.isprintable():
            if ISSUED_TOKEN.match(token):
                raise errors.Misconfigured(
                    f"{path} holds one principal's token, which this server would accept as the "
                    "home owner's token. Give the server a token_file of its own."
                )
            return token
    raise errors.Misconfigured(f"{path} holds no usable token; remove it to have a new one made.")


def home_owner(log: Log) -> Caller:
    owner = caller_for(log, tenant="default", issuer=HOME_ISSUER, subject=HOME_SUBJECT)
    log.key(owner.owner)  # A wrong master key fails here, rather than in the first call.
    return replace(owner, role="admin", credential=HOME_CREDENTIAL)


def master_key_path(settings: Settings) -> Path:
    return settings.home / (settings.master_key_file or Path("master.key")).expanduser()


def master_key(
    settings: Settings, database: Database, *, moving: Literal["from", "to"] | None = None
) -> MasterKeyFile | ProvidedKeys:
    """Open the configured key provider, or else the key file. There is no fallback between them.

    The file is created on first use, unless the store already has keys. The stored keys must have
    been wrapped by the provider or file that is opened. A rotation passes `moving` to skip that
    check while it moves keys from one to the other.
    """
    provided = key_provider(settings, settings.key_provider) if settings.key_provider else None
    # Sample one row, so that opening takes constant time. Each unwrap checks its own row later.
    some = database.rows("SELECT master_id FROM keys WHERE wrapped IS NOT NULL LIMIT 1")
    if some and not moving:
        require_provider(some[0][0], settings.key_provider)
    if provided:
        return provided
    path = master_key_path(settings)
    if moving != "to" and not path.exists() and database.rows("SELECT 1 FROM keys LIMIT 1"):
        raise errors.MasterKeyUnavailable(problem=f"is not at {path}")
    make_if_absent(path)
    return MasterKeyFile(path)


def key_provider(settings: Settings, name: str) -> ProvidedKeys:
    if name not in settings.plugins:
        raise errors.Misconfigured(
            f"The key provider {name} is not an enabled plugin; add a [plugins.{name}] table."
        )
    alone = settings.model_copy(update={"plugins": {name: settings.plugins[name]}})
    provider = plugins.enabled(alone)[name].key_provider
    if provider is None or not all(callable(getattr(provider, it, 0)) for it in ("wrap", "unwrap")):
        raise errors.Misconfigured(f"The plugin {name} has no key provider with wrap and unwrap.")
    return ProvidedKeys(name, provider)


def secret_in(path: Path) -> str:
    make_if_absent(path)
    return path.read_text("utf-8-sig").strip()


def make_if_absent(path: Path, secret: str = "") -> None:
    """Create a secret file atomically. If two processes race, the first one's secret is kept."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".secret-") as draft:
            print(secret or secrets.token_hex(KEY_BYTES), file=draft, flush=True)
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
        sync(path.parent)
