"""Restores a backup. It is brought up to date with the ledger before any process can open it."""

import asyncio
import secrets
import shutil
import tempfile
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from minutebook.commands.reapplying import reapply
from minutebook.domain import errors
from minutebook.domain.custody import LogRestored
from minutebook.host import home
from minutebook.host.settings import Settings
from minutebook.host.signing import checkpoint_folder
from minutebook.host.store import home_owner, log_database
from minutebook.store import schema
from minutebook.store.checkpoints import Folder
from minutebook.store.files import sync
from minutebook.store.ledger import Ledger
from minutebook.store.log import Log
from minutebook.store.pending import Pending
from minutebook.store.sqlite import Sqlite
from minutebook.store.verifying import Verification
from minutebook.wire.notes import Checkpoint, PublicKey

Show = Callable[[str, Generator[tuple[int, int], None, None]], None]


class Restored(NamedTuple):
    position: int
    """The backup's last."""
    epoch: str
    last_signed: int
    lost_events: int
    reapplied: int


def restore(settings: Settings, backup: Path, show: Show, *, without_ledger: bool) -> Restored:
    folder = checkpoint_folder(settings)
    with ExitStack() as exits:
        target = exits.enter_context(closing(log_database(settings)))
        if schema.applied(target) and target.rows("SELECT 1 FROM events LIMIT 1"):
            raise errors.Misconfigured(
                "The store already has a log. Name an empty database, or stop the home's "
                "processes and move its log.db, log.db-wal and log.db-shm away."
            )
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        scratch = exits.enter_context(tempfile.TemporaryDirectory(".restore", ".", settings.home))
        staged = Sqlite(Path(shutil.copyfile(backup, Path(scratch, home.LOG_FILE))), durable=True)
        staged.path.chmod(0o600)
        with closing(staged):
            if not schema.applied(staged):
                raise errors.InvalidArgument(f"{backup} is not a backup of a log.")
            schema.migrate(staged, schema.migrations("sqlite"))
            if not without_ledger and Ledger(folder).origin() != schema.origin(staged):
                raise errors.Misconfigured(
                    f"{folder.path} has no ledger of this log, so later erasures would be undone. "
                    "Set checkpoint_folder, or accept that with --without-ledger."
                )
            log = Log(staged, home.master_key(settings, staged))
            log.keys.check_masters()
            restored, lost = _begin_anew(log, folder, show)
        # Before the log exists, so that no signer meets checkpoints that are ahead of it.
        folder.set_aside(lost, restored.epoch)
        if isinstance(target, Sqlite):
            target.close()
            shutil.rmtree(home.views_folder(settings))
            sync(staged.path)
            staged.path.replace(target.path)
            sync(settings.home)
        else:
            _into_postgres(staged.path, settings, show)
    return restored


def _begin_anew(log: Log, folder: Folder, show: Show) -> tuple[Restored, list[Path]]:
    head, caller = log.recorder.head(), home_owner(log)
    keys = [PublicKey.parse(text)] if (text := folder.public_key()) else []
    signed = [(file, note, Checkpoint.verified(note, keys)) for file, note in folder.notes()]
    epochs = [epoch for (epoch,) in log.database.rows("SELECT epoch FROM epochs")]
    # One of an epoch that the backup lacks was signed for another continuation of it.
    kept = [c for _, _, c in signed if c.size <= head.position and c.origin[-32:] in epochs]
    show("events", Verification(log.database, kept).run())
    last_note, last_size = (signed[0][1], signed[0][2].size) if signed else (None, 0)
    lost_events, epoch = max(last_size - head.position, 0), secrets.token_hex(16)
    with log.database.write() as tx:
        tx.execute("INSERT INTO epochs VALUES (?, ?)", [head.epoch_number + 1, epoch])
    pending = Pending(caller)
    pending.note(
        LogRestored(former_epoch=head.epoch, last_checkpoint=last_note, lost_events=lost_events)
    )
    log.save(*pending.drafts, terms=pending.terms)
    reapplied = asyncio.run(reapply(log, Ledger(folder).events()))
    lost = [file for file, _, checkpoint in signed if checkpoint not in kept]
    return Restored(head.position, epoch, last_size, lost_events, reapplied), lost


def _into_postgres(staged: Path, settings: Settings, show: Show) -> None:
    from minutebook.store.copying import copy_log
    from minutebook.store.postgres import Postgres

    with (
        closing(Sqlite(staged, durable=True)) as source,
        closing(Postgres(settings.database_url)) as target,
    ):
        schema.migrate(target, schema.migrations("postgres"))
        show("rows", copy_log(source, target))
