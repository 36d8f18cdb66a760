"""The pytest plugin. Pytest loads it wherever Minutebook is installed, so its imports are lazy."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from minutebook.client.blocking import Client
    from minutebook.testing.server import ThrowawayServer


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
