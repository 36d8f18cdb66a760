"""Opens the log and its read models, on the database that the settings name."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass

from minutebook.domain import errors
from minutebook.host import home
from minutebook.host.lifecycle.plugin_projections import plugin_projections
from minutebook.host.monitoring import log_monitor
from minutebook.host.settings import Settings
from minutebook.host.startup.signing import checkpoint_folder, log_of
from minutebook.projections.actions import projection as actions
from minutebook.projections.engine import checkpoints, unused_tables
from minutebook.projections.engine.builder import Builder
from minutebook.projections.engine.projection import Build, Projection, Tables
from minutebook.projections.engine.rebuild import discard_abandoned
from minutebook.projections.engine.sqlite_tables import ModelFile
from minutebook.projections.inventory import projection as inventory
from minutebook.projections.search import projection as search
from minutebook.projections.secrets import projection as secrets
from minutebook.projections.transcript import projection as history
from minutebook.projections.usage import projection as usage
from minutebook.store.database import Database, schema
from minutebook.store.database.sqlite import Sqlite
from minutebook.store.log.event_log import Log, system_micros
from minutebook.store.recovery.seen_events import SeenEvent

PROJECTIONS = (
    inventory.PROJECTION,
    history.PROJECTION,
    search.PROJECTION,
    usage.PROJECTION,
    actions.PROJECTION,
    secrets.PROJECTION,
)
INDEXES = (search.PROJECTION, actions.PROJECTION)
"""The read models that hold digests of content, which the setting `search` switches off."""
_logger = logging.getLogger("minutebook")


@dataclass(frozen=True)
class Store:
    log: Log
    views: Database
    """The database whose notifications announce commits to the read models."""
    builders: dict[str, Builder]

    def seen_events(self) -> Iterator[SeenEvent]:
        """Yield each read model's last events, which may have survived a loss in the log."""
        for builder in self.builders.values():
            with suppress(errors.MinutebookError), builder.tables.read() as tx:
                for position, leaf_hash in checkpoints.all_marks(tx):
                    yield SeenEvent("seen", leaf_hash, position, system_micros())


@contextmanager
def opened(settings: Settings, *, read_models: bool = True) -> Iterator[Store]:
    log = open_log(settings)
    with closing(log.database), around(log, settings, read_models=read_models) as store:
        yield store


@contextmanager
def around(log: Log, settings: Settings, *, read_models: bool) -> Iterator[Store]:
    with ExitStack() as exits:
        views = log.database
        wanted = wanted_projections(settings) if read_models else []
        if not settings.database_url:
            if read_models:
                _prune_if_alone(settings, log.database)
            exits.enter_context(home.in_use(settings))
        if settings.views_database_url:
            views = exits.enter_context(closing(views_database(settings)))
        builders = {}
        off = [each for each in PROJECTIONS if read_models and each not in wanted]
        for projection in wanted + off:
            tables = tables_of(projection, settings, views, log.database)
            exits.callback(tables.close)
            if projection in wanted:
                builders[projection.name] = Builder(projection, tables, log)
                builders[projection.name].open()
                discard_abandoned(builders[projection.name], log.database)
            elif views.dialect == "sqlite":
                remove(tables)
            elif "projector" in settings.roles and tables.exists():
                # An index that nobody maintains would keep the words of sessions deleted later.
                raise errors.Misconfigured(
                    "search is off in this process, but the cluster has a search index. To switch "
                    "search off, stop every process that has it on, and run "
                    "'minutebook projections drop-search'."
                )
        if read_models and "projector" in settings.roles:
            for build in leftovers_of(settings, views, log.database):
                where = {"projection": build.name, "shape": build.shape}
                _logger.warning("leftover_read_model", extra=where)
        yield Store(log, views, builders)


def remove(tables: Tables) -> None:
    tables.remove()
    tables.beside().remove()


