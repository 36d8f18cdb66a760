"""Whatever uses `store` runs on SQLite and on PostgreSQL."""

import os
import sqlite3
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import psycopg
import pytest

from minutebook import Client
from minutebook.wire import merkle
from minutebook.wire.leaves import leaf_hash
from tests.api.calls import user
from tests.compatibility.conftest import kept  # noqa: F401
from tests.projections.conftest import book as book

LARGE = "A large tool result. " * 50_000


class Administrator:
    """Has raw SQL, and has taken the triggers off."""

    def __init__(self):
        self.home = Path(os.environ["MINUTEBOOK_HOME"])
        self.url = os.environ.get("MINUTEBOOK_DATABASE_URL")
        if self.url:
            self.connection = psycopg.connect(self.url, autocommit=True)
            self.sql("SET search_path = minutebook")
            self.sql("ALTER TABLE events DISABLE TRIGGER USER")
        else:
            self.connection = sqlite3.connect(self.home / "log.db", isolation_level=None)
            for (name,) in self.sql("SELECT name FROM sqlite_schema WHERE type = 'trigger'"):
                self.sql(f"DROP TRIGGER {name}")

    def sql(self, statement, *values):
        cursor = self.connection.execute(
            statement.replace("?", "%s") if self.url else statement, values
        )
        return cursor.fetchall() if cursor.description else None

    def change(self, table, column, position, how):
        [(value,)] = self.sql(f"SELECT {column} FROM {table} WHERE position = ?", position)
        self.sql(f"UPDATE {table} SET {column} = ? WHERE position = ?", how(value), position)

    def swap(self, one, other):
        for table in ("events", "contents"):
            for old, new in ((one, 10**6), (other, one), (10**6, other)):
                self.sql(f"UPDATE {table} SET position = ? WHERE position = ?", new, old)

    def recompute_leaves(self):
        rows = self.sql(
            "SELECT epoch, position, recorded_at, envelope, content_digest"
            " FROM events JOIN epochs ON number = epoch_number ORDER BY position"
        )
        leaves = [leaf_hash(*row[:3], sha256(row[3]).digest(), row[4]) for row in rows]
        for row, leaf in zip(rows, leaves, strict=True):
            self.sql("UPDATE events SET leaf_hash = ? WHERE position = ?", leaf, row[1])
        return leaves

    def recompute_everything(self):
        """Leaves nothing in the database that remembers the true history."""
        update = "UPDATE tree_nodes SET hash = ? WHERE level = ? AND number = ?"
        merkle.Frontier().extend(
            self.recompute_leaves(), lambda level, n, node: self.sql(update, node, level, n)
        )
        self.sql("DELETE FROM signer")

    @contextmanager
    def undoing(self):
        """Puts the rows back afterwards, which is much quicker than making another store."""
        tables = ("events", "contents", "keys", "blobs", "blob_chunks", "tree_nodes", "signer")
        for table in tables:
            self.sql(f"CREATE TEMP TABLE kept_{table} AS SELECT * FROM {table}")
        yield
        self.sql("BEGIN")
        for table in tables:
            self.sql(f"DELETE FROM {table}")
            self.sql(f"INSERT INTO {table} SELECT * FROM kept_{table}")
            self.sql(f"DROP TABLE kept_{table}")
        self.sql("COMMIT")

    def close(self):
        self.connection.close()


class History(NamedTuple):
    """40 events: the owner, the session, 37 messages of which one has a blob, and a fork."""

    session: str
    fork: str
    checkpoint: Path
    key: str


@pytest.fixture
def history(store, tmp_path):
    with Client() as book:
        session = book.create_session("Refund").id
        book.append(session, [user(LARGE), *(user(f"Message {n}") for n in range(36))])
        fork = book.fork_session(session, at_version=5).id
        signed = book.checkpoint()
    (tmp_path / "held").write_text(signed.note)
    return History(session, fork, tmp_path / "held", signed.public_key)


@pytest.fixture
def admin(history):
    with closing(Administrator()) as administrator:
        yield administrator


@pytest.fixture(autouse=True)
def _no_read_models(monkeypatch):
    """Nothing here queries one, and creating their tables would be most of each test's time."""
    monkeypatch.setenv("MINUTEBOOK_WRITE_ONLY", "true")
