"""The conformance suite for a database: checks that the log's invariants hold on it."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from minutebook.domain import errors
from minutebook.domain.events import Change, Claim
from minutebook.domain.messages import TextPart
from minutebook.domain.session.events import MessageAppended, MessageContent, SessionCreated
from minutebook.store.database import Database, schema
from minutebook.store.database.postgres import Postgres
from minutebook.store.database.sqlite import Sqlite
from minutebook.store.keys.sealing import KEY_BYTES, Key, MasterKey
from minutebook.store.log.commit_batch import Placed, Write
from minutebook.store.log.commit_conditions import Idempotency
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.owner_directory import caller_for
from minutebook.store.proofs.log_verification import Verification
from minutebook.testing.rules import at_once, require, rule

_WRITERS, _APPENDS_EACH = 4, 10
_PAGE_EVENTS = 1000


def check_store(store: str | os.PathLike[str] | Callable[[], Database]) -> None:
    """Checks a store: a PostgreSQL URL, a SQLite path, or a function that opens a connection.

    Raises `RuleBroken`. The store must be empty. Discard it afterwards, as logs cannot be emptied.
    """
    connect = store if callable(store) else _connector(store)
    with closing(connect()) as database:
        if isinstance(database, Postgres):
            database.check()
        if schema.has_events(database):
            raise errors.Misconfigured(
                "The store already has a log. check_store writes events that can never be "
                "removed, so give it an empty database."
            )
    with ExitStack() as exits:
        with rule("migration"):
            bench = _Bench(connect, exits)
        for name, check in _RULES.items():
            with rule(name):
                check(bench)


def _connector(where: str | os.PathLike[str]) -> Callable[[], Database]:
    if isinstance(where, str) and ("://" in where or "=" in where):
        return partial(Postgres, where, "The store's URL")
    if (path := Path(where)).is_dir() or not path.parent.is_dir():
        raise errors.Misconfigured(
            f"{path} is a folder, or its folder does not exist. "
            "Name a new file in an existing folder."
        )
    return partial(Sqlite, path, durable=True)


class _Bench:
    """Each of `logs` simulates a process: they share the store, but no connection or cache."""

    def __init__(self, connect: Callable[[], Database], exits: ExitStack) -> None:
        self._connect, self._exits = connect, exits
        self._master = MasterKey(os.urandom(KEY_BYTES))
        self.reopen()
        self._caller = caller_for(self.log, "conformance", "minutebook.testing", "check_store")

    def reopen(self) -> None:
        self._exits.close()
        self.logs = []
        for _ in range(_WRITERS):
            database = self._exits.enter_context(closing(self._connect()))
            schema.migrate(database, schema.migrations(database.dialect))
            self.logs.append(Log(database, self._master))
        self.log = self.logs[0]

    def start(self, key: Key) -> UnitOfWork:
        pending = UnitOfWork(self._caller)
        pending.start(key, self._master, Change(SessionCreated(kind="main")))
        return pending

    def stream(self) -> Key:
        require(self.commit(self.start(key := Key.generate())) == [True], "An append was refused.")
        return key

    def say(self, key: Key, version: int, text: str, *claims: Claim) -> UnitOfWork:
        pending, content = UnitOfWork(self._caller), MessageContent(parts=[TextPart(text=text)])
        facts = MessageAppended(message_id=f"m{version}", role="user")
        pending.extend(key, version, [Change(facts, content, claims=claims)])
        return pending

    def commit(self, *group: UnitOfWork, by: int = 0) -> list[bool]:
        """Commits the writes in one transaction, and returns whether each was stored."""
        log = self.logs[by]
        writes = [
            Write([*map(log.mapper.to_stored_event, it.drafts)], it.conditions) for it in group
        ]
        return [isinstance(outcome, Placed) for outcome in log.commit(writes)]

    def texts(self, key: Key) -> list[str]:
        log = self.logs[-1]
        contents = map(log.open, log.stream(key.id, types=[MessageAppended.type]))
        parts = [it.parts[0] for it in contents if isinstance(it, MessageContent)]
        return [part.text for part in parts if isinstance(part, TextPart)]

    def rows(self) -> dict[str, list[object]]:
        tables = ("events", "contents", "keys", "claims", "idempotency")
        database = self.logs[-1].database
        return {
            it: [*map(tuple, database.rows(f"SELECT * FROM {it} ORDER BY 1, 2"))] for it in tables
        }


def _atomic_appends(bench: _Bench) -> None:
    key, new = bench.stream(), Key.generate()
    before = bench.rows()
    both = bench.start(new)
    both.drafts += bench.say(key, 5, "stale").drafts
    require(bench.commit(both) == [False], "A write to two streams, one stale, was accepted.")
    require(bench.rows() == before, "A refused write left something behind.")

    good = bench.say(key, 1, "good", Claim("conformance", "atomic"))
    good.conditions.idempotency = Idempotency(b"atomic", b"payload")
    bad = bench.say(key, 2, "bad")
    # The stream's key is already stored. Only the database can refuse a second copy.
    bad.conditions.new_keys = bench.start(key).conditions.new_keys
    with suppress(errors.MinutebookError):
        bench.commit(good, bad)
    require(bench.rows() == before, "A transaction that failed part way left something behind.")
    with suppress(InterruptedError), bench.log.database.write() as tx:
        tx.execute("INSERT INTO claims VALUES ('conformance', 'abandoned', NULL)")
        tx.execute("SELECT 1").fetchall()
        raise InterruptedError
    require(bench.rows() == before, "A transaction that was abandoned left something behind.")
    require(bench.commit(good) == [True], "A write was refused after a failed transaction.")
    require(bench.texts(key) == ["good"], "Another process cannot read an acknowledged write.")


def _version_conflicts(bench: _Bench) -> None:
    key = bench.stream()
    versions = {"first": 1, "behind": 1, "ahead": 3, "second": 2}
    bench.commit(*(bench.say(key, version, text) for text, version in versions.items()))
    require(
        bench.texts(key) == ["first", "second"],
        "A stale write was stored, or it made a valid write in the same batch fail.",
    )
    winner = _race(bench, lambda n: bench.say(key, 3, str(n)), "one version")
    require(bench.texts(key)[2:] == [str(winner)], "The stream does not hold the winner's event.")


def _gapless_positions(bench: _Bench) -> None:
    keys, start = [bench.stream() for _ in bench.logs], bench.log.rows.head().position

    def write_and_follow(n: int) -> None:
        seen = start
        for version in range(1, _APPENDS_EACH + 1):
            stored = bench.commit(bench.say(keys[n], version, str(version)), by=n)
            require(stored == [True], "A write was refused, though its stream had no other writer.")
            for event in bench.logs[n].read(seen, _PAGE_EVENTS):
                seen += 1
                require(event.position == seen, f"A reader met a gap at position {seen}.")

    at_once(_WRITERS, write_and_follow)
    events, last = bench.log.read(0, _PAGE_EVENTS), start + _WRITERS * _APPENDS_EACH
    require([it.position for it in events] == [*range(1, last + 1)], "Positions are missing.")
    times = [event.recorded_at for event in events]
    require(times == sorted(times), "Recorded time goes back.")
    for key in keys:
        versions = [event.version for event in events if event.stream_id == key.id]
        require(versions == [*range(1, _APPENDS_EACH + 2)], "A stream's events are out of order.")


def _claims(bench: _Bench) -> None:
    keys, claim = [bench.stream() for _ in bench.logs], Claim("conformance", "name")
    holder = keys.pop(_race(bench, lambda n: bench.say(keys[n], 1, "mine", claim), "one claim"))
    require(
        bench.log.claims.holders([claim]) == {claim: holder.id},
        "The winning stream is not stored as the claim's holder.",
    )
    # A database that compares text loosely would take these for the same claim.
    for version, near in enumerate([Claim("other", "name"), Claim(claim.scope, "NAME")], start=1):
        stored = bench.commit(bench.say(keys[0], version, "near", near))
        require(stored == [True], "Two different claims were treated as the same.")
    release = bench.say(holder, 2, "yours")
    release.conditions.releases = [(claim.scope, holder.id)]
    stored = bench.commit(release, bench.say(keys[1], 1, "mine now", claim))
    require(stored == [True, True], "A claim that was released cannot be taken.")


def _idempotency(bench: _Bench) -> None:
    keys, once = [bench.stream() for _ in bench.logs], Idempotency(b"\x00\xffkey", b"payload")

    def attempt(n: int) -> UnitOfWork:
        pending = bench.say(keys[n], 1, "once")
        pending.conditions.idempotency = once
        return pending

    winner = keys[_race(bench, attempt, "one idempotency key")]
    first, head = bench.log.remembered(once.digest), bench.log.rows.head()
    receipt = (once.fingerprint, winner.id, 2, 2, head.position)
    require(first == receipt, "The first write's receipt is not remembered.")


def _immutability(bench: _Bench) -> None:
    before = bench.rows()
    for verb, statement in {
        "update": "UPDATE events SET recorded_at = 0 WHERE position = 1",
        "delete": "DELETE FROM events WHERE position = 1",
    }.items():
        with suppress(errors.MinutebookError), bench.log.database.write() as tx:
            tx.execute(statement)
        require(bench.rows() == before, f"The database let a statement {verb} an event.")


def _durability(bench: _Bench) -> None:
    bench.commit(bench.say(key := bench.stream(), 1, "kept"))
    before = bench.rows()
    bench.reopen()
    require(bench.rows() == before, "The store is not as it was before it was closed.")
    require(bench.texts(key) == ["kept"], "Content cannot be read after reopening.")
    for _ in Verification(bench.log.database, []).run():
        pass
    require(bench.commit(bench.say(key, 2, "more")) == [True], "An append failed after reopening.")


def _race(bench: _Bench, write: Callable[[int], UnitOfWork], prize: str) -> int:
    won = at_once(_WRITERS, lambda n: bench.commit(write(n), by=n)[0])
    require(sum(won) == 1, f"Of {_WRITERS} writers that raced for {prize}, {sum(won)} won.")
    return won.index(True)


_RULES = {
    "atomic_appends": _atomic_appends,
    "version_conflicts": _version_conflicts,
    "gapless_positions": _gapless_positions,
    "claims": _claims,
    "idempotency": _idempotency,
    "immutability": _immutability,
    "durability": _durability,
}
