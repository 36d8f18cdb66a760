"""Builds a read model again beside the live one, which goes on answering until the switch."""

from collections.abc import Generator
from contextlib import closing

from minutebook.domain import errors
from minutebook.projections.builder import BATCH_EVENTS, Builder
from minutebook.store.log import Log


def rebuild(live: Builder, log: Log) -> Generator[tuple[int, int], None, None]:
    """Yields (position, head) as it goes. If it is cut short, the live model is untouched."""
    name, head = live.projection.name, log.recorder.max_notification_id
    with log.database.sole(f"rebuild-{name}") as holding, closing(live.tables.beside()) as tables:
        if holding is None:
            raise errors.RebuildRunning(projection=name)
        tables.remove()
        build = Builder(live.projection, tables, log)
        try:
            build.open()
            start, target = 0, head()
            while True:
                for position in build.catch_up(target):
                    holding()
                    yield position, target
                start, target = target, head()
                if target - start <= BATCH_EVENTS:
                    break
            holding()
        except (GeneratorExit, KeyboardInterrupt):
            tables.remove()
            raise
        live.tables.replace_with(tables)
    # Its workers would fill in the last stretch too, but only when the next record comes.
    for position in live.catch_up(target := head()):
        yield position, target
