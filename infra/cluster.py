"""Minutebook's own processes as a cluster on this machine, for demos, tests and benchmarks."""

import json
import os
import secrets
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from infra.service import HOST, LocalService, free_port

COMMAND = (sys.executable, "-m", "minutebook")


class Node(LocalService):
    """One `minutebook serve`, in a home that it shares with no other."""

    _READY = '"event": "ready"'
    _STOP = signal.SIGTERM
    _CRASH = signal.SIGKILL

    def __init__(self, directory: Path, roles: str, environment: dict[str, str]) -> None:
        super().__init__(directory)
        self.roles = roles
        self.grpc, self.http = f"{HOST}:{free_port()}", f"{HOST}:{free_port()}"
        self._environment = environment | {"MINUTEBOOK_HOME": str(directory)}

    def logged(self, event: str) -> list[dict[str, Any]]:
        """The lines with this name since the last start."""
        lines = []
        for line in self._output().splitlines():
            with suppress(ValueError):
                lines.append(json.loads(line))
        return [line for line in lines if line["event"] == event]

    def _prepare(self) -> None:
        self.directory.mkdir(mode=0o700, exist_ok=True)

    def _command(self) -> Sequence[str]:
        return [*COMMAND, "serve", "--roles", self.roles, "--grpc", self.grpc, "--http", self.http]

    def _options(self) -> dict[str, Any]:
        return {"env": self._environment}


class Cluster:
    """Its nodes share keys, a token, a checkpoint folder and the settings, and end with it."""

    def __init__(self, directory: Path, **settings: object) -> None:
        self.token = secrets.token_hex(32)
        self.nodes: list[Node] = []
        self._directory = directory
        directory.mkdir(mode=0o700, exist_ok=True)
        files = {"master_key_file": secrets.token_hex(32), "token_file": self.token}
        files["signing_key_file"] = secrets.token_hex(32)
        for name, secret in files.items():
            (directory / name).touch(mode=0o600)
            (directory / name).write_text(secret)
        paths = {name: directory / name for name in (*files, "checkpoint_folder")}
        self.variables = _variables(paths | settings)

    def environment(self, **settings: object) -> dict[str, str]:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("MINUTEBOOK_")}
        home = {"HOME": str(self._directory)}
        return inherited | home | self.variables | _variables(settings)

    def start(self, roles: str, **settings: object) -> Node:
        directory = self._directory / f"node-{len(self.nodes) + 1}"
        self.nodes.append(Node(directory, roles, self.environment(**settings)))
        return self.nodes[-1].start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.close()


def _variables(settings: dict[str, Any]) -> dict[str, str]:
    return {f"MINUTEBOOK_{name.upper()}": str(value) for name, value in settings.items()}
