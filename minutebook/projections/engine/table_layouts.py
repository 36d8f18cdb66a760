"""Discovers a read model's tables from the database's catalogue, and reads their rows."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from minutebook.store.database import Dialect, Transaction

_FETCHED_ROWS = 200
# (table, column, place in the primary key). FTS5's own tables are of the type `shadow`.
_COLUMNS: dict[Dialect, str] = {
    "sqlite": """
        SELECT t.name, c.name, c.pk FROM pragma_table_list t, pragma_table_info(t.name) c
        WHERE t.schema = 'main' AND t.type IN ('table', 'virtual') AND t.name NOT GLOB 'sqlite_*'
        ORDER BY t.name, c.cid
    """,
    "postgres": """
        SELECT relname::text, attname::text, coalesce(array_position(conkey, attnum), 0)
        FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
        LEFT JOIN pg_constraint ON conrelid = pg_class.oid AND contype = 'p'
        WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'
          AND attnum > 0 AND NOT attisdropped
        ORDER BY relname, attnum
    """,
}


class Layout(NamedTuple):
    columns: Sequence[str]
    key: Sequence[str]
    source: str
    """The SQL to put after FROM when reading the table."""


Layouts = dict[str, Layout]


def layouts(tx: Transaction, dialect: Dialect) -> Layouts:
    found: dict[str, dict[str, int]] = {}
    for table, column, place in tx.execute(_COLUMNS[dialect]).fetchall():
        found.setdefault(table, {})[column] = place
    return {
        table: Layout([*places], sorted(filter(places.get, places), key=places.__getitem__), name)
        for table, places in found.items()
        for name in [_quoted(table)]
    }


def rows(
    tx: Transaction, dialect: Dialect, source: str, columns: Sequence[str]
) -> Iterator[Sequence[Any]]:
    """Stream the rows in no particular order, holding only a few in memory."""
    sql = f"SELECT {', '.join(map(_quoted, columns))} FROM {source}"
    if dialect == "sqlite":
        yield from tx.execute(sql)
        return
    cursor = f"rows_{secrets.token_hex(8)}"
    tx.execute(f"DECLARE {cursor} NO SCROLL CURSOR FOR {sql}")
    while some := tx.execute(f"FETCH {_FETCHED_ROWS} FROM {cursor}").fetchall():
        yield from some


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
