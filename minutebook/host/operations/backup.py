"""Backs up the log to a file, or to an object in an S3 bucket."""

import tempfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

from minutebook.domain import errors
from minutebook.host.operations.restore import Show
from minutebook.host.settings import Settings
from minutebook.host.store import log_database
from minutebook.store.backups.backup_file import back_up
from minutebook.store.backups.in_bucket import BackupObject
from minutebook.store.database import schema
from minutebook.store.database.sqlite import Sqlite


def to_file(settings: Settings, file: Path, show: Show) -> int:
    """Returns the last position in the backup."""
    if file.exists():
        raise errors.InvalidArgument(f"{file} exists already; name a new file.")
    if not file.parent.is_dir():
        raise errors.InvalidArgument(f"The folder {file.parent} does not exist; create it first.")
    with closing(log_database(settings)) as database:
        schema.require_log(database)
        show("rows", back_up(database, file))
    with Sqlite(file, durable=False).peek() as tx:
        return int(tx.execute("SELECT coalesce(max(position), 0) FROM events").fetchall()[0][0])


def to_bucket(
    settings: Settings, target: BackupObject, lock_days: int, show: Show
) -> tuple[int, datetime | None]:
    """Returns the last position in the backup, and the time until which it is locked."""
    target.check_writable(lock_days)
    # Not in the home, so that a store whose own disk is full can still be backed up.
    with tempfile.TemporaryDirectory(prefix="minutebook-backup-") as scratch:
        position = to_file(settings, file := Path(scratch, "backup"), show)
        return position, target.write(file, lock_days)
