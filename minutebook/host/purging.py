"""Confirms that an erasure has left the one read model that holds words, and the WAL files."""

from asyncio import to_thread
from collections.abc import Mapping

from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.projections.read_model import ReadModel, Snapshot
from minutebook.store.log import Log
from minutebook.store.sqlite import Sqlite


async def confirm_purge(
    log: Log, models: Mapping[str, ReadModel], caller: Caller, position: int
) -> None:
    if search := models.get("search"):
        await to_thread(_scrub, await search.at(position, caller))
    if not await to_thread(log.database.empty_wal):
        raise errors.Overloaded


def _scrub(search: Snapshot) -> None:
    with search.read() as tx:  # Refuses while the model is behind, or a stream of theirs is parked.
        tx.execute("SELECT 1").fetchall()
    if isinstance(file := search.tables, Sqlite):
        with file.write() as tx:
            # FTS5 only notes a deletion. The words stay in its segments until those are merged.
            tx.execute("INSERT INTO words (words) VALUES ('optimize')")
        if not file.empty_wal():
            raise errors.Overloaded
