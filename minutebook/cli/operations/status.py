"""`minutebook projections`, `stream`, `store` and `doctor`.

These commands open the store directly, with a server's settings, and not through a gateway.
"""

import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from minutebook.cli.common import group, interrupt_on_sigterm, options
from minutebook.cli.output import terminal
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.host.settings import Settings
    from minutebook.host.store import Store
    from minutebook.projections.engine.builder import Builder

projections = group("See, query, compare, rebuild and repair the read models.")
stream = group("Work with the Kafka topic.")
store = group("Work with the log's database.")

Names = Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Default: all of them.")]
_QUIET_SECONDS = 2


@projections.command()
def status() -> None:
    """Show how far each read model has got, and the streams that it has parked."""
    from minutebook.host.monitoring import progress

    with _opened() as opened:
        for name, builder in opened.builders.items():
            lag, lanes, count, parked = progress.of_model(opened.log.database, builder.tables)
            if options.json:
                rows = [row._asdict() for row in parked]
                rest = {"lanes": lanes, "parked_count": count, "parked": rows}
                terminal.print_json({"name": name, **lag._asdict(), **rest})
                continue
            behind = f"{lag.lag_events:,} behind, for {lag.lag_seconds:,.1f} s"
            trouble = f", {terminal.counted(count, 'parked stream')}" if count else ""
            terminal.say(
                f"{name:<11} position {lag.position:,}, "
                f"{behind if lag.lag_events else 'up to date'}{trouble}"
            )
            for row in parked:
                terminal.say(f"  {row.stream_id} at version {row.version}: {row.error}")


@projections.command()
def rebuild(names: Names = None) -> None:
    """Rebuild read models beside the live ones, then switch. Queries keep working meanwhile."""
    from minutebook.host.monitoring import progress
    from minutebook.projections.engine import rebuild as rebuilding

    interrupt_on_sigterm()
    with _opened() as opened:
        for name, builder in _chosen(opened, names).items():
            show_progress(name, rebuilding.rebuild(builder, opened.log))
            lag, _, parked, _ = progress.of_model(opened.log.database, builder.tables)
            trouble = f", but parked streams: {parked}" if parked else ""
            terminal.report(
                {"name": name, "position": lag.position, "parked_count": parked},
                f"{name} is rebuilt to position {lag.position:,}{trouble}.",
            )


@projections.command()
def retry(
    names: Names = None,
    stream_id: Annotated[
        str, Option("--stream", metavar="ID", help="Only streams with this id or id prefix.")
    ] = "",
) -> None:
    """Apply the events of parked streams again. Fix what made them fail first."""
    stuck, tried = None, 0
    with _opened() as opened:
        for name, builder in _chosen(opened, names).items():
            for id_ in builder.parked_streams(stream_id.strip().lower()):
                still, tried = builder.retry(id_), tried + 1
                outcome = (
                    f"parked at version {still.version}: {still.error}" if still else "applied"
                )
                row = {"name": name, "stream_id": id_, "error": still.error if still else None}
                terminal.report(row, f"{name:<11} {id_} is {outcome}")
                if still:
                    stuck = errors.StreamParked(projection=name, stream_id=id_)
    if stuck:
        raise stuck
    if not (tried or options.json):
        print("No such stream is parked." if stream_id else "No stream is parked.")


@projections.command()
def drop_search() -> None:
    """Remove the search and actions indexes. Any process with search enabled rebuilds them."""
    from minutebook.host.store import INDEXES, remove, tables_of

    with _opened(read_models=False) as opened:
        for index in INDEXES:
            remove(tables_of(index, store_settings(), opened.views, opened.log.database))
    terminal.report({"name": "search", "dropped": True}, "The search index is gone.")


@stream.command()
def backfill(
    topic: Annotated[str, Option(metavar="NAME", help="Created if it does not exist.")],
    first: Annotated[int, Option("--from", metavar="POSITION", min=1)] = 1,
    last: Annotated[
        int | None, Option("--to", metavar="POSITION", min=1, help="The log's end by default.")
    ] = None,
) -> None:
    """Republish the log to a separate topic, for a consumer that needs events Kafka has dropped."""
    from minutebook.host.monitoring import progress
    from minutebook.stream import relay

    settings = store_settings()
    with _opened(read_models=False) as opened:
        log, target = opened.log, settings.topic(topic)
        head = log.rows.last_position()
        if topic == settings.kafka_topic or progress.of_relay(log.database, topic).partitions:
            raise errors.InvalidArgument(
                f"A relay publishes to {topic}, so its consumers would drop old events; "
                "name another topic."
            )
        if not first <= (through := min(last or head, head)):
            raise errors.InvalidArgument(f"--from is past --to, or past the log's end at {head}.")
        # A consumer can switch to the live topic only if both partition the streams the same way.
        if in_use := progress.of_relay(log.database, settings.kafka_topic).partitions:
            target = replace(target, partitions=in_use)
        done = relay.backfill(log.rows, target, first - 1, through)
        show_progress(topic, ((at - first + 1, through - first + 1) for at in done))
    terminal.report(
        {"topic": topic, "from": first, "to": through},
        f"Positions {first:,} to {through:,} are in {topic}.",
    )


