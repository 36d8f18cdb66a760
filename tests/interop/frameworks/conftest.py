import signal
from itertools import count

import pytest

from minutebook import Client
from tests.processes import Server

_people = count()


@pytest.fixture(scope="package")
def shared_server(tmp_path_factory):
    running = Server(tmp_path_factory.mktemp("frameworks") / "home").start()
    yield running
    running.stop(signal.SIGKILL)


@pytest.fixture
def admin(shared_server):
    with shared_server.client() as client:
        yield client


@pytest.fixture
def newcomer(shared_server, admin):
    """Makes the client of a member who has no sessions yet."""
    clients = []

    def make():
        token = admin.create_token(f"person-{next(_people)}").secret
        clients.append(Client(shared_server.grpc, token))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


@pytest.fixture
def book(newcomer):
    return newcomer()
