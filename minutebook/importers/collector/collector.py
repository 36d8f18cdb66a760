"""The collector: it follows every agent's folder, and sends heartbeats about how far it has got."""

import fcntl
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Self

from minutebook import __version__, process_forks
from minutebook.api.fleet import FailedFile, HeartbeatReceipt
from minutebook.client.blocking import Client
from minutebook.connections.settings import ClientSettings
from minutebook.domain import errors, limits
from minutebook.domain.values import well_formed
from minutebook.importers.agent_folders import agent_folders
from minutebook.importers.collector import progress
from minutebook.importers.collector.credential import (
    Credential,
    Credentials,
    host_name,
    machine_id,
    make_folder,
)
from minutebook.importers.collector.masking_client import MaskingClient
from minutebook.importers.file_watcher import Changes
from minutebook.importers.following import FileFollower
from minutebook.importers.importer import Importer
from minutebook.importers.reports import Report
from minutebook.importers.timers import Timer
from minutebook.importers.unfinished_runs import end_silent_runs

_SETTINGS_SECONDS = 10.0
_SAVE_SECONDS = 60.0
_NEWS_SECONDS = 5.0
"""The shortest time between two heartbeats, when the second has something new to say."""
_SILENT_RUNS_SECONDS = 3600.0
_UNLISTED_SECONDS = 3600.0
_SAVED_SESSIONS = 1000
_OWN_HOME = Credential(server="", source="", token="")
_logger = logging.getLogger("minutebook")


