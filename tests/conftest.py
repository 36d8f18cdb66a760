import gc
import os
import signal
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings

from minutebook import Client
from minutebook.cli.common import collect_garbage_less
from minutebook.domain import limits
from minutebook.importers import agent_folders
from tests.cli.conftest import cli  # noqa: F401
from tests.cluster.conftest import cluster_of, exits  # noqa: F401
from tests.operating.conftest import configure, new_role  # noqa: F401
from tests.processes import Server
from tests.projections.conftest import fresh_store, store  # noqa: F401

# Some tests use grpcio in this process, and its fork handlers would abort PostgreSQL's launch.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

pytest.register_assert_rewrite("tests.runner.contract", "tests.runner.rig")
pytest_plugins = ["tests.fork_server", "tests.services", "tests.workers"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Every module and test stays to the end, so no collection of garbage need look at them."""
    gc.freeze()
    collect_garbage_less()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test has a scratch HOME, and a Minutebook home that does not exist yet."""
    for name in [name for name in os.environ if name.startswith(("MINUTEBOOK_", "AWS_"))]:
        monkeypatch.delenv(name)
    # Without credentials, AWS's library would ask the cloud's metadata address for some.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in agent_folders.VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MINUTEBOOK_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def lower(monkeypatch):
    """Gives named limits other values in this process, so that a test can reach them quickly."""

    def lower(**values):
        for name, value in values.items():
            monkeypatch.setattr(limits, name, replace(getattr(limits, name), value=value))

    return lower


@pytest.fixture
def book(home):
    """A client that runs the embedded stack in this process."""
    with Client() as client:
        yield client


@pytest.fixture
def servers(home):
    """Starts servers, by default on the test's home, and kills those that are left."""
    started = []

    def start(*arguments, home=home, **options):
        started.append(Server(home, **options))
        return started[-1].start(*arguments)

    yield start
    for server in started:
        server.stop(signal.SIGKILL)


@pytest.fixture
def server(servers):
    return servers()
