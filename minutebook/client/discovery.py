"""`server.json`, through which a home's running server is found.

The server holds a lock on the file for as long as it lives. The system drops the lock when the
process dies, however it dies, so a file that was left behind is known without trying its port.
"""

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

FILE_NAME = "server.json"


class Address(NamedTuple):
    server: str
    token: str


def running_server(home: Path) -> Address | None:
    with suppress(OSError), (home / FILE_NAME).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            announced = json.load(file)
            return Address(announced["grpc"], announced["token"])
    return None


@contextmanager
def announcing(home: Path, *, grpc: str, http: str, token: str) -> Iterator[None]:
    path = home / FILE_NAME
    descriptor, draft = tempfile.mkstemp(dir=home, prefix=".server-")
    with os.fdopen(descriptor, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump({"grpc": grpc, "http": http, "token": token, "pid": os.getpid()}, file)
        file.flush()
        Path(draft).replace(path)
        try:
            yield
        finally:
            # A second server on this home may have announced itself since.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    path.unlink()
