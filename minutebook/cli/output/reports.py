"""Lays out a report of names and figures, as a text table or as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

from rich.cells import cell_len
from rich.text import Text

from minutebook.cli.output.terminal import cell, escape_controls

ABSENT = "-"
_NAME_COLUMNS = 40
# In many countries a spreadsheet splits cells at a semicolon, so a formula can also begin there.
_FORMULA = re.compile(r"""(^|[;\t\n])([ "]*[=+\-@＝＋－＠])""")


def aligned(grid: Sequence[Sequence[str]], names: int, *, has_total: bool = False) -> Text:
    """The first row is the heading. The first `names` columns are names, and the rest figures."""
    widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]

    def padded(index: int, value: str) -> str:
        gap = " " * (widths[index] - cell_len(value))
        return value + gap if index < names else gap + value

    lines = [Text("  ".join(padded(*column) for column in enumerate(line))) for line in grid]
    lines[0].stylize("bold")
    if has_total:
        lines[-1].stylize("bold")
    return Text("\n").join(lines)


def name_cell(name: object) -> str:
    shown = cell(ABSENT if name is None else str(name))
    shown.truncate(_NAME_COLUMNS)
    return shown.plain


def csv_line(values: Iterable[str | int | float | None]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(map(_as_cell, values))
    return line.getvalue().encode()


def _as_cell(value: str | int | float | None) -> str | int | None:
    """Writes a number without an exponent, and marks text that looks like a formula as text."""
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f")
    return _FORMULA.sub(r"\1'\2", escape_controls(value)) if isinstance(value, str) else value
