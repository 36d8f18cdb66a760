"""The SQLite implementation of `Database`: one file in WAL mode."""

import asyncio
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path

from minutebook import process_forks
from minutebook.domain import errors, limits
from minutebook.store.database import Database, Holding, Transaction
from minutebook.store.file_locks import locked, try_lock

OLDEST_VERSION = (3, 37, 0)
"""The first SQLite release with STRICT tables."""

_POLL_SECONDS = 0.05
_OPEN_SECONDS = 60
_CHECKPOINT_WAIT_MS = 250
_CACHE_KIB = 2048
_WAL_KEPT_BYTES = 64 * limits.MIB
_NO_ROOM = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR_WRITE,
    sqlite3.SQLITE_IOERR_SHMSIZE,
    sqlite3.SQLITE_IOERR_TRUNCATE,
}
_full_disk_readers: Counter[Path] = Counter()


class Sqlite(Database):
    """One SQLite file. With `durable`, a commit has reached the disk when it returns.

    Without it, a power cut may lose the last commits but not damage the file, which is enough for a
    read model. There is one write connection, and at most one read connection for each thread.
    """

    dialect = "sqlite"

    def __init__(self, path: Path, *, durable: bool) -> None:
        super().__init__()
        if sqlite3.sqlite_version_info < OLDEST_VERSION:
            raise errors.Misconfigured(
                f"This Python has SQLite {sqlite3.sqlite_version}, and Minutebook needs "
                f"{'.'.join(map(str, OLDEST_VERSION))} or newer. Use a newer build of Python."
            )
        self.path = path
        self._durable = durable
        self._inode: int | None = None
        self._idle: list[sqlite3.Connection] = []
        self._idle_writer: list[sqlite3.Connection] = []
        self._closed = False
        # The file lock has to be polled, so threads of this process queue on this lock first.
        self._writing = threading.Lock()
        # A forked child would wrongly believe that it holds an inherited connection's locks.
        process_forks.before_fork(self.disconnect)

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        self.memory_only.check()
        with process_forks.no_fork(), self._coding_errors(), ExitStack() as exits:
            try:
                connection = self._take(self._idle)
                exits.callback(self._give_back, connection, self._idle)
            except errors.StorageFull:
                connection = exits.enter_context(self._reader_on_full_disk())
            self.history_check(connection)()
            yield connection

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        with self.connection() as tx:
            tx.execute("BEGIN")
            yield tx

    @contextmanager
    def change(self) -> Iterator[sqlite3.Connection]:
        self.memory_only.check()
        with process_forks.no_fork(), self._turn_to_write(), self._coding_errors():
            connection = self._take(self._idle_writer)
            try:
                self._require_same_file()
                self.history_check(connection)()
                yield connection
            finally:
                self._give_back(connection, self._idle_writer)

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        with self.change() as tx:
            tx.execute("BEGIN IMMEDIATE")
            self.precondition(tx)()
            yield tx
            tx.commit()

    @contextmanager
    def peek(self) -> Iterator[sqlite3.Connection]:
        # Closing a writable connection would checkpoint a leftover WAL into the file, and a
        # read-only one would create a WAL where there was none.
        mode = "ro" if self.path.with_name(self.path.name + "-wal").exists() else "rw"
        with self._coding_errors(), process_forks.no_fork(), ExitStack() as exits:
            try:
                file = self._open_file(mode) if self.path.exists() else sqlite3.connect("")
                tx = exits.enter_context(closing(file))
            except errors.StorageFull:
                tx = exits.enter_context(self._reader_on_full_disk())
            yield tx

    def has_table(self, tx: Transaction, name: str) -> bool:
        return bool(tx.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", [name]).fetchall())

    def run_script(self, tx: Transaction, script: str) -> None:
        """Run statement by statement, because `executescript` would commit the transaction."""
        statement = ""
        for line in script.splitlines(keepends=True):
            statement += line
            if sqlite3.complete_statement(statement):
                tx.execute(statement)
                statement = ""

    @contextmanager
    def sole(self, duty: str) -> Iterator[Holding | None]:
        with try_lock(self.path.with_name(f".{duty}.lock")) as taken:
            yield (lambda: None) if taken else None

    async def listen(self, channel: str, heard: Callable[[], object], *, own: bool = False) -> None:
        while True:
            heard()
            await asyncio.sleep(_POLL_SECONDS)

    def size_bytes(self) -> int:
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self.rows(sql)[0][0])

    def empty_wal(self) -> bool:
        """Drop the old pages that the WAL still holds, unless a long reader needs them."""
        with self.change() as connection:
            connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MS}")
            try:
                return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]
            finally:
                connection.execute(f"PRAGMA busy_timeout = {limits.LOCK_SECONDS.value * 1000}")

    def close(self) -> None:
        self._closed = True
        self.disconnect()

    def disconnect(self) -> None:
        for pool in (self._idle, self._idle_writer):
            with process_forks.no_fork(), suppress(IndexError):
                while True:
                    pool.pop().close()

    @contextmanager
    def _coding_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise coded(error, self.path) from error

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        """Take the lock that lets only one connection, in any process, write or checkpoint.

        SQLite's own locks let a checkpoint run during a commit. Before SQLite 3.51.3, a commit that
        resets the WAL just as a checkpoint begins can make a later checkpoint skip committed pages
        (sqlite.org/wal.html#walresetbug). Automatic checkpoints run inside a commit, so this lock
        covers them too.
        """
        deadline = time.monotonic() + limits.LOCK_SECONDS.value
        if not self._writing.acquire(timeout=limits.LOCK_SECONDS.value):
            raise errors.Overloaded
        try:
            with locked(write_lock_of(self.path), deadline - time.monotonic()):
                yield
        finally:
            self._writing.release()

    def _take(self, pool: list[sqlite3.Connection]) -> sqlite3.Connection:
        try:
            return pool.pop()
        except IndexError:
            return self._connect(writes=pool is self._idle_writer)

    def _give_back(self, connection: sqlite3.Connection, pool: list[sqlite3.Connection]) -> None:
        connection.rollback()
        pool.append(connection)
        if self._closed:
            self.close()

    def _connect(self, *, writes: bool) -> sqlite3.Connection:
        if self._inode is None and not self.path.exists():
            self.path.touch(mode=0o600)
        self._require_same_file()
        connection = self._open_file("rw", "PRAGMA journal_mode = WAL")
        connection.execute(f"PRAGMA synchronous = {'FULL' if self._durable else 'NORMAL'}")
        connection.execute(f"PRAGMA journal_size_limit = {_WAL_KEPT_BYTES}")
        connection.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute(f"PRAGMA query_only = {not writes}")
        return connection

    def _require_same_file(self) -> None:
        """Refuse a removed or replaced file: SQLite would keep committing to the old one."""
        if self._durable:
            inode = self.path.stat().st_ino if self.path.exists() else -1
            self._inode = self._inode or inode
            if inode != self._inode:
                raise errors.Misconfigured(
                    f"{self.path} was removed or replaced while this process had it open. "
                    "Stop every process that uses it, and start them again."
                )

    @contextmanager
    def _reader_on_full_disk(self) -> Iterator[sqlite3.Connection]:
        """A read-only connection that keeps the WAL index in memory, as `-shm` cannot grow.

        Any other connection that this process opened meanwhile would stay read-only permanently. So
        no other may be opened until this connection is closed, which happens after a single use.
        """
        with self._opening():
            connection = self._opened("mode=ro&readonly_shm=1", "")
            _full_disk_readers[self.path] += 1
        try:
            yield connection
        finally:
            with self._opening():
                connection.close()
                _full_disk_readers[self.path] -= 1

    def _open_file(self, mode: str, setup: str = "") -> sqlite3.Connection:
        with self._opening(), self._coding_errors():
            if _full_disk_readers[self.path]:
                raise errors.StorageFull
            return self._opened(f"mode={mode}", setup)

    def _opening(self) -> AbstractContextManager[None]:
        """Serialise opening: two connections cannot switch a new file to WAL at the same time.

        The lock is on the folder, because closing the file would drop SQLite's own locks on it.
        """
        return locked(self.path.parent, _OPEN_SECONDS)

    def _opened(self, options: str, setup: str) -> sqlite3.Connection:
        connection = sqlite3.connect(
            f"{self.path.resolve().as_uri()}?{options}",
            uri=True,
            timeout=limits.LOCK_SECONDS.value,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=300,
        )
        try:
            # SQLite opens the WAL at the first read, which is where a full disk shows.
            connection.executescript(f"{setup}; PRAGMA schema_version")
        except BaseException:
            connection.close()
            raise
        return connection


def write_lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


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
