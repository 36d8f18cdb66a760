"""Prints rows as text tables, or as JSON lines with --json."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from minutebook.cli.common import options
from minutebook.cli.output import terminal

if TYPE_CHECKING:  # This module is imported at start-up, and these are slow to load.
    from pydantic import BaseModel
    from rich.text import Text

Row = TypeVar("Row", bound="BaseModel")
TABLE_ROWS = 200
_WIDEST, _LAST_COLUMNS = 28, 16


def print_one(row: Row, shown: Callable[[Row], str | Text]) -> None:
    if options.json:
        terminal.print_json(row)
    else:
        terminal.say(shown(row))


def print_rows(
    rows: Iterable[Row], cells: Callable[[Row], Mapping[str, object]], if_none: str = ""
) -> None:
    """Print a table. If it is too wide, drop columns from the right, but keep the last one."""

    def table(some: list[Row]) -> Text:
        return _table([{name: str(it) for name, it in cells(row).items()} for row in some])

    print_tables(rows, table, if_none)


def print_tables(
    rows: Iterable[Row], table: Callable[[list[Row]], Text], if_none: str = ""
) -> None:
    """Print a table for every `TABLE_ROWS` rows, so that a long list is never held in memory."""
    rest, empty = iter(rows), True
    while some := list(islice(rest, TABLE_ROWS)):
        empty = False
        if options.json:
            terminal.write(map(terminal.json_line, some))
        else:
            terminal.say(table(some))
    if empty and if_none and not options.json:
        terminal.complain(if_none)


def _table(rows: list[dict[str, str]]) -> Text:
    from rich.text import Text

    *names, last = rows[0]
    table = [{name: name.upper() for name in rows[0]}, *rows]
    shown = [{name: terminal.cell(text) for name, text in row.items()} for row in table]
    widths = {name: min(max(row[name].cell_len for row in shown), _WIDEST) for name in names}
    room = terminal.console().width
    while len(widths) > 1 and room - sum(widths.values()) - 2 * len(widths) < _LAST_COLUMNS:
        widths.popitem()
    lines = []
    for row in shown:
        for name, width in widths.items():
            row[name].truncate(width, overflow="ellipsis", pad=True)
        lines.append(line := Text("  ").join(row[name] for name in (*widths, last)))
        line.truncate(room, overflow="ellipsis")
        line.rstrip()
    lines[0].stylize("bold")
    return Text("\n").join(lines)
