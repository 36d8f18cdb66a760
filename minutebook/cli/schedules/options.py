"""What people type to name or define a schedule, and how it becomes a request."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from minutebook.cli.common import resolve
from minutebook.cli.runs.run_options import Limits, run_limits
from minutebook.domain import errors, time_parser

if TYPE_CHECKING:
    from minutebook import Client

_ID_LENGTH = 36
# Or a short name, once its schedule is gone, would soon match another's id.
_LEAST_PREFIX = 4

Which = Annotated[
    str, Argument(metavar="SCHEDULE", help="Its name, or at least 4 characters of its id.")
]


@dataclass
class Definition:
    """The options that `create` and `update` share."""

    cron: Annotated[
        str | None, Option(metavar="EXPR", help="Such as '30 9 * * MON-FRI', or '@daily'.")
    ] = None
    timezone: Annotated[
        str | None,
        Option(metavar="TZ", help="An IANA zone, such as Europe/Berlin; UTC by default."),
    ] = None
    at: Annotated[
        str | None,
        Option(
            metavar="TIME", help="Once, instead of --cron. In the schedule's zone, or else local."
        ),
    ] = None
    harness: Annotated[
        str | None, Option(metavar="NAME", help="Needed unless runners offer exactly one.")
    ] = None
    workspace: Annotated[str | None, Option(metavar="NAME", help="One that a runner has.")] = None
    mode: Annotated[
        Literal["plan", "default", "accept_edits"] | None,
        Option(help="Plan by default; the others allow changes."),
    ] = None
    model: Annotated[str | None, Option(metavar="NAME", help="One that the harness offers.")] = None
    reasoning_effort: Annotated[
        str | None, Option("--effort", metavar="NAME", help="The reasoning effort.")
    ] = None
    limits: Limits = None
    timeout_seconds: Annotated[
        int | None,
        Option("--timeout", metavar="SECONDS", help="From the fire, time in the queue included."),
    ] = None
    max_fires: Annotated[int | None, Option(metavar="N", help="Finish after so many fires.")] = None
    misfire: Annotated[
        Literal["catch_up", "skip"] | None,
        Option(help="For slots that were missed: one late fire (the default), or none."),
    ] = None
    overlap: Annotated[
        bool | None, Option("--overlap/--no-overlap", help="Fire while an earlier fire is going.")
    ] = None
    retries: Annotated[
        int | None, Option(metavar="N", help="For --at: tries after a failed run.")
    ] = None
    retry_seconds: Annotated[
        int | None, Option(metavar="SECONDS", help="The first wait, 60 by default. It doubles.")
    ] = None
    carry_result: Annotated[
        bool | None,
        Option("--carry-result/--no-carry-result", help="Give each fire the last answer."),
    ] = None
    origin_session_id: Annotated[
        str | None, Option("--origin", metavar="ID", help="A session that is sent each result.")
    ] = None


def definition(book: "Client", typed: Mapping[str, Any], own_zone: str = "UTC") -> dict[str, Any]:
    """`typed` holds a command's parameters, which are named as the client names them."""
    from minutebook.api.options import ScheduleChanges

    given = {name: typed[name] for name in ScheduleChanges.__annotations__ if name in typed}
    origin = given["origin_session_id"]
    chosen_before = None if own_zone == "UTC" else own_zone  # UTC is also what no choice leaves.
    given |= {
        "at": instant(given["at"], given["timezone"] or chosen_before),
        "limits": run_limits(given["limits"]),
        "origin_session_id": origin and resolve(book, origin),
    }
    return {name: value for name, value in given.items() if value is not None}


def instant(typed: str | None, timezone: str | None) -> datetime | None:
    """One with no offset is in the zone, or with no zone is local."""
    from minutebook.domain.schedules.timetable import zone

    if typed is None:
        return None
    where = None if timezone is None else zone(timezone)
    return time_parser.parse(typed, datetime.now(UTC), where, looking_back=False)


def schedule_id(book: "Client", given: str) -> str:
    """A name wins over an id that begins alike."""
    try:
        return str(book.get_schedule(name=given).id)
    except errors.ScheduleNotFound:
        if len(prefix := given.strip().lower()) < _LEAST_PREFIX:
            raise
    if len(prefix) == _ID_LENGTH:
        return prefix
    found = list(islice(book.schedules(id_prefix=prefix), 2))
    if not found and book.identity().role in ("admin", "auditor"):
        found = list(islice(book.schedules(id_prefix=prefix, owner="*"), 2))
    if not found:
        raise errors.ScheduleNotFound
    if found[1:]:
        raise errors.AmbiguousId("Several schedules have an id that starts so; give more of it.")
    return str(found[0].id)
