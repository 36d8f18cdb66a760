from collections.abc import Iterator
from datetime import datetime, timedelta
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from minutebook.cli.common import Owners, client, options, resolve_owner
from minutebook.cli.hints import check_group, note_own_sessions
from minutebook.cli.output import terminal
from minutebook.domain import errors, limits

_TABLE_ROWS = 1000


def usage(
    by: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES",
            help="Group by any of day, week, month, group, person, project, model, harness, "
            "session, tool and label:KEY, separated by commas.",
        ),
    ] = None,
    since: Annotated[str | None, Option(metavar="DATE", help="This day or later.")] = None,
    until: Annotated[str | None, Option(metavar="DATE", help="Before this day.")] = None,
    day: Annotated[str | None, Option(metavar="DATE", help="Only this day.")] = None,
    month: Annotated[
        str | None, Option(metavar="YYYY-MM", help="Only this month, or 'this' or 'last'.")
    ] = None,
    timezone: Annotated[
        str | None,
        Option(metavar="ZONE", help="The time zone of days, such as Asia/Kolkata (default UTC)."),
    ] = None,
    project: Annotated[str | None, Option(help="Only this project.")] = None,
    model: Annotated[str | None, Option(help="Only this model.")] = None,
    harness: Annotated[str | None, Option(help="Only this harness.")] = None,
    owner: Owners = None,
    group: Annotated[str | None, Option(help="Only people while they were in this group.")] = None,
    tool: Annotated[str | None, Option(help="Only this tool's calls.")] = None,
    limit: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Maximum number of rows (default 1000 in a table)."),
    ] = None,
    csv: Annotated[bool, Option("--csv", help="Print the rows for a spreadsheet.")] = False,
) -> None:
    """Print spend, tokens, runs and tool calls, in groups and then in total."""
    from minutebook.api.usage import DIMENSIONS, LABEL, UsageRow, dimensions_in
    from minutebook.cli.analytics import usage_table

    if csv and options.json:
        raise errors.InvalidArgument("Give either --csv or --json, not both.")
    names = [name.strip() for given in by or () for name in given.split(",")]
    query: dict[str, Any] = {
        "by": names,
        "since": since,
        "until": until,
        "day": day,
        "month": month_named(month, timezone),
        "timezone": timezone,
        "group": group,
        "project": project,
        "model": model,
        "harness": harness,
        "tool": tool,
        "page_size": limits.USAGE_PAGE_ROWS.value,
    }
    with client() as book:
        query["owner"] = resolve_owner(book, owner)
        check_group(book, group)
        page = book.usage_page(**query)

        def every_row() -> Iterator[UsageRow]:
            nonlocal page
            yield from page.rows
            while page.next_page_token:
                page = book.usage_page(page_token=page.next_page_token, **query)
                yield from page.rows

        rows = every_row()
        if options.json:
            every = {*DIMENSIONS, "owner_name", "labels"}
            wanted = {"labels" if it.startswith(LABEL) else it for it in dimensions_in(names)}
            others = every - wanted - ({"owner_name"} if "owner" in wanted else set())
            for row in islice(rows, limit):
                terminal.print_json({"total": False, **row.model_dump(exclude=others)})
            terminal.print_json({"total": True, **page.total.model_dump(exclude=every)})
            return
        if csv:
            shown = islice(rows, limit) if names else [page.total]
            terminal.write(usage_table.csv_lines(names, shown))
        else:
            terminal.say(
                usage_table.table(names, [*islice(rows, limit or _TABLE_ROWS)], page.total)
            )
        note_own_sessions(book, owner)
        if next(rows, None):
            terminal.complain("The total includes rows that are not shown; raise --limit.")
        if page.total.doubtful_copies:
            terminal.complain(usage_table.what_is_doubtful(page.total))
        if page.total.unpriced_tokens:
            terminal.complain(usage_table.what_is_unpriced(page.total))
        if page.total.unreported_responses:
            terminal.complain(usage_table.what_is_unreported(page.total))


def month_named(given: str | None, timezone: str | None) -> str | None:
    """Turns `this` and `last` into months."""
    if given not in ("this", "last"):
        return given
    from minutebook.domain.schedules.timetable import zone

    first = datetime.now(zone(timezone or "UTC")).date().replace(day=1)
    return (first - timedelta(days=given == "last")).isoformat()[:7]


def export(parquet: Path, owner: str | None) -> None:
    """Export your events without their content, and tables of spend, people and groups."""
    if find_spec("pyarrow") is None:
        raise errors.Misconfigured(
            "Writing Parquet needs pyarrow; install Minutebook with its parquet extra,"
            " or run: pip install pyarrow"
        )
    from minutebook.cli.analytics.parquet import export_new

    files = 0
    with client() as book:
        for path, events in export_new(book, parquet, resolve_owner(book, owner)):
            files += 1
            terminal.report(
                {"path": path, "events": events}, f"{path}: {terminal.counted(events, 'event')}"
            )
    if not files and not options.json:
        terminal.complain("There are no new events to export.")
