"""One SQLite file, shared by threads and processes, whose failures carry Minutebook's codes."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from minutebook.domain import errors, limits

Transaction = sqlite3.Connection

_INSERT_ROWS = 128
_CHECKPOINT_WAIT_MS = 250
_CACHE_KIB = 4096
_WAL_KEPT_BYTES = 64 * limits.MIB
_NO_ROOM = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR_WRITE,
    sqlite3.SQLITE_IOERR_SHMSIZE,
    sqlite3.SQLITE_IOERR_TRUNCATE,
}


class Database:
    """With `durable`, a commit has reached the disk when it returns.

    Without it a power cut may lose the last commits but not damage the file, which is enough
    for a read model. There is at most one connection for each thread that is using it.
    """

    def __init__(self, path: Path, *, durable: bool) -> None:
        self.path = path
        self.before_write: Callable[[Transaction], object] = lambda _: None
        self._synchronous = "FULL" if durable else "NORMAL"
        self._idle: list[Transaction] = []
        self._closed = False
        # SQLite's own lock is polled, so this process's writers queue here instead.
        self._writing = threading.Lock()

    @contextmanager
    def connection(self) -> Iterator[Transaction]:
        """For single statements, each of which sees everything committed before it."""
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            finally:
                connection.rollback()
                self._idle.append(connection)
                if self._closed:
                    self.close()
        except sqlite3.DatabaseError as error:
            raise coded(error, self.path) from error

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """One consistent snapshot."""
        with self.connection() as tx:
            tx.execute("BEGIN")
            yield tx

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Holds the file's one write lock from the start, and commits unless the block raises."""
        if not self._writing.acquire(timeout=limits.LOCK_SECONDS.value):
            raise errors.Overloaded
        try:
            with self.connection() as tx:
                tx.execute("BEGIN IMMEDIATE")
                self.before_write(tx)
                yield tx
                tx.commit()
        finally:
            self._writing.release()

    def empty_wal(self) -> None:
        """Drop the old pages that the WAL still holds, unless a long reader needs them."""
        with self.connection() as connection:
            connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MS}")
            try:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                connection.execute(f"PRAGMA busy_timeout = {limits.LOCK_SECONDS.value * 1000}")

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self.connection() as connection:
            return connection.execute(sql, parameters).fetchall()

    def close(self) -> None:
        """A connection that a thread is still using is closed when it is given back."""
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _connect(self) -> Transaction:
        # Switching a new file to WAL fails at once, without waiting, if another process is
        # doing the same. The folder is locked since closing the file would drop SQLite's locks.
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if not self.path.exists():
                self.path.touch(mode=0o600)
            connection = sqlite3.connect(
                self.path,
                timeout=limits.LOCK_SECONDS.value,
                isolation_level=None,
                check_same_thread=False,
            )
            connection.execute("PRAGMA journal_mode = WAL")
        finally:
            os.close(folder)
        connection.execute(f"PRAGMA synchronous = {self._synchronous}")
        connection.execute(f"PRAGMA journal_size_limit = {_WAL_KEPT_BYTES}")
        connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA secure_delete = ON")
        return connection


def coded(error: sqlite3.DatabaseError, path: Path) -> errors.MinutebookError:
    code = getattr(error, "sqlite_errorcode", 0)
    if code in _NO_ROOM:
        return errors.StorageFull()
    match code & 0xFF:
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return errors.Overloaded()
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return errors.StoreCorrupt(what=path.name)
        case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
            return errors.Misconfigured(f"{path.name} cannot be written; check its permissions.")
        case sqlite3.SQLITE_IOERR:
            return errors.Unavailable()
    return errors.MinutebookError()


def marks(count: int) -> str:
    return ",".join("?" * count)


def insert(tx: Transaction, into: str, rows: Sequence[Sequence[object]], then: str = "") -> None:
    """Insert many rows a statement. `executemany` would give up the GIL once for each row."""
    done = 0
    while done < len(rows):
        # Powers of two, so that a few compiled statements serve every batch.
        count = min(_INSERT_ROWS, 1 << (len(rows) - done).bit_length() - 1)
        values = ",".join([f"({marks(len(rows[0]))})"] * count)
        parameters = list(chain.from_iterable(rows[done : done + count]))
        tx.execute(f"INSERT INTO {into} VALUES {values} {then}", parameters)
        done += count


def run_script(tx: Transaction, script: str) -> None:
    """Run statements inside the transaction, which `executescript` would commit first."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            tx.execute(statement)
            statement = ""
