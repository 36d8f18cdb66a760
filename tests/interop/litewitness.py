"""litewitness, with an ssh-agent of its own that holds a new key."""

import re
import shlex
import signal
import socket
import tempfile
from pathlib import Path

from infra.service import HOST, LocalService, free_port, run
from tests.interop.peers import program
from tests.processes import wait_until


class _Agent(LocalService):
    _READY = "SSH_AUTH_SOCK"
    _STOP = _CRASH = signal.SIGKILL

    def _prepare(self):
        pass

    def _command(self):
        return [program("ssh-agent"), "-D", "-a", self.directory / "agent"]


class Litewitness(LocalService):
    _READY = "listening"
    _STOP = _CRASH = signal.SIGKILL

    def __init__(self, name):
        super().__init__(Path(tempfile.mkdtemp(prefix="minutebook-witness-")))
        self.name, self.port = f"witness.example/{name}", free_port()
        self.url = f"http://{HOST}:{self.port}"
        self._agent = _Agent(Path(tempfile.mkdtemp(prefix="minutebook-agent-")))
        self._socket = self._agent.directory / "agent"

    @property
    def key(self):
        return re.search(r"vkey=(\S+)", self.log.read_text())[1].strip('"')

    def tell(self, commands):
        """Runs the commands that `audit witnesses` prints."""
        for command in commands:
            name, *words = shlex.split(command.replace("DATABASE", "witness.db"))
            run([program(name), *words], cwd=self.directory)

    def close(self):
        super().close()
        self._agent.close()

    def _prepare(self):
        alone = {"HOME": str(self.directory), "SSH_AUTH_SOCK": str(self._socket)}
        options = {"cwd": self.directory, "env": alone}
        self._agent.start()
        run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", "key"], **options)
        run([program("ssh-add"), "key"], **options)
        self._fingerprint = run([program("ssh-keygen"), "-lf", "key.pub"], **options).split()[1]

    def _command(self):
        return [
            *(program("litewitness"), "-name", self.name, "-db", "witness.db"),
            *("-ssh-agent", self._socket, "-key", self._fingerprint),
            *("-listen", f"{HOST}:{self.port}"),
        ]

    def _launch(self):
        super()._launch()
        wait_until(self._accepts)  # It logs its address just before it listens.

    def _accepts(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0
