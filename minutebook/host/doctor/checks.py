"""The doctor's checks of the settings, the store and the keys. They create and change nothing."""

import difflib
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, closing

from minutebook.domain import errors
from minutebook.domain.failures import from_os_error
from minutebook.domain.store_events import retired, retirement_of
from minutebook.host import home, store
from minutebook.host.doctor.anchor_checks import examine_anchors
from minutebook.host.doctor.findings import STALLED_SECONDS, Finding, Findings
from minutebook.host.monitoring import progress
from minutebook.host.operations import recovery
from minutebook.host.settings import Settings
from minutebook.host.startup.signing import own_folder
from minutebook.projections.engine.projection import Projection, Reader
from minutebook.store.database import Database, schema
from minutebook.store.database.sqlite import Sqlite
from minutebook.store.keys.sealing import Key
from minutebook.store.log.event_log import Log, system_micros
from minutebook.store.log.rows import LogRows
from minutebook.store.proofs import refusals
from minutebook.store.proofs.checkpoints import Folder
from minutebook.store.recovery import history_check
from minutebook.store.recovery.ledger import Ledger

_PREFIX = "MINUTEBOOK_"


def examine(settings: Settings) -> Findings:
    yield from _variables()
    yield from guarded("tls", lambda: _tls(settings))
    if settings.server:
        yield from guarded("server", lambda: _server(settings))
    with ExitStack() as exits:
        found: list[Database] = []
        if not settings.server or settings.database_url:
            yield from guarded("log", lambda: _store(settings, exits, found))
        if settings.kafka_bootstrap:
            from minutebook.host.doctor.kafka_checks import examine_kafka

            yield from guarded("kafka", lambda: examine_kafka(settings, next(iter(found), None)))


def guarded(check: str, findings: Callable[[], Findings]) -> Findings:
    try:
        yield from findings()
    except errors.MinutebookError as error:
        yield Finding(check, "failed", str(error))
    except OSError as error:
        yield Finding(check, "failed", str(from_os_error(error)))


def _variables() -> Findings:
    """Warn about `MINUTEBOOK_*` variables that look like a misspelt setting.

    Other unknown names are ignored, because Kubernetes adds variables with the same prefix.
    """
    known = [name.upper() for name in Settings.model_fields]
    for variable in sorted(name for name in os.environ if name.startswith(_PREFIX)):
        name = variable.removeprefix(_PREFIX).upper()
        near = difflib.get_close_matches(name, known, n=1, cutoff=0.65)
        if near and name not in known and not re.search(r"^TEST_|(^|_)(SERVICE|PORT)(_|$)", name):
            detail = f"{variable} is not a setting. Did you mean {_PREFIX}{near[0]}?"
            yield Finding("settings", "warning", detail)


def _tls(settings: Settings) -> Findings:
    if tls := settings.server_tls():
        until = tls.pair.certificate.not_valid_after_utc
        yield Finding("tls", "ok", f"The certificate for {tls.name()} lasts until {until:%F}.")


def _server(settings: Settings) -> Findings:
    from minutebook import Client

    with Client(settings.server, settings.token, home=settings.home, timeout_seconds=5) as book:
        info = book.server_info()
    yield Finding("server", "ok", f"{settings.server} runs {info.build} and accepts the token.")


def _store(settings: Settings, exits: ExitStack, migrated: list[Database]) -> Findings:
    file = settings.home / home.LOG_FILE
    if not (settings.database_url or settings.views_database_url or file.exists()):
        store.refuse_if_lost(settings, Sqlite(file, durable=True))
        yield Finding("log", "ok", f"{settings.home} has no log yet; the first command creates it.")
        return
    database = exits.enter_context(closing(store.log_database(settings)))
    applied, known = schema.applied(database), len(schema.migrations(database.dialect))
    if applied > known:
        raise errors.StoreTooNew(found=applied, known=known)
    store.refuse_if_lost(settings, database)
    if applied < known:
        detail = f"The log has schema {applied} of {known}; run 'minutebook migrate'."
        yield Finding("log", "failed", detail)
        return
    [(head,)] = database.rows("SELECT coalesce(max(position), 0) FROM events")
    yield Finding("log", "ok", f"{database.dialect}, schema {applied}, position {head}.")
    migrated.append(database)
    yield from guarded("history", lambda: _history(settings, database))
    if not isinstance(database, Sqlite):
        yield from _postgres(database)
    if settings.database_url and file.exists() and not head:
        advice = "run 'minutebook store copy' to move it into the database while that is empty."
        yield Finding("home", "warning", f"{file} is not in use; {advice}")
    yield from guarded("master_key", lambda: _master_key(settings, database))
    yield from guarded("anchors", lambda: examine_anchors(settings, database))
    yield from guarded("read_models", lambda: _read_models(settings, database, exits))


def _history(settings: Settings, database: Database) -> Findings:
    folder = own_folder(settings, database)
    if refusal := refusals.standing(database, folder):
        yield Finding("signer", "failed", str(refusal))
    if loss := recovery.known_loss(settings, database):
        advice = "Run 'minutebook store recover'."
        if not loss.needs_operator:
            advice = "Start a server, which recovers the log, or run 'minutebook store recover'."
        yield Finding("history", "failed", f"{recovery.describe(database, loss)} {advice}")
    elif folder:
        yield from _ledger(folder, database)
        yield Finding("history", "ok", "The log has every event known to the checkpoint folder.")
    else:
        if not recovery.can_decide(settings, database):
            history_check.status(database).require_usable()
        yield Finding("history", "ok", "No process has reported a loss of events.")


