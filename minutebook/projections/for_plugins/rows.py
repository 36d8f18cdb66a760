"""The interface through which a plugin's handler reads and writes its own session's rows."""

from collections.abc import Mapping

from minutebook.domain.events import Event
from minutebook.projections.for_plugins.table import HOST_COLUMNS, Table, Value, listed
from minutebook.store.database import Transaction, marks


class Rows:
    def __init__(self, tx: Transaction, tables: Mapping[str, Table], event: Event) -> None:
        self._tx = tx
        self._tables = tables
        self._event = event

    def put(self, table: str, /, **values: Value) -> None:
        """Insert the row with this key, or update the given columns if it exists."""
        self._upsert(self._table(table), values, 'excluded."{column}"')

    def add(self, table: str, /, **values: Value) -> None:
        """Add amounts to the row with this key. A missing row or amount counts as zero."""
        found = self._table(table)
        if any(found.columns.get(name) is str for name in values.keys() - found.key):
            raise TypeError(f"Only numbers can be added to {table}; use put for text.")
        total = 'coalesce("{table}"."{column}", 0) + excluded."{column}"'
        amounts = {name: value for name, value in values.items() if value is not None}
        self._upsert(found, amounts, total)

    def get(self, table: str, /, **key: Value) -> dict[str, Value] | None:
        """Return the row with this key, or None."""
        found = self._table(table)
        _check_key(found, key)
        where, parameters = self._where(found, key)
        sql = f'SELECT {listed(["session_id", *found.columns])} FROM "{table}" WHERE {where}'
        for _, *row in self._tx.execute(sql, parameters).fetchall():
            return dict(zip(found.columns, row, strict=True))
        return None

    def delete(self, table: str, /, **match: Value) -> None:
        """Remove the session's rows that have these values; with no values, remove all its rows."""
        where, parameters = self._where(self._table(table), match)
        self._tx.execute(f'DELETE FROM "{table}" WHERE {where}', parameters)

    def _table(self, name: str) -> Table:
        if name not in self._tables:
            raise TypeError(f"There is no table {name}; there are {', '.join(self._tables)}.")
        return self._tables[name]

    def _upsert(self, table: Table, values: Mapping[str, Value], becomes: str) -> None:
        _check_key(table, values)
        event, given = self._event, table.storable(values)
        changes = ", ".join(
            f'"{column}" = {becomes.format(table=table.name, column=column)}'
            for column in given
            if column not in table.key
        )
        row = [event.stream_id, event.tenant, event.owner, *given.values()]
        self._tx.execute(
            f'INSERT INTO "{table.name}" ({listed([*HOST_COLUMNS, *given])})'
            f" VALUES ({marks(len(row))}) ON CONFLICT ({listed(['session_id', *table.key])})"
            f" DO {f'UPDATE SET {changes}' if changes else 'NOTHING'}",
            row,
        )

    def _where(self, table: Table, match: Mapping[str, Value]) -> tuple[str, list[Value]]:
        given = table.storable(match)
        tests = [f'"{name}" {"IS NULL" if it is None else "= ?"}' for name, it in given.items()]
        values = [value for value in given.values() if value is not None]
        return " AND ".join(["session_id = ?", *tests]), [self._event.stream_id, *values]


def _check_key(table: Table, values: Mapping[str, Value]) -> None:
    if missing := [column for column in table.key if column not in values]:
        raise TypeError(f"Give a value for {missing[0]}, which is in the key of {table.name}.")
