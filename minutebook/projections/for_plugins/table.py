"""A plugin's table, declared once for both databases."""

import math
import re
from collections.abc import Mapping, Sequence

from minutebook.domain import limits
from minutebook.domain.errors import Misconfigured
from minutebook.domain.values import well_formed
from minutebook.store.database import Dialect

Value = str | int | float | None
Columns = Mapping[str, type[str] | type[int] | type[float]]

HOST_COLUMNS = ("session_id", "tenant", "owner")
SQL_TYPES: dict[Dialect, dict[type, str]] = {
    "sqlite": {str: "TEXT", int: "INTEGER", float: "REAL"},
    "postgres": {str: "text", int: "bigint", float: "float8"},
}
_HOST_TABLES = ("checkpoints", "parked", "parked_by_owner", "ended")
_POSTGRES_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_NAME_CHARS = 40
# With `plugin_key_chars`, this keeps an index entry within PostgreSQL's limit of 2,704 bytes.
_INDEXED_TEXTS = 3


def check_name(what: str, name: object, most_chars: int = _NAME_CHARS) -> None:
    """Refuse a name that is unsafe to use unescaped in SQL, file paths and consumer groups."""
    if not (isinstance(name, str) and re.fullmatch(rf"[a-z][a-z0-9_]{{,{most_chars - 1}}}", name)):
        raise Misconfigured(
            f"{name!r} cannot name a {what}: use up to {most_chars} lower-case letters, digits "
            "and underscores, beginning with a letter."
        )


def check_columns(of: str, columns: Columns) -> None:
    for name, kind in columns.items():
        check_name(f"column of {of}", name)
        if kind not in (str, int, float):
            raise Misconfigured(f"The column {name} of {of} must be a str, an int or a float.")


class Table:
    """A table's columns and indexes. The host adds `session_id`, `tenant` and `owner` to each row.

    `key` identifies a row within a session; without a key, each session has a single row. Columns
    outside the key may be NULL.
    """

    def __init__(
        self,
        name: str,
        columns: Columns,
        *,
        key: Sequence[str] = (),
        indexes: Sequence[Sequence[str]] = (),
    ) -> None:
        check_name("table", name)
        check_columns(name, columns)
        if name in _HOST_TABLES or name.startswith(("sqlite_", "pg_")):
            raise Misconfigured(f"The table name {name} is reserved; choose another.")
        if taken := [column for column in columns if column in HOST_COLUMNS + _POSTGRES_COLUMNS]:
            raise Misconfigured(f"The host adds the column {taken[0]} to {name}; leave it out.")
        for group in (key, *indexes):
            if isinstance(group, str) or len({*group} & {*columns}) != len(group):
                raise Misconfigured(f"A key or an index of {name} must be a list of its columns.")
            if sum(columns[column] is str for column in group) > _INDEXED_TEXTS:
                raise Misconfigured(
                    f"A key or an index of {name} may have at most {_INDEXED_TEXTS} text columns."
                )
        self.name = name
        self.columns = dict(columns)
        self.key = tuple(key)
        self.indexes = [tuple(index) for index in indexes]
        self._indexed = {*key, *(column for index in indexes for column in index)}

    def definition(self, dialect: Dialect) -> str:
        types = SQL_TYPES[dialect] | ({str: 'text COLLATE "C"'} if dialect == "postgres" else {})
        lines = [f"{column} {types[str]} NOT NULL" for column in HOST_COLUMNS]
        for column, kind in self.columns.items():
            lines.append(f'"{column}" {types[kind]}' + " NOT NULL" * (column in self.key))
        lines.append(f"PRIMARY KEY ({listed(['session_id', *self.key])})")
        strict = " STRICT" * (dialect == "sqlite")
        indexes = [("tenant",), *(("owner", *index) for index in self.indexes or [()])]
        return f'CREATE TABLE "{self.name}" ({", ".join(lines)}){strict};\n' + "".join(
            f'CREATE INDEX "{self.name}/{number}" ON "{self.name}" ({listed(index)});\n'
            for number, index in enumerate(indexes)
        )

    def storable(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """Convert values for storage. Text is cut or repaired, so it never parks a stream."""
        return {column: self._storable(column, value) for column, value in values.items()}

    def _storable(self, column: str, value: Value) -> Value:
        if (kind := self.columns.get(column)) is None:
            raise TypeError(f"The table {self.name} has no column {column}.")
        if value is None and column not in self.key:
            return None
        if kind is str and isinstance(value, str):
            most = limits.PLUGIN_KEY_CHARS if column in self._indexed else limits.PLUGIN_TEXT_CHARS
            return storable_text(value[: most.value])
        if kind is int and isinstance(value, int) and is_storable_number(value):
            return int(value)
        if kind is float and isinstance(value, int | float) and math.isfinite(value):
            return float(value)
        raise TypeError(
            f"{self.name}.{column} is of type {kind.__name__} and cannot store this "
            f"{type(value).__name__}. A number must also be finite and fit in 64 bits."
        )


def storable_text(text: str) -> str:
    return well_formed(text).replace("\0", "\ufffd")


def is_storable_number(number: int | float) -> bool:
    return abs(number) < 2**63 if isinstance(number, int) else math.isfinite(number)


def listed(columns: Sequence[str]) -> str:
    return ", ".join(f'"{column}"' for column in columns)