def _ledger(folder: Folder, database: Database) -> Findings:
    oldest = Ledger(folder).oldest_uncopied(LogRows(database))
    is_writable = os.access(folder.path / "ledger", os.W_OK)
    if oldest and (system_micros() - oldest > STALLED_SECONDS * 10**6 or not is_writable):
        yield Finding(
            "ledger",
            "failed",
            "The ledger lacks some deletes or revocations, so a restore would undo them. Check "
            f"that a process with the jobs role is running and can write to {folder.path}.",
        )


def _postgres(database: Database) -> Findings:
    from minutebook.host.operations.postgres_role import can_alter_log

    [(role, fsync, standby, may_append, guards)] = database.rows("""
        SELECT current_user::text, current_setting('fsync') = 'on', pg_is_in_recovery(),
            has_table_privilege('events', 'INSERT'),
            (SELECT count(*) FROM pg_trigger
             WHERE tgrelid = 'events'::regclass AND tgenabled IN ('O', 'A'))
    """)
    if standby:
        yield Finding("log", "failed", "database_url names a standby; point it at the primary.")
    elif database.waits_for_standby():
        yield Finding("log", "failed", "Commits wait for an unreachable synchronous standby.")
    if not fsync:
        yield Finding("durability", "warning", "fsync is off, so a power cut can lose the log.")
    if guards < 2:
        yield Finding("log", "failed", "A trigger that protects the log is disabled or missing.")
    advice = "Run 'minutebook migrate --grant ROLE' as the owner, then run the services as ROLE."
    if not may_append:
        yield Finding("role", "failed", f"{role} cannot append to the log. {advice}")
    elif can_alter_log(database, role):
        yield Finding("role", "warning", f"{role} could alter the log. {advice}")
    else:
        yield Finding("role", "ok", f"{role} can append to the log and cannot alter it.")


def _master_key(settings: Settings, database: Database) -> Findings:
    if settings.key_provider:
        yield _key_provider(Log(database, home.master_key(settings, database)))
        return
    path = home.master_key_path(settings)
    some = database.rows("SELECT key_id FROM keys WHERE wrapped IS NOT NULL LIMIT 1")
    if not (some or path.exists()):
        advice = "The first process creates it; every other process needs a copy."
        yield Finding("master_key", "warning", f"There is no master key at {path}. {advice}")
        return
    Log(database, home.master_key(settings, database)).keys.check_masters()
    if path.stat().st_mode & 0o004:
        yield Finding("master_key", "warning", f"Every user of this machine can read {path}.")
    else:
        yield Finding("master_key", "ok", f"{path} holds this log's master key.")


def _key_provider(log: Log) -> Finding:
    log.keys.check_masters()
    trial = log.keys.master.wrap(Key.generate())
    log.keys.master.unwrap(trial)
    if log.claims.holders([retirement_of(trial.master_id)]):
        raise retired(trial.master_id)
    return Finding("master_key", "ok", f"The key provider wraps keys under {trial.master_id}.")


def _read_models(settings: Settings, log: Database, exits: ExitStack) -> Findings:
    wanted = store.wanted_projections(settings)
    if not (settings.database_url or (settings.home / "views").exists()):
        yield Finding("read_models", "ok", "Read models are built on first use.")
        return
    views = exits.enter_context(closing(store.views_database(settings)))
    if views.dialect == "postgres":
        from minutebook.host.operations.postgres_role import check_read_models

        check_read_models(views, schema.origin(log))
    for projection in wanted:
        with closing(store.tables_of(projection, settings, views, log)) as tables:
            if tables.exists():
                yield _read_model(projection, log, tables, settings)
            else:
                yield Finding(projection.name, "ok", "This read model is built on first use.")
    for build in store.leftovers_of(settings, views, log):
        risk = ", so it may hold deleted sessions' words" if build.is_from_plugin else ""
        yield Finding(
            "read_models",
            "warning",
            f"These settings do not maintain the read model {build.name} of shape {build.shape}"
            f"{risk}. Once no process uses it, run 'minutebook projections prune'.",
        )


def _read_model(
    projection: Projection, log: Database, tables: Reader, settings: Settings
) -> Finding:
    name = projection.name
    lag, _, parked, _ = progress.of_model(log, tables)
    if parked:
        return Finding(
            name, "failed", f"Parked streams: {parked}; see 'minutebook projections status'."
        )
    if lag.lag_events < 0:
        detail = "This read model has events that the log lacks; the next process rebuilds it."
        return Finding(name, "warning", detail)
    detail = f"At position {lag.position}, {lag.lag_events} behind."
    # Lag is harmless in embedded mode, where the next command brings the read model up to date.
    if lag.lag_seconds > STALLED_SECONDS and settings.database_url:
        from minutebook.host.doctor.stall_checks import examine_stall

        return examine_stall(settings, log, projection, tables)
    return Finding(name, "ok", detail)
