"""Batches on disk until the server has them. Any process of the home delivers any other's."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from minutebook.domain import errors, limits
from minutebook.runner.scribe import Batch
from minutebook.runner.writer import Writer

_PAGE_BYTES = 4096
_SETUP = f"""
    PRAGMA page_size = {_PAGE_BYTES};
    PRAGMA auto_vacuum = FULL;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS batches (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        server TEXT NOT NULL,
        session TEXT NOT NULL,
        batch TEXT NOT NULL
    );
"""
_NEXT = "SELECT number, session FROM batches WHERE number > ? AND server = ? ORDER BY 1 LIMIT 1"


class Spool:
    """Its content is not sealed, so what has been delivered is overwritten."""

    def __init__(self, home: Path, server: str) -> None:
        """`server` is empty for the home's own. A batch goes only where it was meant to."""
        home.mkdir(0o700, parents=True, exist_ok=True)
        self.path = home / "spool.db"
        self.path.touch(0o600)
        self._server = server
        self._using = threading.Lock()
        self._db = sqlite3.connect(self.path, limits.LOCK_SECONDS.value, check_same_thread=False)
        with self._transaction() as db:
            db.executescript(_SETUP)
            db.execute(f"PRAGMA max_page_count = {limits.SPOOL_BYTES.value // _PAGE_BYTES}")

    def close(self) -> None:
        with self._using:
            self._db.close()

    def put(self, batches: Sequence[Batch]) -> None:
        rows = [
            (
                self._server,
                (it.target.parent or it.target).model_dump_json(include={"key"}),
                it.model_dump_json(),
            )
            for it in batches
        ]
        with self._transaction() as db:
            db.executemany("INSERT INTO batches VALUES (NULL, ?, ?, ?)", rows)

    def waiting(self) -> int:
        return int(self._row("SELECT count(*) FROM batches WHERE server = ?", self._server)[0])

    async def deliver(self, writer: Writer) -> None:
        """In order, unless another process is at it. Raises if the server cannot take them."""
        with self.path.with_suffix(".lock").open("w") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            number, busy = 0, set[str]()
            while found := self._row(_NEXT, number, self._server):
                number, session = int(found[0]), found[1]
                if session in busy:
                    continue
                [batch] = self._row("SELECT batch FROM batches WHERE number = ?", number)
                try:
                    await writer.write(Batch.model_validate_json(batch))
                except (errors.RunActive, errors.InvalidArgument, errors.LimitExceeded):
                    busy.add(session)  # Its batches wait, and keep no other session's waiting.
                except (errors.SessionErased, errors.SessionNotFound):
                    self._row(
                        "DELETE FROM batches WHERE (server, session) = (?, ?)",
                        self._server,
                        session,
                    )
                else:
                    self._row("DELETE FROM batches WHERE number = ?", number)

    def _row(self, sql: str, *values: object) -> tuple[str, ...]:
        with self._transaction() as db:
            return tuple(db.execute(sql, values).fetchone() or ())

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._using, self._db:
                yield self._db
        except sqlite3.Error as error:
            raise errors.Misconfigured(f"{self.path} cannot be used: {error}.") from None
