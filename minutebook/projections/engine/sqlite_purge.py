"""Wipes the bytes of deleted rows from a read model's SQLite file and its WAL.

The file's `user_version` counts the commits that removed content since the last scrub. It is
updated in the same transaction as the rows, so a crash cannot lose track of a pending scrub.
"""

import sqlite3

from minutebook.domain import errors
from minutebook.projections.engine.projection import Tables
from minutebook.store.database import Transaction
from minutebook.store.database.sqlite import Sqlite


def note_removal(tx: Transaction) -> None:
    if isinstance(tx, sqlite3.Connection):
        tx.execute(f"PRAGMA user_version = {_removals(tx) + 1}")


def needs_scrub(tables: Tables) -> bool:
    if not isinstance(tables, Sqlite):
        return False
    with tables.connection() as tx:
        return _removals(tx) > 0


def scrub(tables: Tables, statement: str) -> None:
    """Run `statement` and empty the WAL. Raises `Overloaded` if a reader needs the old pages."""
    if not isinstance(tables, Sqlite):
        return
    with tables.change() as tx:
        scrubbed = _removals(tx)
        tx.execute(statement)
    if not tables.empty_wal():
        raise errors.Overloaded
    with tables.write() as tx:
        if scrubbed and _removals(tx) == scrubbed:
            tx.execute("PRAGMA user_version = 0")


def _removals(tx: Transaction) -> int:
    return int(tx.execute("PRAGMA user_version").fetchall()[0][0])
