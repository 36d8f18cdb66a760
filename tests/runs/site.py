"""Gateway processes that share a store, and a clock that can be put forward."""

import sys

from tests.processes import Server

_WITH_CLOCK = """
import mmap, time, types

from minutebook.cli.main import main
from minutebook.domain import limits
from minutebook.store.log import event_log

with open({clock!r}, "rb") as file:
    ahead = memoryview(mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)).cast("Q")
event_log.time = types.SimpleNamespace(time_ns=lambda: time.time_ns() + ahead[0] * 10**9)
object.__setattr__(limits.POLL_SECONDS, "value", {poll_seconds!r})
main()
"""


class Site:
    """A poll of the first gateway hardly waits, and one of the second waits until it is woken."""

    def __init__(self, folder, environment, settings):
        self._folder, self._environment, self._ahead = folder, environment, 0
        self._clock = folder / "clock"
        self._clock.write_bytes(bytes(8))
        self.first = self._gateway(0.01, roles="gateway,projector,jobs", **settings)
        self.second = self._gateway(600, roles="gateway", approve_plans=True, **settings)
        self.operator = None

    def skip(self, seconds):
        self._ahead += seconds
        with self._clock.open("r+b") as file:
            file.write(self._ahead.to_bytes(8, sys.byteorder))

    def _gateway(self, poll_seconds, **settings):
        variables = {f"MINUTEBOOK_{name.upper()}": str(it) for name, it in settings.items()}
        script = _WITH_CLOCK.format(clock=str(self._clock), poll_seconds=poll_seconds)
        return Server(self._folder / "home", script=script, env=self._environment | variables)
