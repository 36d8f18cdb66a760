"""Writes and opens backups: one SQLite file with a snapshot of the log, from either database."""

import shutil
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from minutebook.connections.new_files import publish
from minutebook.domain import errors
from minutebook.store.backups.in_bucket import BackupObject
from minutebook.store.database import Database, Transaction, insert, schema
from minutebook.store.database.sqlite import Sqlite, write_lock_of
from minutebook.store.durable_files import sync
from minutebook.store.file_locks import try_lock

_TABLES = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'migrations'"
_PAGE_ROWS = {"blob_chunks": 16, "contents": 64, "otlp_messages": 16, "otlp_records": 16}


def back_up(source: Database, path: Path) -> Generator[tuple[int, int], None, None]:
    """Copy the log without blocking writers, yielding (rows copied, total rows).

    `path` appears only once the copy is complete, and never replaces another file.
    """
    lock = path.with_name(f".{path.name}.backing-up")
    with try_lock(lock) as taken:
        if not taken:
            raise errors.InvalidArgument(f"Another backup is writing {path}. Name a new file.")
        try:
            yield from _write(source, path)
        finally:
            lock.unlink(missing_ok=True)


def _write(source: Database, path: Path) -> Generator[tuple[int, int], None, None]:
    draft = path.with_name(f".{path.name}.draft")
    try:
        remove_database(draft)
        with closing(Sqlite(draft, durable=False)) as copy:
            # Use the source's schema version, so a store can be backed up before it is migrated.
            schema.migrate(copy, schema.migrations("sqlite")[: schema.applied(source)])
            with source.read() as old, copy.write() as new:
                new.execute("DELETE FROM epochs")
                tables = [name for (name,) in new.execute(_TABLES).fetchall()]
                counts = [old.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in tables]
                done = 0
                for table in tables:
                    for count in _copy_table(old, new, table):
                        yield (done := done + count), sum(counts)
        sync(draft)
        publish(draft, path, during="backup")
        sync(path.parent)
    finally:
        remove_database(draft)


def working_copy(backup: Path | BackupObject, path: Path) -> Sqlite:
    """Copy a backup to `path`, and check that it is an intact database with a log's tables."""
    if isinstance(backup, Path):
        shutil.copyfile(backup, path)
    else:
        backup.read_into(path)
    path.chmod(0o600)
    copy = Sqlite(path, durable=True)
    try:
        with copy.peek() as tx:
            if not all(copy.has_table(tx, name) for name in ("migrations", "epochs", "events")):
                raise errors.InvalidArgument(f"{backup} was not written by 'store backup'.")
            if tx.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]:
                return copy
    except errors.StoreCorrupt:
        pass
    raise errors.InvalidArgument(
        f"{backup} is damaged, truncated or not a backup; use another file."
    )


def remove_database(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
    write_lock_of(path).unlink(missing_ok=True)


def _copy_table(old: Transaction, new: Transaction, table: str) -> Generator[int, None, None]:
    described = new.execute(f"SELECT name, pk FROM pragma_table_info('{table}')").fetchall()
    columns = [name for name, _ in described]
    key = [name for name, place in sorted(described, key=lambda column: column[1]) if place]
    listed, order = ", ".join(columns), ", ".join(key)
    last: list[object] = []
    while True:
        beyond = f"WHERE ({order}) > ({', '.join('?' * len(key))})" if last else ""
        sql = f"SELECT {listed} FROM {table} {beyond} ORDER BY {order} LIMIT ?"
        if not (rows := old.execute(sql, [*last, _PAGE_ROWS.get(table, 1024)]).fetchall()):
            return
        insert(new, f"{table} ({listed})", rows)
        last = [rows[-1][columns.index(name)] for name in key]
        yield len(rows)
