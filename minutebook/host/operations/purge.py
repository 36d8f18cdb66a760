"""Removes erased and deleted content from the read models and from SQLite's WAL files."""

import asyncio
import logging
import time
from asyncio import to_thread
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from minutebook.domain import errors
from minutebook.domain.failures import failure_log_fields
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.events import KeyDestroyed
from minutebook.projections.engine import sqlite_purge, unused_tables
from minutebook.projections.engine.builder import BATCH_EVENTS, Builder
from minutebook.projections.engine.read_model import ModelView, ReadModel
from minutebook.projections.engine.rebuild import discard_if_abandoned
from minutebook.store.database.sqlite import Sqlite
from minutebook.store.log.event_log import Log

_SCRUB_EVERY_SECONDS = 2.0
_REST_PER_SECOND_OF_WORK = 20
_logger = logging.getLogger("minutebook")


async def confirm_purge(
    log: Log, models: Mapping[str, ReadModel], scope: OwnerScope, position: int
) -> None:
    running = list(models.values())
    for model in running:
        if scrub := model.builder.projection.scrub:
            await to_thread(_purge, await model.stored_at(position, scope), scrub)
    if running:
        await to_thread(_purge_the_rest, log, [model.builder for model in running], position)
    if not await to_thread(log.database.empty_wal):
        raise errors.Overloaded


def _purge(model: ModelView, scrub: str) -> None:
    with model.read() as tx:  # Raises if the model lags, or the caller has a parked stream.
        tx.execute("SELECT 1").fetchall()
    sqlite_purge.scrub(model.tables, scrub)


def _purge_the_rest(log: Log, builders: Sequence[Builder], position: int) -> None:
    """Purge the read-model tables that no worker in this process maintains."""
    any_model = builders[0].tables
    unused_tables.remove(unused_tables.plaintext_indexes(any_model))
    indexes = {"search", *(it.projection.name for it in builders if it.projection.holds_words)}
    for build in any_model.builds():
        # A rebuild or a differential replay may have indexed the text before it was erased.
        may_hold_words = build.is_shadow and (build.is_from_plugin or build.name in indexes)
        if may_hold_words and not discard_if_abandoned(build.name, build.tables, log.database):
            raise errors.Overloaded
    _purge_leftovers(log, builders, position)


def _purge_leftovers(log: Log, builders: Sequence[Builder], position: int) -> None:
    for build in unused_tables.with_plaintext(
        builders[0].tables, [it.projection for it in builders]
    ):
        with closing(build.tables):
            try:
                unused_tables.clear_through(build, log, position)
                sqlite_purge.scrub(build.tables, "VACUUM")
            except errors.StoreCorrupt as error:
                if not isinstance(file := build.tables, Sqlite) or file.path.name not in str(error):
                    raise
                build.tables.remove()


async def keep_scrubbed(log: Log, models: Mapping[str, ReadModel], operator: OwnerScope) -> None:
    """Purge deleted content in the background, as `confirm_purge` does for an erasure.

    A scrub rewrites a whole file, so scrubs are spaced out to use a small share of the time. Each
    covers all deletes since the previous scrub. Embedded mode also scrubs at exit, because the
    process may have run only for one delete.
    """
    builders, checked = [model.builder for model in models.values()], 0
    try:
        while True:
            began = time.monotonic()
            with _postponing():
                await to_thread(_scrub_what_is_owed, builders)
            rest = (time.monotonic() - began) * _REST_PER_SECOND_OF_WORK
            await asyncio.sleep(max(rest, _SCRUB_EVERY_SECONDS))
            with _postponing():
                checked = await to_thread(_apply_deletes_to_leftovers, log, builders, checked)
    finally:
        if log.database.dialect == "sqlite":
            with _postponing():
                await _wait_for_recent_deletes(log, models, operator)
                await to_thread(_scrub_what_is_owed, builders)


def _scrub_what_is_owed(builders: Sequence[Builder]) -> None:
    unused_tables.remove(unused_tables.plaintext_indexes(builders[0].tables))
    for builder in builders:
        if builder.projection.scrub and sqlite_purge.needs_scrub(builder.tables):
            sqlite_purge.scrub(builder.tables, builder.projection.scrub)


def _apply_deletes_to_leftovers(log: Log, builders: Sequence[Builder], checked: int) -> int:
    """Apply deletes after `checked` to tables that no worker maintains. Return the new position."""
    if not unused_tables.with_plaintext(builders[0].tables, [it.projection for it in builders]):
        return checked
    head = log.rows.last_position()
    if last := _last_destruction(log, checked, head):
        _purge_leftovers(log, builders, last)
    return head


async def _wait_for_recent_deletes(
    log: Log, models: Mapping[str, ReadModel], who: OwnerScope
) -> None:
    """Wait for read models to apply recent deletes, except for a model that is far behind."""
    head = await to_thread(log.rows.last_position)
    for model in models.values():
        if model.builder.projection.scrub:
            position = await to_thread(model.builder.position)
            is_near = head - position <= BATCH_EVENTS
            if is_near and (last := await to_thread(_last_destruction, log, position, head)):
                await model.stored_at(last, who)


def _last_destruction(log: Log, after: int, head: int) -> int:
    last = 0
    while rows := log.rows.headers(
        max(after, last), head, BATCH_EVENTS, None, [KeyDestroyed.type], ()
    ):
        last = rows[-1].id
    return last


@contextmanager
def _postponing() -> Iterator[None]:
    try:
        yield
    except (errors.MinutebookError, OSError) as error:
        _logger.info("scrub_postponed", extra=failure_log_fields(error))
