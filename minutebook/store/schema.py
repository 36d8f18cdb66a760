"""Numbered migrations. A released one is frozen; a change to the schema is a new file."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from minutebook.domain import limits
from minutebook.domain.errors import StoreTooNew
from minutebook.store.database import Database, Transaction, coded, run_script


def migrations() -> list[str]:
    folder = files("minutebook.store") / "migrations" / "sqlite"
    return [file.read_text("utf-8") for file in sorted(folder.iterdir(), key=lambda f: f.name)]


def migrate(database: Database, scripts: Sequence[str]) -> int:
    """Apply what is missing, all or nothing, and return how many that was.

    Any number of processes may call this at once. A newer store is refused before any write,
    also if a newer release migrates it while this process has it open.
    """
    database.before_write = lambda tx: _refuse_newer(_applied(tx), scripts)
    if _refuse_newer(_peek(database.path), scripts) == len(scripts):
        return 0
    with database.write() as tx:
        applied = _applied(tx)
        tx.execute("CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY)")
        for number, script in enumerate(scripts[applied:], start=applied + 1):
            run_script(tx, script)
            tx.execute("INSERT INTO migrations VALUES (?)", [number])
    return len(scripts) - applied


def _refuse_newer(applied: int, scripts: Sequence[str]) -> int:
    if applied > len(scripts):
        raise StoreTooNew(found=applied, known=len(scripts))
    return applied


def _applied(tx: Transaction) -> int:
    if not tx.execute("SELECT 1 FROM sqlite_schema WHERE name = 'migrations'").fetchone():
        return 0
    return int(tx.execute("SELECT max(number) FROM migrations").fetchone()[0])


def _peek(path: Path) -> int:
    if not path.exists():
        return 0
    # Closing a writable connection would fold a leftover WAL into the file, and a read-only one
    # would leave a WAL where there was none.
    mode = "ro" if path.with_name(path.name + "-wal").exists() else "rw"
    try:
        uri = f"{path.resolve().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(uri, uri=True, timeout=limits.LOCK_SECONDS.value)) as tx:
            return _applied(tx)
    except sqlite3.DatabaseError as error:
        raise coded(error, path) from error
