"""What the log and the read models need of a database.

Statements are written once, with `?` parameters, in the SQL that SQLite and PostgreSQL share.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, ClassVar, Literal, Protocol

from minutebook.store.recovery.seen_events import SeenEvents

Dialect = Literal["sqlite", "postgres"]
Holding = Callable[[], None]
"""Raises if the lock that it came with has been lost."""

LOG_CHANNEL, VIEWS_CHANNEL = "minutebook_log", "minutebook_views"
_STATEMENT_ROWS = 128
_ANY_COUNT_UP_TO = 16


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
    """The work needs the database, so it has to be done again in a thread."""


class MemoryOnly(threading.local):
    """Within this block, the thread gets `NotInMemory` where it would wait for the database."""

    entered = False

    def __enter__(self) -> None:
        self.entered = True

    def __exit__(self, *_: object) -> None:
        self.entered = False

    def check(self) -> None:
        if self.entered:
            raise NotInMemory


class Database(ABC):
    """Shared by threads and processes. Its failures carry Minutebook's codes."""

    dialect: ClassVar[Dialect]

    def __init__(self) -> None:
        self.precondition: Check = lambda _: lambda: None
        """Asked as each `write` begins, and may refuse the commit."""
        self.history_check: Check = lambda _: lambda: None
        """The same, but it is asked before reads too."""
        self.seen_events = SeenEvents()
        self.has_synchronous_standby = False
        self.epoch = ""
        """The only one that the history check lets this process use."""
        self.memory_only = MemoryOnly()

    @abstractmethod
    def connection(self) -> AbstractContextManager[Transaction]:
        """For single queries, each of which sees everything committed before it."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Transaction]:
        """One consistent snapshot."""

    @abstractmethod
    def write(self) -> AbstractContextManager[Transaction]:
        """Every statement runs under the one write lock. Commits unless the block raises."""

    def change(self) -> AbstractContextManager[Transaction]:
        """For single statements that change rows but add no event. Each commits by itself."""
        return self.connection()

    def peek(self) -> AbstractContextManager[Transaction]:
        """A connection that leaves the store exactly as it found it."""
        return self.connection()

    def rows(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self.connection() as connection:
            return connection.execute(sql, parameters).fetchall()

    @abstractmethod
    def has_table(self, tx: Transaction, name: str) -> bool: ...

    @abstractmethod
    def run_script(self, tx: Transaction, script: str) -> None: ...

    @abstractmethod
    def sole(self, duty: str) -> AbstractContextManager[Holding | None]:
        """Take a lock that dies with this process. Yields None if another process has it.

        A holder that has not called its `Holding` for `SILENCE_SECONDS` may lose the lock.
        """

    @abstractmethod
    async def listen(self, channel: str, heard: Callable[[], object], *, own: bool = False) -> None:
        """For ever, call `heard` when something may have been committed, and now and then besides.

        Without `own`, commits made through this object may go unannounced.
        """

    def waits_for_standby(self) -> bool:
        """Whether commits are blocked because a synchronous standby is away."""
        return False

    @abstractmethod
    def size_bytes(self) -> int: ...

    @abstractmethod
    def empty_wal(self) -> bool:
        """Drop old copies of changed rows, where that is in our hands. False if it has to wait."""

    @abstractmethod
    def close(self) -> None:
        """A connection that a thread is still using is closed when it is given back."""


def marks(count: int) -> str:
    return ",".join("?" * count)


def values(rows: Sequence[Sequence[object]]) -> Iterator[tuple[str, list[object]]]:
    """The rows as `VALUES` clauses, each with its parameters."""
    done = 0
    while done < len(rows):
        # Few sizes, so that the compiled statements can be kept; yet few trips for a small batch.
        left = len(rows) - done
        count = min(_STATEMENT_ROWS, left - left % _ANY_COUNT_UP_TO or left)
        clause = "VALUES " + ",".join([f"({marks(len(rows[0]))})"] * count)
        yield clause, list(chain.from_iterable(rows[done : done + count]))
        done += count


def insert(tx: Transaction, into: str, rows: Sequence[Sequence[object]], then: str = "") -> None:
    """Insert many rows a statement. `executemany` would give up the GIL once for each row."""
    for clause, parameters in values(rows):
        tx.execute(f"INSERT INTO {into} {clause} {then}", parameters)


def lookup(tx: Transaction, sql: str, keys: Iterable[Sequence[object]]) -> Iterator[Any]:
    """Run a query in which `{keys}` is a table of the keys, with columns `column1` and so on.

    Read the rows within the transaction, and before changing them. Queries that are all made
    before any is read share one trip to PostgreSQL.
    """
    return chain.from_iterable(
        [
            tx.execute(sql.format(keys=f"({clause}) AS wanted"), parameters)
            for clause, parameters in values(list(keys))
        ]
    )
