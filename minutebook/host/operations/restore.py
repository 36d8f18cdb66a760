"""Restores a backup, reapplying the ledger to it before any process can open it."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from minutebook.commands.recovery.restore_erasures import reapply
from minutebook.domain import errors
from minutebook.domain.store_events import LogRestored
from minutebook.host import home
from minutebook.host.operations import recovery
from minutebook.host.settings import Settings
from minutebook.host.startup.signing import checkpoint_folder, log_of
from minutebook.host.store import log_database
from minutebook.store.backups.backup_file import working_copy
from minutebook.store.backups.in_bucket import BackupObject
from minutebook.store.database import Database, schema
from minutebook.store.database.sqlite import Sqlite
from minutebook.store.durable_files import sync
from minutebook.store.locked_storage.comparison import Comparison
from minutebook.store.locked_storage.contents import Contents
from minutebook.store.proofs import refusals
from minutebook.store.proofs.checkpoints import Folder
from minutebook.store.proofs.log_verification import Verification
from minutebook.store.recovery import lost_events as losses
from minutebook.store.recovery.ledger import Ledger
from minutebook.store.recovery.lost_events import Loss
from minutebook.wire.notes import Checkpoint, PublicKey

Show = Callable[[str, Generator[tuple[int, int], None, None]], None]


class Restored(NamedTuple):
    position: int
    """The last position in the backup."""
    epoch: str
    last_signed: int
    lost_events: int
    reapplied: int


def restore(
    settings: Settings,
    backup: Path | BackupObject,
    bucket: Contents | None,
    show: Show,
    *,
    without_ledger: bool,
) -> Restored:
    folder = checkpoint_folder(settings)
    with ExitStack() as exits:
        target = exits.enter_context(closing(log_database(settings)))
        _check_empty(target)
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Another process would write the old log's checkpoints to the same folder.
        home.lock_out_others(settings, exits, then="restore")
        scratch = exits.enter_context(tempfile.TemporaryDirectory(".restore", ".", settings.home))
        with closing(staged := working_copy(backup, Path(scratch, "backup"))):
            schema.migrate(staged, schema.migrations("sqlite"))
            origin = schema.origin(staged)
            _check_folder(folder, origin, without_ledger or bool(bucket and bucket.public_key))
            if bucket:
                recovery.take_ledger(bucket, folder, origin)
            folder.take_back()  # Clean up after an earlier restore that was killed.
            restored, lost = _begin_new_epoch(settings, staged, folder, bucket, show)
        try:
            # Move the checkpoints before the log exists, or a signer would find them ahead of it.
            folder.set_aside(lost, restored.epoch)
            if isinstance(target, Sqlite):
                _into_home(staged.path, target, settings)
            else:
                _into_postgres(staged.path, settings, show)
        except BaseException:
            if _has_begun(target, restored.epoch):
                folder.settle()
            else:
                folder.take_back()
            raise
        folder.settle()
        refusals.remove_from(folder)  # It was about the log that the verified backup replaces.
    return restored


def _check_empty(target: Database) -> None:
    if schema.has_events(target):
        raise errors.Misconfigured(
            "The store already has a log. Name an empty database, or stop the home's "
            "processes and move its log.db, log.db-wal and log.db-shm away. "
            "To keep a log that has lost events, run 'minutebook store recover' instead."
        )


def _check_folder(folder: Folder, origin: str, without_ledger: bool) -> None:
    if log_of(folder) - {origin}:
        raise errors.Misconfigured(
            f"{folder.path} belongs to another log. Set checkpoint_folder to the folder of the "
            "log that was backed up."
        )
    if not (without_ledger or Ledger(folder).reached().origin):
        raise errors.Misconfigured(
            f"{folder.path} has no ledger of this log, so later erasures would be undone. "
            "Set checkpoint_folder, or pass --without-ledger to restore anyway."
        )


def _has_begun(target: Database, epoch: str) -> bool:
    """Whether the target has the restored epoch. A restore can fail after it has committed."""
    with suppress(errors.MinutebookError), target.peek() as tx:
        if target.has_table(tx, "epochs"):
            return bool(tx.execute("SELECT 1 FROM epochs WHERE epoch = ?", [epoch]).fetchall())
    return False


def _begin_new_epoch(
    settings: Settings, staged: Database, folder: Folder, bucket: Contents | None, show: Show
) -> tuple[Restored, list[Path]]:
    loss = recovery.known_loss(settings, staged, bucket) or Loss([])
    log = recovery.after_loss(settings, staged, loss)
    log.keys.check_masters()
    head = log.rows.head()
    keys = [PublicKey.parse(text)] if (text := folder.public_key()) else []
    signed = [(file, note, Checkpoint.verified(note, keys)) for file, note in folder.notes()]
    epochs = [epoch for (epoch,) in staged.rows("SELECT epoch FROM epochs")]
    # Ignore checkpoints of epochs that the backup lacks: they belong to another history.
    kept = [c for _, _, c in signed if c.size <= head.position and c.origin[-32:] in epochs]
    comparison = Comparison(bucket, staged) if bucket else None
    locked = comparison.within(head.position) if comparison else []
    check = Verification(staged, kept, sizes=[it.checkpoint.size for it in locked])
    show("events", check.run())
    last_note, last_size = (signed[0][1], signed[0][2].size) if signed else (None, 0)
    if comparison:
        comparison.check(locked, check.roots)
        if (newest := comparison.newest()) and newest[0].checkpoint.size > last_size:
            last_note, last_size = newest[1], newest[0].checkpoint.size
    lost_events = max(last_size - head.position, 0)
    losses.record(staged, loss.seen_events)
    epoch = recovery.begin_epoch(
        log,
        LogRestored(former_epoch=head.epoch, last_checkpoint=last_note, lost_events=lost_events),
    )
    reapplied = asyncio.run(reapply(log, Ledger(folder).entries(), loss.entries))
    losses.settle(staged, loss)
    lost = [file for file, _, checkpoint in signed if checkpoint not in kept]
    return Restored(head.position, epoch, last_size, lost_events, reapplied), lost


def _into_home(staged: Path, target: Sqlite, settings: Settings) -> None:
    _check_empty(target)
    if (wal := target.path.with_name(f"{target.path.name}-wal")).exists():
        raise errors.Misconfigured(f"{wal} would be applied to the restored log; move it away.")
    shutil.rmtree(home.views_folder(settings))
    sync(staged)
    staged.replace(target.path)
    sync(settings.home)


def _into_postgres(staged: Path, settings: Settings, show: Show) -> None:
    from minutebook.store.backups.copy_to_postgres import copy_log
    from minutebook.store.database.postgres import Postgres

    with (
        closing(Sqlite(staged, durable=True)) as source,
        closing(Postgres(settings.database_url)) as target,
    ):
        schema.migrate(target, schema.migrations("postgres"))
        show("rows", copy_log(source, target))
