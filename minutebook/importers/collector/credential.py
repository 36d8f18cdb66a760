"""The collector's own token, which may add to one person's record and read none of it.

The collector obtains it with the person's sign-in or token, and keeps it in the home. Heartbeats
renew one that came from a token. One that came from an OIDC sign-in is renewed with that sign-in,
so it ends once the issuer has disabled the person.
"""

import hashlib
import json
import logging
import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pydantic import Field, ValidationError

from minutebook.api.fleet import HeartbeatReceipt
from minutebook.client.blocking import Client
from minutebook.connections.new_files import replace_privately
from minutebook.connections.settings import ClientSettings
from minutebook.domain import errors
from minutebook.domain.values import Model
from minutebook.importers.collector import FOLDER
from minutebook.importers.timers import Timer

_REFUSED_PAUSE_SECONDS = 900.0
"""A gateway limits failed sign-ins by address, and all laptops may reach it through one proxy."""
_RENEWAL_PAUSE_SECONDS = 3600.0
_HOST_CHARS = 255
_MACHINE_BYTES = 16
_logger = logging.getLogger("minutebook")


class Credential(Model):
    server: str
    """The only server to which the token may be sent."""
    source: str
    """Identifies the sign-in or the token with which this one was obtained."""
    token: str = Field(repr=False)
    principal_id: str = ""
    """It is empty while `token` is still the person's own, which is yet to be exchanged."""
    host: str = ""
    """A Mac's host name changes with its network, so the first name is kept."""


class Credentials:
    """Finds the credential to use now, and obtains one if there is none."""

    def __init__(self, host: str) -> None:
        self._host = host
        self._refusal: tuple[str, errors.MinutebookError] | None = None
        self._retry, self._renewal = Timer(), Timer()
        self._is_lost = False

    def current(self, settings: ClientSettings) -> Credential:
        source, saved = _source(settings), _read(settings.home)
        if saved and (saved.server != settings.server or source not in ("", saved.source)):
            saved = None
        if not (source := saved.source if saved else source):
            raise errors.Unauthenticated("You are not signed in. Run 'minutebook login'.")
        if self._refusal and self._refusal[0] == source and not self._retry.is_due():
            raise self._refusal[1].with_traceback(None)
        if saved and saved.principal_id and not (self._is_lost and _source(settings)):
            return saved
        try:
            seed = saved.token if saved and not saved.principal_id else None
            obtained = self._obtain(settings, source, seed, saved.host if saved else "")
        except (errors.Unauthenticated, errors.PermissionDenied) as error:
            self._pause(source, error)
            raise
        _save(settings.home, obtained)
        self._is_lost = False
        return obtained

    def renew(self, settings: ClientSettings, receipt: HeartbeatReceipt) -> None:
        """Renews the token if that is due. Until the token expires, a failure stops nothing."""
        if not (settings.server and self._renewal.is_due()):
            return
        self._renewal.set(_RENEWAL_PAUSE_SECONDS)
        try:
            with Client(
                settings.server, settings.bearer_token() or None, home=settings.home
            ) as book:
                book.renew_collector(receipt.token_to_renew)
        except errors.MinutebookError as error:
            said = "Collecting stops at %s unless the token is renewed. %s"
            _logger.warning(said, f"{receipt.expires_at:%Y-%m-%d %H:%M %Z}", error)

    def note_refusal(self, credential: Credential, error: errors.Unauthenticated) -> None:
        """Replaces a token that expired, or that a restored server does not know.

        One that was revoked, or whose holder was erased, is replaced only after a new sign-in.
        """
        is_withdrawn = error.details.get("reason") == "revoked" or "erased" in error.details
        if is_withdrawn or self._is_lost:
            self._pause(credential.source, error)
        self._is_lost = not is_withdrawn

    def _pause(self, source: str, error: errors.MinutebookError) -> None:
        self._refusal = source, error
        self._retry.set(_REFUSED_PAUSE_SECONDS)

    def _obtain(
        self, settings: ClientSettings, source: str, seed: str | None, host: str
    ) -> Credential:
        host, token = host or self._host, seed or settings.bearer_token()
        with Client(settings.server, token or None, home=settings.home) as book:
            if not token and (saved := book.settings.sign_in()):
                token = saved.grant.token
            me = book.identity()
            # An admin may have issued a collector's token already. That one is used as it is.
            if me.role != "collector" or me.credential == "oidc":
                token = book.enrol_collector(host, machine=machine_id(settings.home)).secret
        return Credential(
            server=settings.server,
            source=source,
            token=token,
            principal_id=me.principal.id,
            host=host,
        )


def keep_given_token(settings: ClientSettings) -> None:
    """Saves the token in the settings for a service, whose unit file must hold no secret."""
    saved, source = _read(settings.home), _source(settings)
    is_saved = saved and (saved.server, saved.source) == (settings.server, source)
    if settings.server and settings.token and not is_saved:
        seed = Credential(server=settings.server, source=source, token=settings.token)
        _save(settings.home, seed)


def machine_id(home: Path) -> str:
    """A random id that outlasts sign-ins. Many machines have a name such as MacBook-Pro.local."""
    path = make_folder(home) / "machine"
    with suppress(FileNotFoundError):
        return path.read_bytes()[:_MACHINE_BYTES].hex()
    replace_privately(path, secrets.token_urlsafe(_MACHINE_BYTES))
    return machine_id(home)


def remove(home: Path) -> None:
    _path(home).unlink(missing_ok=True)
    _remove_otlp_headers(home)


def host_name() -> str:
    return "".join(filter(str.isprintable, socket.gethostname()))[:_HOST_CHARS].strip() or "unnamed"


def _source(settings: ClientSettings) -> str:
    if saved := settings.sign_in():
        return saved.id
    token = settings.bearer_token()
    return token and hashlib.sha256(os.fsencode(token)).hexdigest()


def _path(home: Path) -> Path:
    return home / FOLDER / "credential.json"


def _read(home: Path) -> Credential | None:
    try:
        return Credential.model_validate_json(_path(home).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _save(home: Path, credential: Credential) -> None:
    make_folder(home)
    _remove_otlp_headers(home)
    if credential.principal_id:  # Until then, the token is the person's own.
        # Claude Code's helper reads this. A command of ours could start too slowly for it.
        name = f"otlp-{quote(credential.server, safe=':')}.json"
        headers = {"Authorization": f"Bearer {credential.token}"}
        replace_privately(home / FOLDER / name, json.dumps(headers))
    replace_privately(_path(home), credential.model_dump_json())


def _remove_otlp_headers(home: Path) -> None:
    for path in (home / FOLDER).glob("otlp-*.json"):
        path.unlink(missing_ok=True)


def make_folder(home: Path) -> Path:
    home.mkdir(0o700, parents=True, exist_ok=True)
    (home / FOLDER).mkdir(0o700, exist_ok=True)
    return home / FOLDER
