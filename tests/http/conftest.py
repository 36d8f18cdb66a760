import pytest

from tests.http.web import Web
from tests.runner.rig import AGENT, rigged

APP = "https://app.example.com"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    settings = {"cors_origins": [APP], "http_hosts": ["book.example", "*.books.example"]}
    settings["failed_sign_ins_per_minute"] = 0
    quick = {"HEARTBEAT_SECONDS": 0.2, "CREDENTIAL_SECONDS": 0.2}
    harnesses = {"it": {"command": AGENT}}
    with rigged(
        tmp_path_factory.mktemp("http"), limits=quick, harnesses=harnesses, **settings
    ) as it:
        yield it


@pytest.fixture
def api(rig):
    with Web(rig.server, rig.server.token, "/v1") as web:
        yield web


@pytest.fixture
def session(api):
    return "/sessions/" + api.post("/sessions", json={"title": "First"}).json()["session"]["id"]
