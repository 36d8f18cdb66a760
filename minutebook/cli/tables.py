"""Rows for a person or for a script, whichever was asked for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TypeVar

from pydantic import BaseModel
from rich.table import Table
from rich.text import Text

from minutebook.cli import terminal
from minutebook.cli.common import options

Row = TypeVar("Row", bound=BaseModel)
_TABLE_ROWS = 200


def print_one(row: Row, shown: Callable[[Row], Text]) -> None:
    if options.json:
        terminal.print_json(row)
    else:
        terminal.say(shown(row))


def print_rows(
    rows: Iterable[Row], cells: Callable[[Row], Mapping[str, object]], if_none: str = ""
) -> None:
    """The last column takes what room the others leave."""
    rest, empty = iter(rows), True
    while some := list(islice(rest, _TABLE_ROWS)):
        empty = False
        if options.json:
            terminal.write(map(terminal.json_line, some))
            continue
        table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
        *names, last = cells(some[0])
        for name in names:
            table.add_column(name.upper(), no_wrap=True, max_width=40)
        table.add_column(last.upper(), no_wrap=True, ratio=1)
        for row in some:
            table.add_row(*(terminal.cell(str(value)) for value in cells(row).values()))
        console = terminal.console()
        for line in console.render_lines(table, pad=False):
            text = Text.assemble(*((piece.text, piece.style or "") for piece in line))
            text.rstrip()
            terminal.say(text)
    if empty and if_none and not options.json:
        terminal.complain(if_none)


def fields(pairs: Mapping[str, object]) -> list[Text]:
    """A line for each that has a value."""
    return [
        Text.assemble((f"{name:<13}", "dim"), terminal.cell(str(value)).plain)
        for name, value in pairs.items()
        if value not in (None, "")
    ]


def quoted(text: str, bar: str = "│") -> list[Text]:
    """All of it. The bar keeps its lines from passing for ours."""
    lines = terminal.inert(text).split("\n") if text else []
    return [Text.assemble((f"  {bar} ", "dim"), line) for line in lines]


def joined(lines: Sequence[Text]) -> Text:
    return Text("\n").join(lines)
