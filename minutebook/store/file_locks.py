"""Locks on files and folders, which are released when their process ends."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from minutebook import process_forks
from minutebook.domain import errors
from minutebook.domain.failures import from_os_error

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.0002, 0.005


@contextmanager
def try_lock(path: Path, seconds: float = 0) -> Iterator[bool]:
    """Yield whether the lock was taken within `seconds`. A missing file is created."""
    try:
        lock = process_forks.LockFile(path)
    except OSError as error:
        raise from_os_error(error) from error
    with lock:
        deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE_SECONDS
        while not (taken := _take(lock.fileno())) and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        yield taken


@contextmanager
def locked(path: Path, seconds: float) -> Iterator[None]:
    with try_lock(path, seconds) as taken:
        if not taken:
            raise errors.Overloaded
        yield


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
