"""`minutebook budgets`: sets monthly budgets, and shows how much of each has been used."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from minutebook.cli.analytics.commands import month_named
from minutebook.cli.common import client, group
from minutebook.cli.output import tables, terminal
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.api.budgets import BudgetRow

app = group("Set monthly budgets for groups and projects.")

_Group = Annotated[str | None, Option(help="The group whose budget it is.")]
_Project = Annotated[str | None, Option(help="The project whose budget it is.")]


@app.command("set")
def set_budget(
    usd: Annotated[float, Option(metavar="DOLLARS", help="The budget for one month.")],
    group: _Group = None,
    project: _Project = None,
    thresholds: Annotated[
        str | None,
        Option(metavar="PERCENTS", help="When to raise an event (default 50,80,100)."),
    ] = None,
    since: Annotated[
        str | None,
        Option(metavar="YYYY-MM", help="The first month, or 'last' (default this month)."),
    ] = None,
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="The time zone of months (default UTC).")
    ] = None,
) -> None:
    """Set the monthly budget of a group or a project. It raises events, and stops nothing."""
    try:
        percents = [int(it.strip().removesuffix("%")) for it in (thresholds or "").split(",") if it]
    except ValueError:
        raise errors.InvalidArgument(
            "--thresholds: give whole percentages, such as 50,80,100."
        ) from None
    with client() as book:
        change = book.set_budget(
            group=group,
            project=project,
            limit_usd=usd,
            thresholds=percents,
            since=month_named(since, timezone),
            timezone=timezone,
        )
        is_unknown = group and all(it.name != group for it in book.groups())
    terminal.report(change, f"The budget of {group or project} is ${usd:,.2f} a month.")
    if is_unknown:
        terminal.complain("No group has that name yet; 'minutebook groups list' shows them.")


@app.command()
def remove(group: _Group = None, project: _Project = None) -> None:
    """Remove the budget of a group or a project."""
    with client() as book:
        change = book.remove_budget(group=group, project=project)
    terminal.report(change, f"{group or project} has no budget now.")


@app.command("list")
def list_budgets(
    month: Annotated[
        str | None, Option(metavar="YYYY-MM", help="The month, or 'last' (default this month).")
    ] = None,
) -> None:
    """List the budgets, with their spend and the thresholds that they have reached."""
    with client() as book:
        rows = book.budgets(month=None if month == "this" else month_named(month, None))
    tables.print_rows(rows, _cells, "There are no budgets for that month.")
    if lacking := [row.name for row in rows if row.unreported_responses]:
        terminal.complain(
            f"The spend is too low for: {', '.join(lacking)}. "
            "Agents did not record the tokens of some responses."
        )


def _cells(row: "BudgetRow") -> dict[str, object]:
    return {
        "kind": row.kind,
        "name": row.name,
        "month": row.month,
        "budget": f"${row.limit_usd:,.2f}",
        "spend": f"${row.spend_usd:,.2f}",
        "used": f"{row.spend_usd / row.limit_usd:.0%}",
        "unpriced": f"{row.unpriced_tokens:,}",
        "reached": " ".join(f"{it}%" for it in row.reached) or "-",
    }
