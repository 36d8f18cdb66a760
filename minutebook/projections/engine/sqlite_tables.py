"""A read model's tables as a SQLite file, which is rebuilt automatically if it is corrupt."""

import logging
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from minutebook.domain import errors
from minutebook.projections.engine.projection import Build, Projection
from minutebook.store.database import Transaction
from minutebook.store.database.sqlite import Sqlite

_FILE = re.compile(r"([a-z][a-z0-9_]*)-([0-9a-z.]+?)(\.next)?\.db")
_logger = logging.getLogger("minutebook")


class ModelFile(Sqlite):
    """A read model's file. Any process that finds it corrupt empties it, and workers refill it.

    Until the file is refilled, reads fail with `projection_behind`, which clients retry.
    """

    def __init__(
        self, projection: Projection, folder: Path, build: str = "", *, repairs: bool = True
    ) -> None:
        super().__init__(folder / f"{projection.name}-{projection.shape}{build}.db", durable=False)
        self._projection = projection
        self._repairs = repairs

    def exists(self) -> bool:
        return self.path.exists()

    def open(self, is_sound: Callable[[Transaction], bool]) -> None:
        try:
            self._open(is_sound)
        except (errors.StoreCorrupt, errors.ProjectionBehind):
            self.remove()
            self._open(is_sound)

    def beside(self) -> "ModelFile":
        return ModelFile(self._projection, self.path.parent, ".next")

    def replace_with(self, build: "ModelFile") -> None:
        with build.connection() as source:
            self._overwrite(source)
        build.remove()

    def builds(self) -> list[Build]:
        folder, builds = self.path.parent, []
        for found in filter(None, (_FILE.fullmatch(f.name) for f in sorted(folder.iterdir()))):
            name, shape, beside = found.groups("")
            file = ModelFile(Projection.unknown(name, shape), folder, beside, repairs=False)
            builds.append(Build(name, shape, bool(beside), file))
        return builds

    def remove(self) -> None:
        self.disconnect()
        for file in self.path.parent.glob(f"{self.path.name}*"):
            file.unlink(missing_ok=True)

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        with self._repairing(), super().connection() as connection:
            yield connection

    @contextmanager
    def change(self) -> Iterator[sqlite3.Connection]:
        with self._repairing(), super().change() as connection:
            yield connection

    @contextmanager
    def _repairing(self) -> Iterator[None]:
        name = self._projection.name
        try:
            yield
        except errors.StoreCorrupt as error:
            if not self._repairs or error.details.get("what") != self.path.name:
                raise
            _logger.warning("rebuilding_damaged_read_model", extra={"projection": name})
            with closing(sqlite3.connect(":memory:")) as blank:
                blank.executescript(self._projection.schema("sqlite"))
                self._overwrite(blank)
            raise errors.ProjectionBehind(projection=name, position=0, wanted="the log") from error

    def _open(self, is_sound: Callable[[Transaction], bool]) -> None:
        for transaction, may_write in ((self.read, False), (self.write, True)):
            with transaction() as tx:
                if self.has_table(tx, "checkpoints") and is_sound(tx):
                    return
                if may_write:
                    tables = "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY rootpage"
                    for (table,) in tx.execute(tables).fetchall():
                        tx.execute(f'DROP TABLE IF EXISTS "{table}"')
                    self.run_script(tx, self._projection.schema("sqlite"))

    def _overwrite(self, source: sqlite3.Connection) -> None:
        # A damaged table cannot be dropped, and replacing the file would strand the other
        # processes that have it open. A backup replaces every page in one transaction.
        with super().change() as target:
            source.backup(target, progress=_give_up_if_busy)


def _give_up_if_busy(status: int, _remaining: int, _total: int) -> None:
    """Abort a `backup` whose wait for the lock timed out; otherwise it would retry forever."""
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise errors.Overloaded
