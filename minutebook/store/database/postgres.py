"""The PostgreSQL implementation of `Database`. The log's tables are in the schema `minutebook`."""

import asyncio
import re
import time
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from minutebook import process_forks
from minutebook.domain import errors, limits
from minutebook.store.database import Database, Holding, NextQuery, Transaction
from minutebook.store.database.poolers import refuse_transaction_pooler
from minutebook.store.database.postgres_pipeline import Connection

OLDEST_VERSION = 14
_LOCK_CLASS = int.from_bytes(b"mnbk")
_POLL_SECONDS = 0.5
_BUSY_NOTICES, _BUSY_GAP_SECONDS, _BUSY_POLL_SECONDS = 6, 0.01, 0.04
_CHECK_AGAIN_SECONDS = 0.05
_GRANT = "As the database's owner, run 'minutebook migrate --grant ROLE'."
# PostgreSQL has no code for EDQUOT or EFBIG, and its file layer reports them as internal errors.
_FILE_LAYER = ("md.c", "fd.c", "buffile.c", "slru.c")
# Without these a connection to a machine that has vanished would hang for hours.
_UNLESS_GIVEN = {
    "application_name": "minutebook",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
# Every statement has an index to use, so disable sequential scans. Otherwise a plan prepared while
# a table was small would keep scanning it until the next ANALYZE.
_ON_CONNECT = """
    SET search_path = minutebook;
    SET enable_seqscan = off;
    SET jit = off;
    SET tcp_keepalives_idle = 10;
    SET tcp_keepalives_interval = 5;
    SET tcp_user_timeout = 30000;
    SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '{lock}s';
    SET idle_in_transaction_session_timeout = '{silence}s';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
# A process that freezes while sending a commit or reading a result does not count as idle, so
# PostgreSQL would let it keep its locks forever.
_END_SILENT_HOLDERS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
      AND application_name = current_setting('application_name')
      AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
      AND query NOT LIKE 'COPY %' AND state_change < now() - ? * interval '1 second'
"""
_WAITS_FOR_STANDBY = """
    SELECT current_setting('synchronous_standby_names') != ''
       AND current_setting('synchronous_commit') != 'local'
       AND (NOT EXISTS (SELECT 1 FROM pg_stat_replication) OR EXISTS (
           SELECT 1 FROM pg_stat_activity
           WHERE wait_event = 'SyncRep' AND query_start < now() - ? * interval '1 second'
       ))
"""


class Postgres(Database):
    """The connection pool grows on demand, so no caller waits for a free connection."""

    dialect = "postgres"

    def __init__(self, url: str, setting: str = "database_url", *, primary: bool = False) -> None:
        """With `primary`, never connect to a standby, whose answers could be stale."""
        super().__init__()
        self.setting = setting
        self._options: dict[str, Any] = _UNLESS_GIVEN | _parsed(url, setting)
        self._options |= {"autocommit": True, "client_encoding": "UTF8"}
        if primary:
            self._options.setdefault("target_session_attrs", "primary")
        self._idle: list[Connection] = []
        self._own_pids: set[int] = set()
        self._closed = False

    def check(self) -> None:
        """Check the server at start-up. The error has driver details, meant for operators only."""
        try:
            [(version, encoding)] = self.rows(
                "SELECT current_setting('server_version_num')::int / 10000,"
                " current_setting('server_encoding')"
            )
        except errors.MinutebookError as error:
            if error.__cause__ is None:
                raise
            reason = str(error.__cause__).partition("\n")[0].removeprefix("connection failed: ")
            raise errors.Misconfigured(f"{self.setting}: {reason}") from None
        if version < OLDEST_VERSION or encoding != "UTF8":
            raise errors.Misconfigured(
                f"{self.setting} is PostgreSQL {version} with {encoding} encoding; "
                f"Minutebook needs {OLDEST_VERSION} or newer, with UTF8."
            )

    @contextmanager
    def peek(self) -> Iterator[Connection]:
        """Check access to the schema first: without it, the tables would just seem missing."""
        with self.connection() as tx:
            for (role,) in tx.execute(
                "SELECT current_user::text FROM pg_namespace"
                " WHERE nspname = 'minutebook' AND NOT has_schema_privilege(oid, 'USAGE')"
            ):
                raise errors.Misconfigured(
                    f"The role {quoted(role)} in {self.setting} has no access to the log. {_GRANT}"
                )
            yield tx

    @contextmanager
    def connection(self, *, checked: bool = True) -> Iterator[Connection]:
        self.memory_only.check()
        try:
            connection = self._take()
            try:
                if checked:
                    self._check_history(connection)
                yield connection
                connection.flush()
            finally:
                self._give_back(connection)
        except psycopg.Error as error:
            raise self._failure(error) from error

    @contextmanager
    def transaction(self, *begin: str) -> Iterator[Connection]:
        """Statements are pipelined, so an error may surface at a later one or at the commit."""
        with self.connection() as tx:
            for statement in begin:
                tx.execute(statement)
            yield tx
            tx.execute("COMMIT")

    def read(self) -> AbstractContextManager[Connection]:
        return self.transaction("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    @contextmanager
    def write(self) -> Iterator[Connection]:
        # Use an advisory lock, because a table lock would also block vacuum. Each later statement
        # takes its own snapshot, and so sees everything that the last holder committed.
        with self.transaction("BEGIN", _LOCK_LOG) as tx:
            checks = [self.precondition(tx), self.history_check(tx)]
            yield tx
            for check in checks:
                check()

    async def write_at_once(self, sql: str, values: Sequence[bytes]) -> list[Any]:
        if not (connection := self._take_idle()):
            return []
        try:
            connection.execute_binary("BEGIN")
            # Planning would take longer than running, so keep one plan for batches of every size.
            connection.execute_binary(
                f"{_LOCK_LOG}, set_config('plan_cache_mode', 'force_generic_plan', true)"
            )
            answer = connection.execute_binary(sql, values)
            connection.execute_binary("COMMIT")
            await connection.flush_on_loop()
        except BaseException as error:
            self._discard(connection)
            if isinstance(error, psycopg.errors.UndefinedTable):
                return []  # A restore is under way, which the transaction's checks will report.
            if isinstance(error, psycopg.Error):
                raise await asyncio.to_thread(self._failure, error) from error
            raise
        self._give_back(connection)
        return answer.fetchall()

    def each_answer(self, next_query: NextQuery) -> Generator[list[Any], None, None]:
        with self.connection() as tx, suppress(GeneratorExit):
            rows = None
            while query := next_query(rows):
                answer = tx.execute(*query)
                if rows is not None:
                    tx.send()
                    yield rows
                rows = answer.fetchall()
            if rows is not None:
                yield rows

    def has_table(self, tx: Transaction, name: str) -> bool:
        sql = (
            "SELECT 1 FROM pg_tables"
            " WHERE schemaname = current_setting('search_path') AND tablename = ?"
        )
        return bool(tx.execute(sql, [name]).fetchall())

    def run_script(self, tx: Any, script: str) -> None:
        tx.script(script)

    @contextmanager
    def sole(self, duty: str) -> Iterator[Holding | None]:
        def holding() -> None:
            try:
                connection.script("SELECT")
            except psycopg.Error as error:
                raise errors.Unavailable(f"This process lost the {duty} lock.") from error

        with self.connection() as connection, connection.raw:
            connection.script(f"SET idle_session_timeout = '{limits.SILENCE_SECONDS.value}s'")
            [(taken,)] = connection.execute(f"SELECT pg_try_advisory_lock({lock_id(duty)})")
            yield holding if taken else None

    async def listen(self, channel: str, heard: Callable[[], object], *, own: bool = False) -> None:
        while True:
            with suppress(psycopg.Error):
                async with await psycopg.AsyncConnection.connect(**self._options) as listener:
                    process_forks.keep_from_children(listener)
                    await self._hear(listener, channel, heard, own)
            heard()
            await asyncio.sleep(_POLL_SECONDS)

    async def _hear(
        self,
        listener: psycopg.AsyncConnection[Any],
        channel: str,
        heard: Callable[[], object],
        own: bool,
    ) -> None:
        """Calls `heard` for each notification, or on a timer while they arrive very often.

        Each notice wakes a backend and this process, which would slow a busy log's writers.
        """
        streak = 0
        await listener.execute(f"LISTEN {channel}".encode())
        while True:
            heard()
            last = time.monotonic()
            async with aclosing(listener.notifies(timeout=_POLL_SECONDS)) as notices:
                async for notice in notices:
                    if own or notice.pid not in self._own_pids:
                        heard()
                    before, last = last, time.monotonic()
                    streak = streak + 1 if last - before < _BUSY_GAP_SECONDS else 0
                    if streak >= _BUSY_NOTICES:
                        break
                else:
                    streak = 0
            if streak:
                await listener.execute(f"UNLISTEN {channel}".encode())
                await asyncio.sleep(_BUSY_POLL_SECONDS)
                await listener.execute(f"LISTEN {channel}".encode())

    def waits_for_standby(self) -> bool:
        with self.connection(checked=False) as tx:
            return bool(
                tx.execute(_WAITS_FOR_STANDBY, [limits.STANDBY_SECONDS.value]).fetchone()[0]
            )

    def size_bytes(self) -> int:
        """The size of the log's tables, without any read model that shares the database."""
        sql = (
            "SELECT sum(pg_total_relation_size(oid)) FROM pg_class"
            " WHERE relnamespace = 'minutebook'::regnamespace AND relkind = 'r'"
        )
        return int(self.rows(sql)[0][0])

    def empty_wal(self) -> bool:
        """Do nothing: recycling PostgreSQL's WAL and dead rows is up to its operator."""
        return True

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._discard(self._idle.pop())

    def _take_idle(self) -> Connection | None:
        try:
            while (connection := self._idle.pop()).hung_up():
                self._discard(connection)
        except IndexError:
            return None
        return connection

    def _take(self) -> Connection:
        if idle := self._take_idle():
            return idle
        with process_forks.no_fork():
            connection = Connection(psycopg.connect(**self._options))
            process_forks.keep_from_children(connection.raw)
        seconds = {"lock": limits.LOCK_SECONDS.value, "silence": limits.SILENCE_SECONDS.value}
        try:
            refuse_transaction_pooler(connection.raw, self._options, self.setting)
            connection.script(_ON_CONNECT.format(**seconds))
        except BaseException:
            connection.raw.close()
            raise
        self._own_pids.add(connection.pid)
        return connection

    def _check_history(self, connection: Connection) -> None:
        """Run the history check, unless it passed on this connection a moment ago.

        A new connection may reach another server, so it is always checked. An open connection sees
        a loss only if the tables are restored, which takes longer than `_CHECK_AGAIN_SECONDS`.
        """
        if (now := time.monotonic()) - connection.checked_at > _CHECK_AGAIN_SECONDS:
            try:
                self.history_check(connection)()
            except psycopg.errors.UndefinedTable as error:
                raise errors.Unavailable from error
            connection.checked_at = now

    def _give_back(self, connection: Connection) -> None:
        try:
            reusable = connection.reset()
        except psycopg.Error:
            reusable = False
        if not reusable:
            return self._discard(connection)
        self._idle.append(connection)
        if self._closed:
            self.close()

    def _discard(self, connection: Connection) -> None:
        self._own_pids.discard(connection.pid)
        connection.raw.close()

    def _failure(self, error: psycopg.Error) -> errors.MinutebookError:
        """Returns the error to raise.

        If a wait for a lock timed out, it first disconnects any frozen process that may hold it.
        """
        if isinstance(error, psycopg.errors.LockNotAvailable):
            with suppress(errors.MinutebookError):
                self.rows(_END_SILENT_HOLDERS, [limits.SILENCE_SECONDS.value])
        return self._coded(error)

    def _coded(self, error: psycopg.Error) -> errors.MinutebookError:
        if error.diag.severity_nonlocalized == "PANIC":  # The commit may survive the crash.
            return errors.Unavailable()
        match error.sqlstate:
            case "53100":
                return errors.StorageFull()
            case "XX000" if error.diag.source_file in _FILE_LAYER:
                return errors.StorageFull()
            case "53300" | "55P03" | "57014" | "40001" | "40P01":
                return errors.Overloaded()
            case "XX001" | "XX002":
                return errors.StoreCorrupt(what="The PostgreSQL database")
            case "42501":
                return errors.Misconfigured(
                    f"The role in {self.setting} lacks a privilege. {_GRANT}"
                )
            case "25006" | "25P03":  # A standby, or a transaction that was silent for too long.
                return errors.Unavailable()
        # Class 54 means that the statement is too large for PostgreSQL, so a retry cannot help.
        if isinstance(error, psycopg.OperationalError) and (error.sqlstate or "")[:2] != "54":
            return errors.Unavailable()
        return errors.MinutebookError()


def lock_id(name: str) -> int:
    return _LOCK_CLASS << 32 | zlib.crc32(name.encode())


_LOCK_LOG = f"SELECT pg_advisory_xact_lock({lock_id('log')})"


def quoted(identifier: str) -> str:
    return psycopg.sql.Identifier(identifier).as_string()


def _parsed(url: str, setting: str) -> dict[str, Any]:
    """Parse the URL. The error never quotes it, since a malformed URL cannot be redacted."""
    with suppress(psycopg.Error, UnicodeError):
        parts = conninfo_to_dict(url)
        host, port, name = (str(parts.get(part, "")) for part in ("host", "port", "dbname"))
        # An unescaped @ or / moves part of the password into these, leaking it to DNS and errors.
        spilt = "@" in host or ("@" in name and name in url)
        if not spilt and re.fullmatch(r"[0-9,]*", port):
            return parts
    raise errors.Misconfigured(
        f"{setting} is not a URL like postgresql://USER:PASSWORD@HOST:5432/DATABASE. "
        "In a password, write @ as %40, / as %2F and % as %25."
    )
