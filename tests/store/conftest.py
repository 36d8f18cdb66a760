"""The contract suite takes its store from `backend`."""

import pytest

from minutebook.store.database import schema
from minutebook.store.database.postgres import Postgres
from minutebook.store.database.sqlite import Sqlite
from minutebook.store.keys.sealing import MasterKey
from minutebook.store.log.event_log import Log
from minutebook.store.owner_directory import caller_for
from tests.store.writing import MASTER_SECRET, Clock, Writer


class Backend:
    def __init__(self, dialect, make):
        self._dialect = dialect
        self._make = make
        self._opened = []

    def migrations(self):
        return schema.migrations(self._dialect)

    def connect(self):
        self._opened.append(self._make())
        return self._opened[-1]

    def close(self):
        for database in self._opened:
            database.close()


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request, tmp_path):
    if request.param == "sqlite":
        store = Backend("sqlite", lambda: Sqlite(tmp_path / "log.db", durable=True))
    else:
        url = request.getfixturevalue("database_url")
        store = Backend("postgres", lambda: Postgres(url))
    yield store
    store.close()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def open_log(backend, clock):
    """Each call stands for another process: it shares the store and no cache."""

    def open_log(master_secret=MASTER_SECRET):
        database = backend.connect()
        schema.migrate(database, backend.migrations())
        return Log(database, MasterKey(master_secret), clock)

    return open_log


@pytest.fixture
def log(open_log):
    return open_log()


@pytest.fixture
def caller(log):
    return caller_for(log, tenant="acme", issuer="tests", subject="ada")


@pytest.fixture
def writer(log, caller):
    return Writer(log, caller)
