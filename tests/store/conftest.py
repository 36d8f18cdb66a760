"""The contract suite takes its store from `backend`. A new backend adds a class and a parameter."""

import pytest

from minutebook.store import schema
from minutebook.store.database import Database
from minutebook.store.directory import caller_for
from minutebook.store.log import Log
from minutebook.store.sealing import MasterKey
from tests.store.writing import MASTER_SECRET, Clock, Writer


class Sqlite:
    def __init__(self, folder):
        self.path = folder / "log.db"
        self._opened = []

    def migrations(self):
        return schema.migrations()

    def connect(self):
        self._opened.append(Database(self.path, durable=True))
        return self._opened[-1]

    def close(self):
        for database in self._opened:
            database.close()


BACKENDS = {"sqlite": Sqlite}


@pytest.fixture(params=BACKENDS)
def backend(request, tmp_path):
    store = BACKENDS[request.param](tmp_path)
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
