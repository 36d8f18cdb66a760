"""One SQLite file."""

import asyncio
import fcntl
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from minutebook.domain import errors, limits
from minutebook.store.database import Database, Holding, Transaction

_POLL_SECONDS = 0.05
_CHECKPOINT_WAIT_MS = 250
_CACHE_KIB = 4096
_WAL_KEPT_BYTES = 64 * limits.MIB
_NO_ROOM = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR_WRITE,
    sqlite3.SQLITE_IOERR_SHMSIZE,
    sqlite3.SQLITE_IOERR_TRUNCATE,
}


class Sqlite(Database):
    """With `durable`, a commit has reached the disk when it returns.

    Without it a power cut may lose the last commits but not damage the file, which is enough
    for a read model. There is at most one connection for each thread that is using it.
    """

    dialect = "sqlite"

    def __init__(self, path: Path, *, durable: bool) -> None:
        super().__init__()
        self.path = path
        self._synchronous = "FULL" if durable else "NORMAL"
        self._idle: list[sqlite3.Connection] = []
        self._closed = False
        # SQLite's own lock is polled, so this process's writers queue here instead.
        self._writing = threading.Lock()

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        self.memory_only.check()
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
    def read(self) -> Iterator[sqlite3.Connection]:
        with self.connection() as tx:
            tx.execute("BEGIN")
            yield tx

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        self.memory_only.check()
        if not self._writing.acquire(timeout=limits.LOCK_SECONDS.value):
            raise errors.Overloaded
        try:
            with self.connection() as tx:
                tx.execute("BEGIN IMMEDIATE")
                self.precondition(tx)()
                yield tx
                tx.commit()
        finally:
            self._writing.release()

    @contextmanager
    def peek(self) -> Iterator[sqlite3.Connection]:
        # Closing a writable connection would fold a leftover WAL into the file, and a read-only
        # one would leave a WAL where there was none.
        mode = "ro" if self.path.with_name(self.path.name + "-wal").exists() else "rw"
        uri = f"{self.path.resolve().as_uri()}?mode={mode}" if self.path.exists() else ":memory:"
        try:
            with closing(sqlite3.connect(uri, uri=True, timeout=limits.LOCK_SECONDS.value)) as tx:
                yield tx
        except sqlite3.DatabaseError as error:
            raise coded(error, self.path) from error

    def has_table(self, tx: Transaction, name: str) -> bool:
        return bool(tx.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", [name]).fetchall())

    def run_script(self, tx: Transaction, script: str) -> None:
        """Inside the transaction, which `executescript` would commit first."""
        statement = ""
        for line in script.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                tx.execute(statement)
                statement = ""

    @contextmanager
    def sole(self, duty: str) -> Iterator[Holding | None]:
        lock = os.open(self.path.with_name(f".{duty}.lock"), os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                taken = True
            except BlockingIOError:
                taken = False
            yield (lambda: None) if taken else None
        finally:
            os.close(lock)

    async def listen(self, channel: str, heard: Callable[[], object], *, own: bool = False) -> None:
        while True:
            heard()
            await asyncio.sleep(_POLL_SECONDS)

    def size_bytes(self) -> int:
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self.rows(sql)[0][0])

    def empty_wal(self) -> bool:
        """Drop the old pages that the WAL still holds, unless a long reader needs them."""
        with self.connection() as connection:
            connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MS}")
            try:
                return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
            finally:
                connection.execute(f"PRAGMA busy_timeout = {limits.LOCK_SECONDS.value * 1000}")

    def close(self) -> None:
        self._closed = True
        self.disconnect()

    def disconnect(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _connect(self) -> sqlite3.Connection:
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
                cached_statements=300,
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
