"""`minutebook fleet`: the collectors on people's machines, and what each last reported."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from typer import Option

from minutebook.cli.common import Owner, client, options, resolve_owner
from minutebook.cli.output import tables, terminal
from minutebook.cli.output.terminal import SHORT_ID, counted
from minutebook.domain import errors, time_parser

if TYPE_CHECKING:
    from minutebook import Client
    from minutebook.api.fleet import Collector

_URGENCY = ("silent", "failing", "behind", "idle")
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


def fleet(
    silent: Annotated[
        str | None,
        Option(metavar="SPAN", help="Only those that have sent nothing for this long, such as 3d."),
    ] = None,
    owner: Owner = None,
    forget: Annotated[
        str | None,
        Option(metavar="HOST", help="Remove a retired machine, named by its host or its id."),
    ] = None,
) -> None:
    """List the collectors on people's machines, starting with the silent ones."""
    seconds = None if silent is None else _seconds(silent)
    with client() as book:
        rows = list(book.fleet(owner=resolve_owner(book, owner), silent_seconds=seconds))
        if forget is not None:
            return _forget(book, rows, forget.strip())
    # The server has put the silent ones in order, and the sort is stable.
    rows.sort(key=lambda it: (_URGENCY.index(it.state), it.state != "silent" and _name(it)))
    none = f"No collector has been silent for {silent}." if silent else "No collector has reported."
    tables.print_rows(rows, _cells, if_none=none)
    for row in () if options.json else rows:
        for failure in row.failures:
            terminal.say(terminal.cell(f"failed: {_name(row)}: {failure.path}: {failure.reason}"))
    return None


def _seconds(typed: str) -> int:
    now = datetime.now(UTC)
    try:
        if (since := time_parser.parse(typed, now)) <= now:
            return int((now - since).total_seconds())
    except errors.InvalidArgument:
        pass
    raise errors.InvalidArgument("--silent takes a span such as 30m, 12h or 3d, or a past date.")


def _forget(book: "Client", rows: list["Collector"], given: str) -> None:
    found = [it for it in rows if it.host == given]
    found = found or [it for it in rows if len(given) >= SHORT_ID and it.id.startswith(given)]
    if not found:
        raise errors.InvalidArgument(
            "No collector has that host or id; 'minutebook fleet' lists them."
        )
    if len(found) > 1:
        raise errors.AmbiguousId(
            f"{len(found)} collectors match; add --owner, or give an id.", count=len(found)
        )
    book.forget_collector(found[0].id)
    terminal.report({"id": found[0].id, "forgotten": True}, f"Forgot {_name(found[0])}.")


def _name(row: "Collector") -> str:
    return f"{row.owner_name or row.person} on {row.host}"


def _cells(row: "Collector") -> dict[str, object]:
    from rich.filesize import decimal

    backlog = f"{counted(row.backlog_files, 'file')}, {decimal(row.backlog_bytes)}"
    backlog = backlog if row.backlog_files or row.backlog_bytes else "none"
    return {
        "person": row.owner_name or row.person,
        "host": row.host,
        "state": row.state,
        "last contact": _ago(row.last_contact_at),
        "version": row.version or "-",
        "id": row.id[:SHORT_ID],
        "backlog": f"{backlog}; {row.failed_files:,} failed" if row.failed_files else backlog,
    }


def _ago(then: datetime) -> str:
    seconds = int((datetime.now(UTC) - then).total_seconds())
    spans = (f"{seconds // size}{unit} ago" for unit, size in _UNITS if seconds >= size)
    return next(spans, "just now")
