"""Renders a usage report as a text table, or as CSV."""

from collections.abc import Iterable, Iterator, Sequence

from rich.text import Text

from minutebook.api.usage import LABEL, UsageRow
from minutebook.cli.output.reports import ABSENT, aligned, csv_line, name_cell
from minutebook.cli.output.terminal import counted

_AMOUNTS = {
    "spend_usd": "SPEND",
    "unpriced_tokens": "UNPRICED",
    "cache_saved_usd": "CACHE-SAVED",
    "input_tokens": "INPUT",
    "output_tokens": "OUTPUT",
    "cache_read_tokens": "CACHE-READ",
    "cache_write_tokens": "CACHE-WRITE",
    "cache_write_1h_tokens": "OF-WHICH-1H",
    "reasoning_tokens": "REASONING",
    "cost_usd": "REPORTED",
    "unreported_responses": "UNREPORTED",
    "doubtful_copies": "DOUBTFUL",
    "runs": "RUNS",
    "failed_runs": "FAILED",
    "tool_calls": "CALLS",
    "failed_tool_calls": "FAILED",
}
_ONLY_IF_ANY = (
    "unpriced_tokens",
    "cache_saved_usd",
    "cache_write_1h_tokens",
    "unreported_responses",
    "doubtful_copies",
)


def table(by: Sequence[str], rows: Sequence[UsageRow], total: UsageRow) -> Text:
    """Render the table. Long names are truncated to fit the terminal, but numbers never are."""
    labels = max(len(by), 1)
    amounts = [it for it in _AMOUNTS if it not in _ONLY_IF_ANY or getattr(total, it)]

    def figures(row: UsageRow) -> list[str]:
        return [figure(getattr(row, name)) for name in amounts]

    def names(row: UsageRow) -> list[str]:
        owner = row.owner_name or row.owner
        return [name_cell(owner if it in ("owner", "person") else _value(row, it)) for it in by]

    grid = [
        [
            *([name_cell(name.upper()) for name in by] or [""]),
            *(_AMOUNTS[name] for name in amounts),
        ],
        *([*names(row), *figures(row)] for row in rows),
        ["TOTAL", *[""] * (labels - 1), *figures(total)],
    ]
    return aligned(grid, labels, has_total=True)


def what_is_doubtful(total: UsageRow) -> str:
    count = total.doubtful_copies
    what = "response or tool call" if count == 1 else "responses or tool calls"
    return (
        f"The total may lack {count:,} {what}. Each was taken for a copy of one in a deleted "
        "session, whose words can no longer be compared."
    )


def what_is_unpriced(total: UsageRow) -> str:
    return (
        f"The spend leaves out {counted(total.unpriced_tokens, 'token')} with no price, of: "
        f"{', '.join(map(name_cell, total.unpriced_models))}. "
        "The server's setting 'prices' can give a model a price."
    )


def what_is_unreported(total: UsageRow) -> str:
    return (
        "The tokens and the spend are too low. For at least "
        f"{counted(total.unreported_responses, 'response')}, "
        "the agent recorded no token counts, or only some."
    )


def csv_lines(by: Sequence[str], rows: Iterable[UsageRow]) -> Iterator[bytes]:
    """A heading and one line for each row. A missing value is an empty cell."""
    twins = {"owner": ["owner", "owner_name"], "person": ["person", "owner"]}
    columns = [*(it for name in by for it in twins.get(name, [name])), *_AMOUNTS, "unpriced_models"]
    yield csv_line(columns)
    yield from (csv_line([_value(row, name) for name in columns]) for row in rows)


def figure(value: int | float | None) -> str:
    if value is None:
        return ABSENT
    if isinstance(value, int):
        return f"{value:,}"
    return "<$0.0001" if 0 < value < 0.0001 else f"{'-' * (value < 0)}${abs(value):,.4f}"


def _value(row: UsageRow, column: str) -> str | int | float | None:
    if column.startswith(LABEL):
        return row.labels.get(column.removeprefix(LABEL))
    if column == "unpriced_models":
        return " ".join(row.unpriced_models)
    return (row.owner_name or row.owner) if column == "person" else vars(row)[column]
