import shutil
import sqlite3
from contextlib import closing

import pytest

from minutebook import Client
from tests.projections.entries import session_with, user

PAGE_BYTES = 4096


def record(text, home):
    with Client(home=home) as book:
        session_with(book, user(text))
        assert answers(book) == ([text], [text], [text])


def answers(book):
    hits = [hit.snippet for hit in book.search("marmot")]
    rows = list(book.sessions())
    texts = [message.text for row in rows for message in book.transcript(row.id, view="context")]
    return [row.title for row in rows], texts, hits


def overwrite_table(path, table):
    with closing(sqlite3.connect(path)) as connection:
        sql = "SELECT rootpage FROM sqlite_schema WHERE name = ?"
        [(page,)] = connection.execute(sql, [table]).fetchall()
    with path.open("r+b") as file:
        file.seek((page - 1) * PAGE_BYTES)
        file.write(b"\xff" * PAGE_BYTES)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"garbage " * 1000, lambda data: data[: len(data) // 2], lambda data: b""],
    ids=["overwritten", "truncated", "emptied"],
)
def test_files_that_cannot_be_opened_are_rebuilt(home, damage):
    record("marmot", home)
    for path in home.glob("views/*.db"):
        path.write_bytes(damage(path.read_bytes()))
    with Client() as book:
        assert answers(book) == (["marmot"], ["marmot"], ["marmot"])


@pytest.mark.parametrize("new", [[], ["stoat"]], ids=["found by a query", "found by a new event"])
@pytest.mark.parametrize(
    ("name", "table"),
    [("inventory", "sessions"), ("transcript", "messages"), ("search", "documents")],
)
def test_a_damaged_table_is_rebuilt(home, name, table, new):
    record("marmot", home)
    overwrite_table(*home.glob(f"views/{name}-*.db"), table)

    with Client() as book:
        for text in new:
            session_with(book, user(text))
        assert answers(book) == ([*new, "marmot"], [*new, "marmot"], ["marmot"])


def test_a_process_that_does_not_rebuild_never_answers_from_the_emptied_file(home):
    record("marmot", home)
    with Client() as book:
        assert answers(book) == (["marmot"], ["marmot"], ["marmot"])
        with closing(sqlite3.connect(*home.glob("views/transcript-*.db"))) as other:
            other.executescript("DELETE FROM messages; UPDATE checkpoints SET position = 0")
        assert answers(book) == (["marmot"], ["marmot"], ["marmot"])


def test_files_from_another_log_of_the_same_length_are_rebuilt(home, tmp_path):
    record("our marmot", home)
    record("their marmot", tmp_path / "other")
    shutil.rmtree(home / "views")
    shutil.copytree(tmp_path / "other" / "views", home / "views")
    with Client() as book:
        assert answers(book) == (["our marmot"], ["our marmot"], ["our marmot"])


def test_files_that_are_ahead_of_a_restored_log_are_rebuilt(home, tmp_path):
    record("marmot", home)
    shutil.copy(home / "log.db", tmp_path / "backup.db")
    with Client() as book:
        session_with(book, user("lost marmot"))
        assert answers(book)[0] == ["lost marmot", "marmot"]
    shutil.copy(tmp_path / "backup.db", home / "log.db")
    with Client() as book:
        assert answers(book) == (["marmot"], ["marmot"], ["marmot"])


def test_a_rebuild_by_one_process_serves_another_that_has_the_file_open(home):
    record("marmot", home)
    overwrite_table(*home.glob("views/transcript-*.db"), "messages")
    with Client() as bystander, Client() as finder:
        assert bystander.list_sessions().total == 1
        assert answers(finder) == (["marmot"], ["marmot"], ["marmot"])
        session_with(bystander, user("stoat"))
        assert answers(bystander) == (["stoat", "marmot"], ["stoat", "marmot"], ["marmot"])
