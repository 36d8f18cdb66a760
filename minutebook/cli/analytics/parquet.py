"""Exports the log incrementally to a folder of Parquet files.

The files are the only state. Each is named for the positions that it covers, and its footer holds
the cursor after its last event. One rename therefore both publishes the rows and advances the
resume point, so a crash cannot do one without the other.
"""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from minutebook import Client
from minutebook.api.events import LogPage
from minutebook.cli.analytics.parquet_columns import SCHEMA, batch
from minutebook.cli.analytics.parquet_tables import refresh_tables
from minutebook.domain import errors, limits
from minutebook.store import durable_files

_NAME = re.compile(r"events-([0-9]{19})-([0-9]{19})\.parquet")
_CURSOR_KEY = b"minutebook.cursor"
# Parquet readers that load a whole folder skip names that begin with a dot or an underscore.
TABLES = "_tables"
_PARTIAL = ".partial"
_LOCK = ".lock"
_POLL_SECONDS = 0.05


class _Written(NamedTuple):
    events: int
    position: int


def export_new(book: Client, folder: Path, owner: str | None = None) -> Iterator[tuple[Path, int]]:
    """Export the new events, yielding each file's path and event count once it is durable.

    Then bring the tables of spend, people and groups up to date.
    """
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / _PARTIAL
    with _locked(folder):
        try:
            position, cursor = _resume_point(folder)
            pages = _pages(book, cursor, folder, owner)
            for first in pages:
                written = _write(partial, chain([first], pages))
                path = folder / f"events-{position + 1:019}-{written.position:019}.parquet"
                partial.rename(path)
                # Sync now, or a power cut could keep the next file and lose this one.
                durable_files.sync(folder)
                position = written.position
                yield path, written.events
            refresh_tables(book, folder / TABLES, partial, owner)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock the folder. The lock is released when its process dies, so it is never stale."""
    deadline = time.monotonic() + limits.EXPORT_LOCK_SECONDS.value
    with (folder / _LOCK).open("ab") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise errors.Overloaded(
                        f"Another export is writing into {folder}; try again when it is done."
                    ) from None
                time.sleep(_POLL_SECONDS)
        yield


def _resume_point(folder: Path) -> tuple[int, str]:
    """Return the last exported position and cursor.

    The oldest files may have been removed, but the remaining files must have no gap.
    """
    position, last = 0, None
    for path in sorted(folder.glob("*.parquet")):
        covers = _NAME.fullmatch(path.name)
        if not covers:
            raise errors.InvalidArgument(f"{path} is not from an export; use another folder.")
        if last and int(covers[1]) != position + 1:
            raise errors.InvalidArgument(
                f"{path} does not continue {last.name}; remove it and every later file,"
                " and export again."
            )
        position, last = int(covers[2]), path
    if last is None:
        return 0, ""
    with last.open("rb") as file:
        try:
            return position, (pq.read_metadata(file).metadata or {})[_CURSOR_KEY].decode()
        except (pa.ArrowException, OSError, KeyError, ValueError):
            raise errors.InvalidArgument(
                f"{last} is damaged or was rewritten; remove it and export again."
            ) from None


def _pages(book: Client, cursor: str, folder: Path, owner: str | None) -> Iterator[LogPage]:
    """Yield pages up to where the log ended at the start, so that a busy log's export ends."""
    try:
        # An export is itself logged as an event, so first check that there is something to export.
        page = book.read_log(after=cursor, owner=owner, page_size=1)
    except (errors.CursorExpired, errors.CursorMalformed) as error:
        raise type(error)(
            f"{folder} holds the events of another log, another owner or a lost history;"
            " export into an empty folder."
        ) from None
    head, more = None, bool(page.events) or page.more
    while more:
        size = limits.PAGE_MESSAGES.value
        page = book.read_log(after=cursor, owner=owner, page_size=size, export=True)
        head, cursor = head or page.head, page.cursor
        more = page.more and not (page.events and page.events[-1].position >= head)
        if page.events:
            yield page


def _write(path: Path, pages: Iterator[LogPage]) -> _Written:
    """Write pages until the file is full, holding one row group in memory."""
    events, group = 0, []
    with path.open("wb") as file:
        with pq.ParquetWriter(file, SCHEMA, compression="zstd") as writer:
            for page in pages:
                group.append(batch(page.events))
                events += len(page.events)
                if events >= limits.EXPORT_FILE_EVENTS.value:
                    break
                if sum(rows.nbytes for rows in group) >= limits.EXPORT_GROUP_BYTES.value:
                    writer.write_table(pa.Table.from_batches(group))
                    group = []
            if group:
                writer.write_table(pa.Table.from_batches(group))
            writer.add_key_value_metadata({_CURSOR_KEY: page.cursor})
        file.flush()
        os.fsync(file.fileno())
    return _Written(events, page.events[-1].position)
