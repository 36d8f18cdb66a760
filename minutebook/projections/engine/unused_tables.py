"""Tables of a plugin that is switched off here, or of a projection that now has another shape.

Nobody may be left to take erased words out of them. Yet another process may still use them, as in
a rolling upgrade, so they are emptied rather than removed: a worker that is left refills them.
"""

import logging
import time
from collections.abc import Iterable
from contextlib import closing

from minutebook.domain import errors, limits
from minutebook.projections.engine import checkpoints
from minutebook.projections.engine.projection import Build, Projection, Tables
from minutebook.projections.engine.table_layouts import layouts
from minutebook.store.log.event_log import Log

_POLL_SECONDS = 0.05
_logger = logging.getLogger("minutebook")


def leftovers(any_model: Tables, wanted: Iterable[Projection]) -> list[Build]:
    kept = {(projection.name, projection.shape) for projection in wanted}
    return [build for build in any_model.builds() if (build.name, build.shape) not in kept]


def holding_words(any_model: Tables, wanted: Iterable[Projection]) -> list[Build]:
    """Only a plugin's can. The built-in read models hold content sealed, or as keyed digests."""
    return [build for build in leftovers(any_model, wanted) if build.is_plugins]


def clear_text_indexes(any_model: Tables) -> list[Build]:
    """Release 0.1.0's search index holds words in clear, so it is not left for anyone to use."""
    return [build for build in any_model.builds() if (build.name, build.shape) == ("search", "1")]


def remove(builds: Iterable[Build]) -> None:
    for build in builds:
        with closing(build.tables):
            build.tables.remove()


def clear_through(build: Build, log: Log, position: int) -> None:
    """Returns once it has applied every event up to the position, or holds no row at all.

    Raises `ProjectionBehind` if a worker is bringing it there, but too slowly.
    """
    deadline = time.monotonic() + limits.CATCH_UP_SECONDS.value
    first = now = _progress(build, log)
    while now and now[0] < position and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        now = _progress(build, log)
    if now is None or now[0] >= position:
        return
    if now != first:
        raise errors.ProjectionBehind(projection=build.name, position=now[0], wanted=position)
    _logger.warning("emptying_leftover_read_model", extra={"projection": build.name})
    _empty(build.tables)


def _progress(build: Build, log: Log) -> list[int] | None:
    """Each lane's position, least first; None if it has taken no event."""
    with build.tables.read() as tx:
        if "checkpoints" not in layouts(tx, build.tables.dialect):
            return None
        marks = sorted(checkpoints.all_marks(tx))
        if not marks[-1].position:
            return None
        # A parked stream's redaction has not been applied, nor any of another history's.
        doubtful = checkpoints.parked_count(tx) or not checkpoints.are_in(log, marks)
        return [0] if doubtful else [mark.position for mark in marks]


def _empty(tables: Tables) -> None:
    with tables.write() as tx:
        # TRUNCATE takes the files away too. It would show an older snapshot no rows, so every
        # reader is kept out first.
        if postgres := tables.dialect == "postgres":
            tx.execute("LOCK checkpoints")
        for name, layout in layouts(tx, tables.dialect).items():
            if name != "checkpoints":
                tx.execute(f"{'TRUNCATE' if postgres else 'DELETE FROM'} {layout.source}")
        tx.execute("UPDATE checkpoints SET position = 0, leaf = ?", [b""])