@store.command()
def copy(
    to: Annotated[
        str | None, Option(metavar="URL", help="An empty database; database_url by default.")
    ] = None,
) -> None:
    """Copy the home's log into PostgreSQL, with every position and hash unchanged."""
    from minutebook.connections.server_file import running_server
    from minutebook.host.home import COPIED_FILE, LOG_FILE
    from minutebook.host.monitoring import log_monitor
    from minutebook.host.operations.postgres_role import owns_log
    from minutebook.store.backups.copy_to_postgres import copy_log
    from minutebook.store.database import schema
    from minutebook.store.database.postgres import Postgres
    from minutebook.store.database.sqlite import Sqlite

    settings = store_settings(any_store=True, database_url=to)
    if not settings.database_url:
        raise errors.Misconfigured("Name the database with --to or database_url.")
    if not (file := settings.home / LOG_FILE).exists():
        raise errors.Misconfigured(f"There is no {file} to copy.")
    if running_server(settings.home):
        raise errors.Misconfigured(
            "Stop the home's server first, or its later writes would not be copied."
        )
    setting = "--to" if to else "database_url"
    source, target = Sqlite(file, durable=True), Postgres(settings.database_url, setting)
    with closing(source), closing(target):
        target.check()
        for database in (source, target):
            schema.migrate(database, schema.migrations(database.dialect))
        log_monitor.guard(settings, source)
        if not owns_log(target):
            raise errors.Misconfigured(f"To copy, {setting} must name the role that owns the log.")
        show_progress("rows", copy_log(source, target))
        [(position,)] = target.rows("SELECT coalesce(max(position), 0) FROM events")
    (settings.home / COPIED_FILE).touch(mode=0o600)
    terminal.report(
        {"position": position},
        f"The database has the log up to position {position:,}, and its hashes match.\n"
        "Set database_url, and give every process this home's master key. "
        "If the home has a signing key and checkpoints, give those to the jobs role. "
        "The home's log.db is no longer needed.",
    )


def doctor() -> None:
    """Check the settings, the databases, the master key and Kafka, and name what is wrong."""
    from minutebook.host.doctor.checks import examine

    failed = []
    for finding in examine(store_settings(any_store=True)):
        terminal.report(
            finding._asdict(), f"{finding.status:<9}{finding.check:<12} {finding.detail}"
        )
        failed += [finding.check] * (finding.status == "failed")
    if failed:
        raise errors.Misconfigured(f"These checks failed: {', '.join(dict.fromkeys(failed))}.")


def store_settings(*, any_store: bool = False, database_url: str | None = None) -> "Settings":
    from minutebook.host.home import LOG_FILE
    from minutebook.host.settings import Settings

    settings = Settings.load(options.home, server=options.server, database_url=database_url)
    if not (any_store or settings.database_url or (settings.home / LOG_FILE).exists()):
        raise errors.Misconfigured(
            f"This command works on the store itself, but {settings.home} holds no store. "
            "Pass a server's --home, or set database_url."
        )
    return settings


@contextmanager
def _opened(*, read_models: bool = True) -> Iterator["Store"]:
    from minutebook.host.store import opened

    with opened(store_settings(), read_models=read_models) as found:
        yield found


def _chosen(opened: "Store", names: list[str] | None) -> dict[str, "Builder"]:
    if unknown := [name for name in names or () if name not in opened.builders]:
        raise errors.InvalidArgument(
            f"There is no read model {unknown[0]!r}; there are {', '.join(opened.builders)}."
        )
    return {name: opened.builders[name] for name in names or opened.builders}


def show_progress(what: str, steps: Generator[tuple[int, int], None, None]) -> None:
    """Show a progress bar. Without a terminal, print a line for each 10% of a slow job."""
    from rich.progress import Progress

    console, told, began = terminal.console(stderr=True), 0, time.monotonic()
    # The steps may print results, which must go to standard output and not through the bar.
    hidden = not console.is_terminal or (options.json and terminal.console().is_terminal)
    bar = Progress(console=console, transient=True, disable=hidden, redirect_stdout=False)
    with closing(steps), bar:
        task = bar.add_task(what)
        for done, total in steps:
            bar.update(task, completed=done, total=total)
            in_lines = not console.is_terminal and time.monotonic() - began >= _QUIET_SECONDS
            if in_lines and told < (tenths := 10 * done // total) < 10:
                terminal.complain(f"{what}: {done:,} of {total:,}")
                told = tenths