def wanted_projections(settings: Settings) -> list[Projection]:
    """The enabled projections, including those of plugins. Compare them only by name and shape."""
    built_in = [each for each in PROJECTIONS if settings.search or each not in INDEXES]
    return built_in + plugin_projections(settings, PROJECTIONS)


def leftovers_of(settings: Settings, views: Database, log: Database) -> list[Build]:
    """Find tables of plugins that are not enabled, and of other versions of a projection."""
    with closing(tables_of(PROJECTIONS[0], settings, views, log)) as any_model:
        return unused_tables.leftovers(any_model, [*PROJECTIONS, *wanted_projections(settings)])


def _prune_if_alone(settings: Settings, log: Database) -> None:
    """Remove leftover tables, unless another process is running, whose plugins may use them."""
    if found := leftovers_of(settings, log, log):
        with suppress(BlockingIOError), home.in_use(settings, alone=True):
            unused_tables.remove(found)


def open_log(settings: Settings) -> Log:
    database = open_database(settings)
    try:
        return Log(database, home.master_key(settings, database))
    except BaseException:
        database.close()
        raise


def open_database(settings: Settings, *, serves: bool = False) -> Database:
    """Open, create or migrate the log's database. Refuses a log that has lost events."""
    database = log_database(settings, primary=True)
    try:
        refuse_if_lost(settings, database)
        schema.migrate(database, schema.migrations(database.dialect))
        log_monitor.guard(settings, database, serves=serves)
    except BaseException:
        database.close()
        raise
    return database


def refuse_unless_migrated(settings: Settings) -> None:
    """Refuse a log that needs migrating, since that would lock out an older running release."""
    with closing(log_database(settings)) as database:
        if not schema.is_current(database):
            raise errors.Misconfigured(
                "The log lacks this release's migrations, and this command does not apply them. "
                "Copy the store, run 'minutebook migrate' on the copy, then run this command there."
            )


def refuse_if_lost(settings: Settings, database: Database) -> None:
    """Refuse an empty store if the checkpoint folder shows that a log existed.

    Starting a new log there would hide the loss and block a restore.
    """
    if schema.has_events(database):
        return
    if settings.database_url and (settings.home / home.LOG_FILE).exists():
        return  # The folder belongs to the home's log, which may be about to be copied.
    # Check for events again: another process may have just created both the log and the folder.
    if log_of(folder := checkpoint_folder(settings)) and not schema.has_events(database):
        raise errors.Misconfigured(
            f"The store has no log, but {folder.path} shows that a log existed. Put the log back, "
            "or run 'minutebook store restore FILE'. To begin a new log, move that folder away."
        )


def log_database(settings: Settings, *, primary: bool = False) -> Database:
    if settings.views_database_url and not settings.database_url:
        raise errors.Misconfigured("views_database_url needs database_url to be set too.")
    if settings.database_url:
        return _postgres(settings.database_url, "database_url", primary=primary)
    if (marker := settings.home / home.COPIED_FILE).exists():
        raise errors.Misconfigured(
            f"This home's log was copied to PostgreSQL. Set database_url, or remove {marker} to "
            "go on with the local log, which will then diverge from the copy."
        )
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return Sqlite(settings.home / home.LOG_FILE, durable=True)


def views_database(settings: Settings) -> Database:
    if settings.views_database_url:
        return _postgres(settings.views_database_url, "views_database_url", primary=True)
    return log_database(settings)


def tables_of(projection: Projection, settings: Settings, views: Database, log: Database) -> Tables:
    if views.dialect == "sqlite":
        return ModelFile(projection, home.views_folder(settings))
    from minutebook.projections.engine.postgres_tables import ModelSchema

    return ModelSchema(projection, views, schema.origin(log))


def _postgres(url: str, setting: str, *, primary: bool) -> Database:
    from minutebook.store.database.postgres import Postgres  # Slow to import, so only on demand.

    database = Postgres(url, setting, primary=primary)
    database.check()
    return database
