from contextlib import closing, contextmanager
from itertools import count

import pytest

from minutebook.domain import errors
from minutebook.store.database import schema
from minutebook.store.database.sqlite import Sqlite
from minutebook.testing import RuleBroken, check_store


def test_sqlite_conforms(tmp_path):
    check_store(tmp_path / "log.db")


def test_postgres_conforms_and_is_then_not_empty(database_url):
    check_store(database_url)
    with pytest.raises(errors.Misconfigured, match="already has a log"):
        check_store(database_url)


def test_a_store_in_use_is_refused_and_left_alone(book, home):
    book.create_session()
    before = book.server_info()
    with pytest.raises(errors.Misconfigured, match="already has a log"):
        check_store(home / "log.db")
    assert book.server_info() == before


def broken_rule(connect):
    with pytest.raises(RuleBroken) as broken:
        check_store(connect)
    return broken.value.rule


def dropping(table, when):
    return f"CREATE TRIGGER t BEFORE INSERT ON {table} WHEN {when} BEGIN SELECT RAISE(IGNORE); END;"


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        ("DROP TRIGGER events_are_never_updated;", "immutability"),
        ("DROP TRIGGER events_are_never_deleted;", "immutability"),
        (dropping("claims", "true"), "claims"),
        (dropping("idempotency", "true"), "idempotency"),
        (dropping("events", "NEW.version = 4"), "version_conflicts"),
        (dropping("events", "NEW.version = 11"), "gapless_positions"),
    ],
)
def test_a_damaged_schema_breaks_its_rule(tmp_path, damage, rule):
    with closing(Sqlite(tmp_path / "log.db", durable=False)) as database:
        schema.migrate(database, schema.migrations())
        with database.write() as tx:
            database.run_script(tx, damage)
    assert broken_rule(lambda: Sqlite(tmp_path / "log.db", durable=False)) == rule


def test_a_store_without_transactions_is_not_atomic(tmp_path):
    class Hasty(Sqlite):
        @contextmanager
        def write(self):
            with self.change() as tx:
                yield tx

    assert broken_rule(lambda: Hasty(tmp_path / "log.db", durable=False)) == "atomic_appends"


def test_a_store_that_is_gone_once_it_is_closed_is_not_durable(tmp_path):
    numbers, in_use = count(), {"path": tmp_path / "log.db"}

    class Forgetful(Sqlite):
        def close(self):
            super().close()
            in_use["path"] = tmp_path / f"{next(numbers)}.db"

    assert broken_rule(lambda: Forgetful(in_use["path"], durable=False)) == "durability"
