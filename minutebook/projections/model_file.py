"""One read model's file: its tables, its checkpoint, and starting again when it is damaged."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path

from minutebook.domain import errors
from minutebook.store.database import Database, Transaction, run_script
from minutebook.store.log import Log

_logger = logging.getLogger("minutebook")


class ModelFile(Database):
    """Whoever finds damage empties the file, and the workers of every process refill it.

    Until they have, a read fails with `projection_behind`, which clients retry.
    """

    def __init__(self, name: str, path: Path) -> None:
        super().__init__(path, durable=False)
        self._name = name
        self._furthest = 0

    def open(self, log: Log) -> int:
        """The checkpoint, after starting the tables afresh unless they were built from `log`."""
        with self.read() as tx:
            if (position := _checkpoint_in(log, tx)) is not None:
                return position
        with self.write() as tx:
            if (position := _checkpoint_in(log, tx)) is not None:
                return position
            tables = "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY rootpage"
            for (table,) in tx.execute(tables).fetchall():
                tx.execute(f'DROP TABLE IF EXISTS "{table}"')
            self._create_tables(tx)
        return 0

    def promise(self, position: int) -> None:
        """No later read may answer from before this position."""
        self._furthest = max(self._furthest, position)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        wanted = self._furthest
        with super().read() as tx:
            if wanted and (position := checkpoint(tx)) < wanted:
                raise self._behind(position)
            yield tx

    @contextmanager
    def connection(self) -> Iterator[Transaction]:
        try:
            with super().connection() as connection:
                yield connection
        except errors.StoreCorrupt as error:
            if error.details.get("what") != self.path.name:
                raise
            _logger.warning("rebuilding_damaged_read_model", extra={"projection": self._name})
            self._empty()
            raise self._behind(0) from error

    def _empty(self) -> None:
        # A damaged table cannot be dropped, and removing the file would strand the other
        # processes that have it open. A backup replaces every page in one transaction.
        with closing(sqlite3.connect(":memory:")) as blank, super().connection() as damaged:
            self._create_tables(blank)
            blank.commit()
            blank.backup(damaged, progress=_give_up_if_busy)

    def _create_tables(self, tx: Transaction) -> None:
        schema = files("minutebook.projections") / "sql" / f"{self._name}.sql"
        run_script(tx, schema.read_text("utf-8"))
        tx.execute("CREATE TABLE checkpoint AS SELECT 0 AS position, x'' AS leaf")

    def _behind(self, position: int) -> errors.ProjectionBehind:
        return errors.ProjectionBehind(
            projection=self._name, position=position, wanted=self._furthest
        )


def checkpoint(tx: Transaction) -> int:
    [(position,)] = tx.execute("SELECT position FROM checkpoint").fetchall()
    return int(position)


def _checkpoint_in(log: Log, tx: Transaction) -> int | None:
    """None if the file is new, or was built from a history that the log no longer has."""
    if not tx.execute("SELECT 1 FROM sqlite_schema WHERE name = 'checkpoint'").fetchall():
        return None
    [(position, leaf)] = tx.execute("SELECT position, leaf FROM checkpoint").fetchall()
    in_log = log.recorder.leaf_at(position)
    return int(position) if position == 0 or (in_log and in_log[1] == leaf) else None


def _give_up_if_busy(status: int, _remaining: int, _total: int) -> None:
    """The connection has already waited for the lock; `backup` would try again for ever."""
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise errors.Overloaded
