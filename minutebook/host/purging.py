"""Confirms that an erasure has left the read models that hold words, and the WAL files."""

from asyncio import to_thread
from collections.abc import Mapping, Sequence
from contextlib import closing

from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.projections import leftovers
from minutebook.projections.builder import Builder
from minutebook.projections.projection import Tables
from minutebook.projections.read_model import ReadModel, Snapshot
from minutebook.projections.rebuilding import discard_if_abandoned
from minutebook.store.log import Log
from minutebook.store.sqlite import Sqlite


async def confirm_purge(
    log: Log, models: Mapping[str, ReadModel], caller: Caller, position: int
) -> None:
    running = list(models.values())
    for model in running:
        if scrub := model.builder.projection.scrub:
            await to_thread(_purge, await model.at(position, caller), scrub)
    if running:
        await to_thread(_purge_the_rest, log, [model.builder for model in running], position)
    if not await to_thread(log.database.empty_wal):
        raise errors.Overloaded


def _purge(model: Snapshot, scrub: str) -> None:
    with model.read() as tx:  # Refuses while the model is behind, or a stream of theirs is parked.
        tx.execute("SELECT 1").fetchall()
    _scrub(model.tables, scrub)


def _purge_the_rest(log: Log, builders: Sequence[Builder], position: int) -> None:
    """The builds that no worker of this process keeps."""
    any_model, wanted = builders[0].tables, [builder.projection for builder in builders]
    for build in any_model.builds():
        # A rebuild or a differential replay may have taken the words in before they were erased.
        may_hold_words = build.is_beside and (build.is_plugins or build.name == "search")
        if may_hold_words and not discard_if_abandoned(build.name, build.tables, log.database):
            raise errors.Overloaded
    for build in leftovers.leftovers(any_model, wanted):
        with closing(build.tables):
            try:
                leftovers.clear_through(build, log, position)
                _scrub(build.tables, "VACUUM")
            except errors.StoreCorrupt as error:
                if not isinstance(file := build.tables, Sqlite) or file.path.name not in str(error):
                    raise
                build.tables.remove()


def _scrub(tables: Tables, statement: str) -> None:
    if isinstance(tables, Sqlite):
        tables.rows(statement)
        if not tables.empty_wal():
            raise errors.Overloaded
