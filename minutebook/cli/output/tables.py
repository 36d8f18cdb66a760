"""Prints rows as text tables, or as JSON lines with --json."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TypeVar

from pydantic import BaseModel
from rich.text import Text

from minutebook.cli.common import options
from minutebook.cli.output import terminal

Row = TypeVar("Row", bound=BaseModel)
_TABLE_ROWS = 200
_WIDEST, _LAST_COLUMNS = 28, 16


def print_one(row: Row, shown: Callable[[Row], Text]) -> None:
    if options.json:
        terminal.print_json(row)
    else:
        terminal.say(shown(row))


def print_rows(
    rows: Iterable[Row], cells: Callable[[Row], Mapping[str, object]], if_none: str = ""
) -> None:
    """Print a table. The last column takes the spare width; others are dropped from the right."""
    rest, empty = iter(rows), True
    while some := list(islice(rest, _TABLE_ROWS)):
        empty = False
        if options.json:
            terminal.write(map(terminal.json_line, some))
            continue
        terminal.say(_table([{name: str(it) for name, it in cells(row).items()} for row in some]))
    if empty and if_none and not options.json:
        terminal.complain(if_none)


def _table(rows: list[dict[str, str]]) -> Text:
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
    return joined(lines)


def fields(pairs: Mapping[str, object]) -> list[Text]:
    """Render a line for each name and value, skipping empty values."""
    return [
        Text.assemble((f"{name:<13}", "dim"), terminal.cell(str(value)).plain)
        for name, value in pairs.items()
        if value not in (None, "")
    ]


def quoted(text: str, bar: str = "│") -> list[Text]:
    """Prefix each line with a bar, so that stored text cannot pass for the command's own output."""
    lines = terminal.escape_controls(text).split("\n") if text else []
    return [Text.assemble((f"  {bar} ", "dim"), line) for line in lines]


def joined(lines: Sequence[Text]) -> Text:
    return Text("\n").join(lines)