class Collector:
    """Enter it, and call `round` for ever. Only one at a time can be entered for a home.

    The settings are read again every few seconds, so it notices `minutebook login` and `logout`.
    While they name no server it collects into the home itself, unless `needs_server` is true.
    It stays with its first server, so that signing in elsewhere does not send everything there.
    """

    def __init__(
        self,
        load_settings: Callable[[], ClientSettings],
        on_report: Callable[[Report], object],
        *,
        needs_server: bool = False,
        mask_secrets: bool = False,
        environ: Mapping[str, str] = os.environ,
        host: str | None = None,
    ) -> None:
        self._load_settings = load_settings
        self._home = load_settings().home
        self._on_report = on_report
        self._needs_server = needs_server
        self._client_type = MaskingClient if mask_secrets else Client
        self._server = ""
        self._host = host or host_name()
        self._changes = Changes(partial(agent_folders, environ))
        self.follower = FileFollower(self._changes, self._note, self._new_importer)
        self._credentials = Credentials(self._host)
        self._credential: Credential | None = None
        self._book: Client
        self._progress = progress.Progress(destination="")
        self._last_import_at: datetime | None = None
        self._reported: tuple[bool, int] | None = None
        """The summary in the last heartbeat. It is None before the first, and after an error."""
        self._session_ids: dict[str, None] = {}
        self._settings_check, self._saving, self._silent_runs = Timer(), Timer(), Timer()
        self._heartbeat, self._news = Timer(), Timer()
        self._exits, self._connection = ExitStack(), ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            lock = exits.enter_context(process_forks.LockFile(make_folder(self._home) / "lock"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise errors.Misconfigured(
                    f"A collector is already running for {self._home}, perhaps as a service."
                ) from None
            self._machine = machine_id(self._home)
            exits.callback(self._changes.close)
            exits.enter_context(self._connection)
            exits.callback(self._save)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @property
    def is_up_to_date(self) -> bool:
        """Whether the server was told, in the last heartbeat, that there is no backlog."""
        return self._reported == (False, len(self.follower.failures)) and not self.follower.waiting

    def round(self) -> None:
        self.follower.round(self._work, ends_on=(BrokenPipeError,))
        if self._saving.is_due():
            self._saving.set(_SAVE_SECONDS)
            if self.follower.stored != set(self._progress.fingerprints):
                self._save()

    def _work(self) -> None:
        if self._reported is None or self._settings_check.is_due():
            self._connect()
        try:
            if self._reported is None:  # It says who is there even if every import then fails.
                self._send_heartbeat()
            (grace := Timer()).set(_NEWS_SECONDS)
            self.follower.import_some(lambda _: self._during_import(grace))
            if self._silent_runs.is_due() and not self.follower.waiting:
                self._silent_runs.set(_SILENT_RUNS_SECONDS)
                end_silent_runs(self._book, self._session_ids)
            is_news = self._summary() != self._reported
            if self._heartbeat.is_due() or (is_news and self._news.is_due()):
                self._send_heartbeat()
        except errors.MinutebookError as error:
            self._reported = None
            if isinstance(error, errors.Unauthenticated) and self._credential:
                self._credentials.note_refusal(self._credential, error)
            raise

    def _settings(self) -> ClientSettings:
        settings = self._load_settings()
        self._server = self._server or settings.server
        if settings.server not in ("", self._server):
            raise errors.Misconfigured(
                f"This collector is for {self._server}, but you are signed in to {settings.server}."
            )
        return settings

    def _connect(self) -> None:
        """Opens a client with the credential that applies now, unless it has that one."""
        settings = self._settings()
        # After a logout, the person's whole history must not be imported into the home instead.
        self._needs_server |= bool(settings.server)
        credential = self._credentials.current(settings) if self._needs_server else _OWN_HOME
        self._settings_check.set(_SETTINGS_SECONDS)
        if credential == self._credential:
            return
        book = self._client_type(
            credential.server or None, credential.token or None, home=self._home, latest=True
        )
        self._connection.close()
        self._book, self._credential = self._connection.enter_context(book), credential
        self._reported = None
        self.follower.use(book)
        self._save()
        self._progress = progress.read(self._home, f"{credential.server} {credential.principal_id}")
        self._last_import_at = self._progress.last_import_at
        self._session_ids = dict.fromkeys(self._progress.session_ids)
        self.follower.start_over(self._progress.history, self._progress.fingerprints)

    def _new_importer(self, book: Client) -> Importer:
        return Importer(book, as_collector=self._needs_server)

    def _note(self, report: Report) -> None:
        if report.status in ("imported", "updated", "rewritten"):
            self._last_import_at = datetime.now(UTC)
        if report.session_id:
            self._session_ids.pop(report.session_id, None)
            self._session_ids[report.session_id] = None
        self._on_report(report)

    def _summary(self) -> tuple[bool, int]:
        return bool(self.follower.waiting), len(self.follower.failures)

    def _during_import(self, grace: Timer) -> None:
        """Keeps sending heartbeats while a large file is imported."""
        if grace.is_due() and self._heartbeat.is_due():
            self._heartbeat.set(_SAVE_SECONDS)
            # The import must not take this call's failure for a file's.
            with suppress(errors.MinutebookError):
                self._send_heartbeat()

    def _send_heartbeat(self) -> None:
        try:
            next_seconds = (receipt := self._report()).next_seconds
            if receipt.token_to_renew:
                self._credentials.renew(self._settings(), receipt)
        except errors.LimitExceeded as error:  # A full list must not stop the collecting.
            _logger.warning("The fleet cannot list this machine: %s", error)
            next_seconds = _UNLISTED_SECONDS
        self._reported = self._summary()
        self._heartbeat.set(next_seconds)
        self._news.set(_NEWS_SECONDS)

    def _report(self) -> HeartbeatReceipt:
        follower = self.follower
        listed = islice(follower.failures.values(), limits.HEARTBEAT_FAILURES.value)
        failed = (it.report for it in listed)
        return self._book.heartbeat(
            (self._credential and self._credential.host) or self._host,
            machine=self._machine,
            version=__version__,
            files=self._changes.count(),
            backlog_files=len(follower.waiting),
            backlog_bytes=follower.backlog_bytes(),
            failed_files=len(follower.failures),
            failures=[
                FailedFile(path=well_formed(str(it.path)), reason=well_formed(it.reason))
                for it in failed
            ],
            last_import_at=self._last_import_at,
        )

    def _save(self) -> None:
        if self._progress.destination:
            self._progress = progress.Progress(
                destination=self._progress.destination,
                history=self.follower.history,
                fingerprints=list(self.follower.stored),
                session_ids=list(self._session_ids)[-_SAVED_SESSIONS:],
                last_import_at=self._last_import_at,
            )
            progress.save(self._home, self._progress)
