"""Writes the tables of spend, people and groups that go with an export of events.

Prices, names and memberships can change for the past, so each table is replaced as a whole.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from minutebook import Client
from minutebook.api.usage import UsagePage
from minutebook.domain import limits
from minutebook.store import durable_files

_TEXT, _COUNT, _USD = pa.string(), pa.int64(), pa.float64()
_TIME = pa.timestamp("us", tz="UTC")
_BY = ("session", "day", "owner", "project", "harness", "model")
_SPEND = pa.schema(
    {
        "session_id": _TEXT,
        "day": pa.date32(),
        **dict.fromkeys(("owner", "project", "harness", "model"), _TEXT),
        **dict.fromkeys(("spend_usd", "cost_usd", "cache_saved_usd"), _USD),
        **dict.fromkeys(("unpriced_tokens", "input_tokens", "output_tokens"), _COUNT),
        **dict.fromkeys(("cache_read_tokens", "cache_write_tokens"), _COUNT),
        **dict.fromkeys(("cache_write_1h_tokens", "reasoning_tokens"), _COUNT),
        **dict.fromkeys(("unreported_responses", "doubtful_copies"), _COUNT),
        **dict.fromkeys(("runs", "failed_runs", "tool_calls", "failed_tool_calls"), _COUNT),
    }
)
_PEOPLE = pa.schema({"owner": _TEXT, "name": _TEXT})
_GROUPS = pa.schema({"owner": _TEXT, "group": _TEXT, "since": _TIME, "until": _TIME})
_PRICES_KEY = b"minutebook.prices"


def refresh_tables(book: Client, folder: Path, partial: Path, owner: str | None) -> None:
    """`partial` is where to write each table before it is renamed into place."""
    names: dict[str, str | None] = {}
    batches, prices = [], ""
    for page in _spend_pages(book, owner):
        names |= {row.owner: row.owner_name for row in page.rows if row.owner}
        rows = [
            vars(it) | {"session_id": it.session, "day": date.fromisoformat(it.day or "")}
            for it in page.rows
        ]
        batches.append(pa.RecordBatch.from_pylist(rows, _SPEND))
        prices = page.prices
    me = book.identity()
    whose = owner or ("*" if me.role == "analyst" else me.principal.id)
    memberships = list(book.memberships(owner=whose, history=True))
    names |= {it.owner: it.owner_name for it in memberships}
    tables = {
        "spend": pa.Table.from_batches(batches, _SPEND.with_metadata({_PRICES_KEY: prices})),
        "people": _table(_PEOPLE, ({"owner": it, "name": names[it]} for it in sorted(names))),
        "groups": _table(_GROUPS, map(vars, memberships)),
    }
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        _replace(folder / f"{name}.parquet", table, partial)


def _spend_pages(book: Client, owner: str | None) -> Iterator[UsagePage]:
    size = limits.USAGE_PAGE_ROWS.value
    query: dict[str, Any] = {"by": _BY, "owner": owner, "page_size": size, "aliases": True}
    yield (page := book.usage_page(**query))
    while page.next_page_token:
        yield (page := book.usage_page(page_token=page.next_page_token, **query))


def _table(schema: Any, rows: Iterable[dict[str, Any]]) -> Any:
    return pa.Table.from_pylist(list(rows), schema)


def _replace(path: Path, table: Any, partial: Path) -> None:
    """Leaves a file alone if it would not change, so that tools that copy the folder skip it."""
    pq.write_table(table, written := pa.BufferOutputStream(), compression="zstd")
    data = written.getvalue().to_pybytes()
    with suppress(FileNotFoundError):
        if path.read_bytes() == data:
            return
    with partial.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    partial.rename(path)
    durable_files.sync(path.parent)
