"""`minutebook groups`: who belongs to which group, and since when."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from minutebook.cli.common import Owner, client, group, resolve_owner
from minutebook.cli.output import tables, terminal
from minutebook.domain import errors, time_parser

if TYPE_CHECKING:
    from minutebook.api.groups import GroupMembership

app = group("Put people into groups, for reports and budgets.")

GroupName = Annotated[str, Argument(metavar="GROUP", help="The group's name.")]
People = Annotated[
    list[str], Argument(metavar="WHO...", help="People's names, e-mail addresses or ids.")
]
Since = Annotated[
    str | None, Option(metavar="DATE", help="When the change takes effect; now by default.")
]
Until = Annotated[
    str | None, Option(metavar="DATE", help="When the change ends; by default it lasts.")
]
At = Annotated[str | None, Option(metavar="DATE", help="As of this time; now by default.")]
Zone = Annotated[
    str, Option("--timezone", metavar="ZONE", help="The time zone of dates, as for 'usage'.")
]


@app.command()
def add(
    name: GroupName, people: People, since: Since = None, until: Until = None, zone: Zone = "UTC"
) -> None:
    """Add people to a group. What they did earlier counts in it only if you give --since."""
    _change(name, people, _instant(since, zone), _instant(until, zone), zone, is_added=True)


@app.command()
def remove(
    name: GroupName, people: People, since: Since = None, until: Until = None, zone: Zone = "UTC"
) -> None:
    """Remove people from a group. What they did as members still counts in it."""
    _change(name, people, _instant(since, zone), _instant(until, zone), zone, is_added=False)


@app.command("list")
def list_groups(at: At = None, owner: Owner = None, zone: Zone = "UTC") -> None:
    """List the groups, with the number of members in each."""
    with client() as book:
        tables.print_rows(
            book.groups(at=_instant(at, zone), owner=resolve_owner(book, owner)),
            lambda it: {"members": it.members, "group": it.name},
            if_none="There is no group yet; an admin starts one with 'minutebook groups add'.",
        )


@app.command()
def members(
    name: Annotated[str | None, Argument(metavar="[GROUP]", help="By default, all.")] = None,
    at: At = None,
    history: Annotated[
        bool, Option("--history", help="List past and future memberships too.")
    ] = False,
    owner: Owner = None,
    zone: Zone = "UTC",
) -> None:
    """List the members of a group, or of every group."""

    def cells(row: "GroupMembership") -> dict[str, object]:
        return {
            "person": terminal.person(row.owner, row.owner_name),
            "since": _shown(row.since, zone),
            "until": _shown(row.until, zone) if row.until else "-",
            "group": row.group,
        }

    with client() as book:
        whose = resolve_owner(book, owner)
        rows = book.memberships(name, at=_instant(at, zone), owner=whose, history=history)
        tables.print_rows(
            rows, cells, if_none="There are no members; see 'minutebook groups list'."
        )


def _change(
    name: str,
    people: list[str],
    since: datetime | None,
    until: datetime | None,
    zone: str,
    *,
    is_added: bool,
) -> None:
    with client() as book:
        # Look everyone up first, so that one mistyped name changes nothing.
        found = {it.id: it for it in map(book.find_person, people)}
        if not is_added and all(it.name != name for it in book.groups()):
            raise errors.InvalidArgument(
                "No group has that name; 'minutebook groups list' shows them.", field="group"
            )
        send = book.add_to_group if is_added else book.remove_from_group
        for person in found.values():
            change = send(name, person.id, since=since, until=until)
            periods = [_period(it, zone) for it in change.memberships if it.group == name]
            said = f"is in {name} {', and '.join(periods)}" if periods else f"is not in {name}"
            note = "" if change.recorded else " Nothing changed."
            terminal.report(change, f"{terminal.person(person.id, person.name)} {said}.{note}")


def _period(row: "GroupMembership", zone: str) -> str:
    end = f" until {_shown(row.until, zone)}" if row.until else ""
    return f"from {_shown(row.since, zone)}{end}"


def _instant(typed: str | None, zone: str) -> datetime | None:
    from minutebook.domain.schedules import timetable

    in_zone = timetable.zone(zone)
    return None if typed is None else time_parser.parse(typed, datetime.now(UTC), in_zone)


def _shown(instant: datetime, zone: str) -> str:
    from minutebook.domain.schedules import timetable

    with suppress(OverflowError):  # The first and the last day that exist do so only in UTC.
        instant = instant.astimezone(timetable.zone(zone))
    return instant.strftime("%Y-%m-%d %H:%M %Z")
