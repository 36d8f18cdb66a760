"""`minutebook retention`, `cleanup` and `store health`."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from minutebook.cli.abbreviations import AnyId, completed, widest_owner
from minutebook.cli.common import client, group, options
from minutebook.cli.operations.status import store_settings
from minutebook.cli.output import terminal
from minutebook.cli.output.terminal import local
from minutebook.cli.privacy.erasure import Yes, confirm
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook import Client
    from minutebook.api.retention import Cleanup, MinimumRetention

app = group("Delete what the retention policy has expired.")
minimum = group("Set how long every record must be kept.")

_POLL_SECONDS = 0.2
_STALLED_SECONDS = 30
_TABLES = ("events", "contents", "blob_chunks", "keys")


@minimum.command("set")
def set_minimum(
    days: Annotated[
        int, Option("--minimum-days", metavar="N", min=0, help="The days to keep; 0 for none.")
    ],
    yes: Yes = False,
) -> None:
    """Set the tenant's minimum retention. Within it, a delete only hides.

    Shortening it needs confirmation, because what was deleted may then be destroyed.
    """
    with client() as book:
        if days < (before := book.minimum_retention().days):
            confirm(f"Shorten it from {before:,} days, and destroy what it no longer keeps?", yes)
        _print_minimum(book.set_minimum_retention(days))


@minimum.command()
def show() -> None:
    """Show the tenant's minimum retention."""
    with client() as book:
        _print_minimum(book.minimum_retention())


@app.command()
def plan() -> None:
    """List what a cleanup would delete, and print the token for 'cleanup run'. Changes nothing."""
    with client() as book:
        found = book.plan_cleanup()
    if options.json:
        return terminal.print_json(found)
    if found.no_policy:
        return terminal.say(
            "There is no retention policy, so nothing expires. Add one to minutebook.toml, such as "
            "max_age_days under [retention.main]. A running server needs a restart to apply it."
        )
    for it in found.sessions:
        owner = terminal.person(it.owner, it.owner_name)
        terminal.say(f"{it.id}  {it.kind:<10}{terminal.local(it.updated_at)}  {owner}")
    more = ", and a later cleanup would delete more" * found.more
    terminal.say(
        f"{terminal.counted(len(found.sessions), 'session')} would be deleted{more}. "
        f"Protected: {found.running:,} running, {found.held:,} held"
        + (f", {found.retained:,} within the minimum retention." if found.retained else ".")
    )
    if found.sessions:
        terminal.say(f"To go ahead: minutebook cleanup run {found.plan_token}")


@app.command()
def run(
    token: Annotated[str, Argument(help="The token that 'cleanup plan' printed.")],
    wait: Annotated[bool, Option(help="Wait until the cleanup ends or stalls.")] = True,
) -> None:
    """Start a planned cleanup. The jobs role carries it out, even if this command exits."""
    with client() as book:
        cleanup, moved_at = book.start_cleanup(token), time.monotonic()
        while wait and not cleanup.ended_at and time.monotonic() - moved_at < _STALLED_SECONDS:
            time.sleep(_POLL_SECONDS)
            if (now := book.cleanup(cleanup.id)) != cleanup:
                cleanup, moved_at = now, time.monotonic()
    _print(cleanup)


@app.command()
def status(cleanup_id: AnyId) -> None:
    """Show how far a cleanup has got."""
    with client() as book:
        _print(book.cleanup(_whole_id(book, cleanup_id)))


@app.command()
def cancel(cleanup_id: AnyId) -> None:
    """Stop a cleanup. What it has deleted stays deleted."""
    with client() as book:
        _print(book.cancel_cleanup(_whole_id(book, cleanup_id)))


def health() -> None:
    """Show the log's size, the retention policy and each tenant's last cleanup."""
    from minutebook.commands.privacy import cleanups
    from minutebook.domain.privacy.erasure import ERASING
    from minutebook.domain.session.lifecycle import DELETED
    from minutebook.host.store import open_log

    settings = store_settings()
    log = open_log(settings)
    with closing(log.database) as database:
        rows = {name: database.rows(f"SELECT count(*) FROM {name}")[0][0] for name in _TABLES}
        size = database.size_bytes()
        kept, erasing = (len(log.claims.holders_in(scope)) for scope in (DELETED, ERASING))
        last = [it for name in cleanups.tenants(log) if (it := cleanups.latest(log, name))]
    policy = {kind: keep.model_dump(exclude_none=True) for kind, keep in settings.retention.items()}
    rules = [f"{kind} {k}={v}" for kind, keep in policy.items() for k, v in keep.items()]
    hours = settings.retention_every_hours
    lines = [
        f"Log: {size / 1e6:,.1f} MB; " + ", ".join(f"{n:,} {name}" for name, n in rows.items()),
        f"Deleted, but kept for a fork, a hold or the record: {kept:,}.",
        f"Erasures under way: {erasing:,}.",
        f"Retention: {', '.join(rules) or 'off'}"
        + (f"; swept every {hours} h" if hours else "; swept only on request") * bool(rules),
        *([f"{it.tenant}: {_described(it)}" for it in last] or ["No cleanup has run."]),
    ]
    row = {"bytes": size, **rows, "deleted_with_key": kept, "erasures_under_way": erasing}
    row |= {"retention": policy, "retention_every_hours": hours}
    terminal.report(
        row | {"last_cleanups": [it.model_dump(mode="json") for it in last]}, "\n".join(lines)
    )


def _whole_id(book: "Client", given: str) -> str:
    return completed(given, _cleanup_ids(book), errors.CleanupNotFound)


def _cleanup_ids(book: "Client") -> Iterator[str]:
    owner, cursor, more = widest_owner(book), None, True
    while more:
        page = book.read_log(owner=owner, types=["cleanup.started"], after=cursor, page_size=1000)
        yield from (event.stream_id for event in page.events)
        cursor, more = page.cursor, page.more


def _print_minimum(found: "MinimumRetention") -> None:
    text = "There is no minimum retention."
    if found.set_at:
        text = f"The minimum retention is {terminal.counted(found.days, 'day')}, "
        text += f"since {local(found.set_at)}."
    terminal.report(found, text)


def _print(cleanup: "Cleanup") -> None:
    terminal.report(cleanup.model_dump(mode="json"), _described(cleanup))


def _described(cleanup: "Cleanup") -> str:
    state = (
        "was cancelled" if cleanup.cancelled else "is done" if cleanup.ended_at else "is running"
    )
    done = f"{cleanup.deleted:,} of {cleanup.planned:,} deleted"
    return f"Cleanup {cleanup.id}, started {local(cleanup.started_at)}, {state}: {done}."
