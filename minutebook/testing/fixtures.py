"""The pytest plugin. Pytest loads it wherever Minutebook is installed, so its imports are lazy."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from minutebook.client.blocking import Client
    from minutebook.testing.cases import CaseRun
    from minutebook.testing.server import ThrowawayServer

_CASE = "minutebook_case"


@pytest.fixture
def minutebook_config() -> str:
    """The text of the server's minutebook.toml. Override or parametrize this fixture."""
    return ""


@pytest.fixture
def minutebook_server(
    minutebook_config: str, monkeypatch: pytest.MonkeyPatch
) -> Iterator["ThrowawayServer"]:
    """A private server for this test. `Client()` and the CLI find it through the environment."""
    from minutebook.testing.server import throwaway_server, without_settings

    for name in os.environ.keys() - without_settings().keys():
        monkeypatch.delenv(name)
    with throwaway_server(minutebook_config) as server:
        monkeypatch.setenv("MINUTEBOOK_HOME", str(server.home))
        monkeypatch.setenv("MINUTEBOOK_SERVER", server.grpc)
        monkeypatch.setenv("MINUTEBOOK_TOKEN", server.token)
        yield server


@pytest.fixture
def minutebook_client(minutebook_server: "ThrowawayServer") -> Iterator["Client"]:
    """A client of `minutebook_server`, with the operator's token."""
    with minutebook_server.client() as client:
        yield client


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line(
        "markers", f"{_CASE}(path): run the test for the case in this file, or each in this folder"
    )


def pytest_generate_tests(metafunc: "pytest.Metafunc") -> None:
    if not (marker := metafunc.definition.get_closest_marker(_CASE)):
        return
    from minutebook.cases.files import find_cases

    if _CASE not in metafunc.fixturenames or len(marker.args) != 1:
        pytest.fail(f"The mark {_CASE} takes one path, and needs the fixture {_CASE}.", False)
    top = metafunc.definition.path.parent / marker.args[0]
    paths = find_cases(top)
    ids = [it.stem if it == top else it.relative_to(top).with_suffix("").as_posix() for it in paths]
    metafunc.parametrize(_CASE, paths, ids=ids, indirect=True)


@pytest.fixture
def minutebook_case(request: pytest.FixtureRequest, minutebook_client: "Client") -> "CaseRun":
    """A case from the test's mark. The agent's session is checked against it when the test ends."""
    from minutebook.testing.cases import CaseRun

    if not hasattr(request, "param"):
        pytest.fail(f'Name the cases with @pytest.mark.{_CASE}("FILE_OR_FOLDER").', False)
    return CaseRun(Path(request.param), minutebook_client)


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Runs after a test that raised nothing, so that a divergence is a failure and not an error."""
    __tracebackhide__ = True
    if (run := getattr(item, "funcargs", {}).get(_CASE)) and not run.is_checked:
        run.check()
