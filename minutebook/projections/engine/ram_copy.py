"""A copy of a read model in memory, which answers queries while the home's disk is full."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from minutebook import process_forks
from minutebook.domain import errors, limits
from minutebook.projections.engine.projection import Projection
from minutebook.projections.engine.sqlite_tables import ModelFile


class MemoryCopy(ModelFile):
    """An in-memory copy with one connection. Events go here when the file cannot grow."""

    def __init__(self, projection: Projection, file: ModelFile) -> None:
        super().__init__(projection, file.path.parent, repairs=False)
        if file.size_bytes() > limits.STAND_IN_BYTES.value:
            raise errors.StorageFull
        self._turn = threading.RLock()
        self._memory = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        with file.connection() as source:
            source.backup(self._memory)

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        with process_forks.no_fork(), self._turn, self._coding_errors():
            try:
                yield self._memory
            finally:
                self._memory.rollback()

    change = connection
