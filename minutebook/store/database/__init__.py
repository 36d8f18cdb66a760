"""The `Database` interface that the log and the read models use, and its two implementations.

Statements are written once, with `?` parameters, in the SQL that SQLite and PostgreSQL share.
"""

import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, ClassVar, Literal, Protocol

from minutebook.store.recovery.seen_events import SeenEvents

Dialect = Literal["sqlite", "postgres"]
Query = tuple[str, Sequence[object]]
NextQuery = Callable[[list[Any] | None], Query | None]
"""Chooses a query from the rows of the one before it, which are None for the first."""
Holding = Callable[[], None]
"""Keeps a lock from `Database.sole` alive, and raises if that lock has been lost."""

LOG_CHANNEL, VIEWS_CHANNEL = "minutebook_log", "minutebook_views"
_STATEMENT_ROWS = 128
_ANY_COUNT_UP_TO = 16
INDEX_LIMIT = "LIMIT (SELECT ?)"
"""A limit for a query that should walk an index in order and stop early.

The subquery hides the number from PostgreSQL's planner. If the planner expected fewer matches than
the limit, it would read all the matches and sort them.
"""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...

    def close(self) -> None: ...


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Cursor: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...


Check = Callable[[Transaction], Callable[[], object]]
"""Queues a query, and returns a function that reads its answer and may raise."""


class NotInMemory(Exception):
    """The data is not cached, so the work must be retried in a thread that may block."""


class MemoryOnly(threading.local):
    """A context in which this thread raises `NotInMemory` instead of using the database."""

    entered = False

    def __enter__(self) -> None:
        self.entered = True

    def __exit__(self, *_: object) -> None:
        self.entered = False

    def check(self) -> None:
        if self.entered:
            raise NotInMemory


class Database(ABC):
    """A database shared by threads and processes. Driver errors become `MinutebookError`s."""

    dialect: ClassVar[Dialect]

    def __init__(self) -> None:
        self.precondition: Check = lambda _: lambda: None
        """A check that runs as each `write` begins, and prevents the commit by raising."""
        self.known_migrations = 0
        """A store with more migrations than this is too new for this process to write to."""
        self.history_check: Check = lambda _: lambda: None
        """Like `precondition`, but it also runs before reads. It detects lost events."""
        self.seen_events = SeenEvents()
        self.has_synchronous_standby = False
        self.epoch = ""
        """The log's epoch when it was opened. The history check fails if the epoch changes."""
        self.memory_only = MemoryOnly()

    @abstractmethod
    def connection(self) -> AbstractContextManager[Transaction]:
        """A connection for single queries, each of which sees everything committed before it."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Transaction]:
        """A transaction that sees one consistent snapshot."""

    @abstractmethod
    def write(self) -> AbstractContextManager[Transaction]:
        """A transaction under the database's one write lock. Commits unless the block raises."""

    async def write_at_once(self, sql: str, values: Sequence[bytes]) -> list[Any]:
        """Runs one statement under the write lock and commits, without blocking the event loop.

        The statement must do the work of `precondition` and `history_check` itself. If it cannot be
        sent at once, it is not run and there are no rows. Only PostgreSQL implements this.
        """
        return []

    def change(self) -> AbstractContextManager[Transaction]:
        """An autocommit connection, for single statements that change rows but add no event."""
        return self.connection()

    def peek(self) -> AbstractContextManager[Transaction]:
        """A read connection that does not create or modify the store, or any of its files."""
        return self.connection()

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self.connection() as connection:
            return connection.execute(sql, parameters).fetchall()

    def each_answer(self, next_query: NextQuery) -> Generator[list[Any], None, None]:
        """Yields each query's rows, until `next_query` returns None.

        PostgreSQL runs the next query while the caller works on the rows of this one.
        """
        with self.connection() as tx:
            rows = None
            while query := next_query(rows):
                yield (rows := tx.execute(*query).fetchall())

    @abstractmethod
    def has_table(self, tx: Transaction, name: str) -> bool: ...

    @abstractmethod
    def run_script(self, tx: Transaction, script: str) -> None: ...

    @abstractmethod
    def sole(self, duty: str) -> AbstractContextManager[Holding | None]:
        """Take the named lock, or yield None if someone else holds it.

        The lock is freed if its process dies. A holder that has not called its `Holding` for
        `SILENCE_SECONDS` may also lose it.
        """

    @abstractmethod
    async def listen(self, channel: str, heard: Callable[[], object], *, own: bool = False) -> None:
        """Call `heard` whenever something may have been committed, and also periodically.

        It never returns. Unless `own` is set, it may not report commits made through this object.
        """

    def waits_for_standby(self) -> bool:
        """Whether commits are blocked because a synchronous standby is unreachable."""
        return False

    @abstractmethod
    def size_bytes(self) -> int: ...

    @abstractmethod
    def empty_wal(self) -> bool:
        """Discard old row versions from the WAL, if possible. False means "try again later"."""

    @abstractmethod
    def close(self) -> None:
        """Close idle connections now, and those in use when they are returned."""


def ask(tx: Transaction, sql: str, parameters: Sequence[object]) -> Iterable[Any]:
    """Issue a query whose rows are read later, so on PostgreSQL it shares a later round trip.

    SQLite's rows are read at once. An unread cursor would pin its connection to an old snapshot.
    """
    cursor = tx.execute(sql, parameters)
    return cursor.fetchall() if isinstance(cursor, sqlite3.Cursor) else cursor


def marks(count: int) -> str:
    return ",".join("?" * count)


def values(rows: Sequence[Sequence[object]]) -> Iterator[tuple[str, list[object]]]:
    """Split rows into `VALUES` clauses, and yield each with its parameters."""
    done = 0
    while done < len(rows):
        # Round the number of rows down, so that there are few distinct statements to cache. A batch
        # of up to `_ANY_COUNT_UP_TO` rows is sent in one statement.
        left = len(rows) - done
        count = min(_STATEMENT_ROWS, left - left % _ANY_COUNT_UP_TO or left)
        clause = "VALUES " + ",".join([f"({marks(len(rows[0]))})"] * count)
        yield clause, list(chain.from_iterable(rows[done : done + count]))
        done += count


def insert(tx: Transaction, into: str, rows: Sequence[Sequence[object]], then: str = "") -> None:
    """Insert many rows per statement. `executemany` would release the GIL for every row."""
    for clause, parameters in values(rows):
        tx.execute(f"INSERT INTO {into} {clause} {then}", parameters)


def lookup(tx: Transaction, sql: str, keys: Iterable[Sequence[object]]) -> Iterator[Any]:
    """Run a query in which `{keys}` is a table of the keys, with columns `column1` and so on.

    Read the rows within the transaction, and before changing them. On PostgreSQL, lookups issued
    before any result is read share one round trip.
    """
    return chain.from_iterable(
        [
            tx.execute(sql.format(keys=f"({clause}) AS wanted"), parameters)
            for clause, parameters in values(list(keys))
        ]
    )
