"""Makes `fork()` safe for a process that has clients open.

A child inherits its parent's memory and descriptors, but only the thread that forked. So a fork
waits until Minutebook's other threads are idle and hold no lock, and SQLite's connections are
closed first. The child then drops the parent's sockets and lock files, and starts afresh.
"""

# Import these first, so that our before-fork hook runs before theirs (such hooks run in reverse
# order of registration). Theirs take locks that our threads need in order to become idle.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, Self
from weakref import WeakKeyDictionary, WeakSet

import pydantic.main

from minutebook.domain import errors, limits

_HELD_BACK_SECONDS = 0.25
"""How long `enter` waits for a pending fork, which may itself be waiting for this thread."""


class HasDescriptor(Protocol):
    def fileno(self) -> int: ...


class _State:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.busy: dict[int, int] = {}
        """How many `no_fork` blocks each thread is in."""
        self.forking: set[int] = set()
        self.held = ExitStack()


_state = _State()
_forked_mid_work = False
_before: WeakKeyDictionary[object, Callable[[Any], object]] = WeakKeyDictionary()
_after: WeakKeyDictionary[object, Callable[[Any], object]] = WeakKeyDictionary()
_private: WeakSet[HasDescriptor] = WeakSet()


def enter() -> int:
    """Begins a `no_fork` block, and returns the thread id to pass to `leave`."""
    state, thread = _state, threading.get_ident()
    with state.lock:
        # Waiting releases the lock, which a thread that is about to fork must not do.
        if state.forking and thread not in state.busy and thread not in state.forking:
            state.changed.wait_for(lambda: not state.forking, _HELD_BACK_SECONDS)
        state.busy[thread] = state.busy.get(thread, 0) + 1
    return thread


def leave(thread: int) -> None:
    state = _state
    with state.lock:
        if (depth := state.busy.pop(thread, 1)) > 1:
            state.busy[thread] = depth - 1
        elif state.forking:
            state.changed.notify_all()


@contextmanager
def no_fork() -> Iterator[None]:
    """A fork in another thread waits for the end of this block, which must not `await`."""
    thread = enter()
    try:
        yield
    finally:
        leave(thread)


def before_fork(method: Any) -> None:
    """Registers a bound method (one per object) to run before a fork, if no `no_fork` is open."""
    with _state.lock:
        _before[method.__self__] = method.__func__


def in_child(method: Any) -> None:
    """Registers a bound method (one per object) to run in each child, straight after the fork."""
    with _state.lock:
        _after[method.__self__] = method.__func__


def keep_from_children(connection: HasDescriptor) -> None:
    """Points this descriptor at /dev/null in children, so they cannot use it or hold it open."""
    with _state.lock:
        _private.add(connection)


class LockFile:
    """A file or folder to `flock`. Forked children drop it, so they cannot keep the lock held."""

    def __init__(self, path: Path) -> None:
        with no_fork():
            flags = os.O_RDONLY | (0 if path.is_dir() else os.O_CREAT)
            self._descriptor = os.open(path, flags, 0o600)
            keep_from_children(self)

    def fileno(self) -> int:
        return self._descriptor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _state.lock:
            _private.discard(self)
            os.close(self._descriptor)


def abandon(*inherited: object) -> None:
    """Leaks the objects on purpose: finalising them would run the parent's clean-up in a child."""
    import ctypes

    for each in inherited:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))


def refuse_if_forked_mid_work() -> None:
    """Raises if this process was forked while a `no_fork` block was still open.

    SQLite would mistake the parent's locks for this process's own, and corrupt the file.
    """
    if _forked_mid_work:
        raise errors.Misconfigured(
            "This process cannot open a store. It was forked during its parent's work on a store, "
            f"which outlasted {limits.FORK_SECONDS.name}. Restart the process, or use a server."
        )


def _prepare() -> None:
    state, thread, seconds = _state, threading.get_ident(), limits.FORK_SECONDS.value
    state.lock.acquire()
    state.forking.add(thread)
    state.changed.wait_for(lambda: state.busy.keys() <= {thread}, seconds)
    if not state.busy:
        for owner, call in list(_before.items()):
            call(owner)
    # Hold pydantic's global lock too: any thread takes it to build a validator on first use.
    if (building := vars(pydantic.main).get("_rebuild_lock")) and building.acquire(timeout=seconds):
        state.held.callback(building.release)


def _resume_parent() -> None:
    _state.held.close()
    _state.forking.discard(threading.get_ident())
    _state.changed.notify_all()
    _state.lock.release()


def _start_child() -> None:
    global _state, _forked_mid_work
    parents, _state = _state, _State()
    parents.held.close()
    _forked_mid_work = _forked_mid_work or bool(parents.busy)
    if _private:
        # Replace rather than close each descriptor, or a later close could hit an unrelated file.
        null = os.open(os.devnull, os.O_RDWR)
        for each in list(_private):
            with suppress(Exception):  # Each type raises something else if already closed.
                os.dup2(null, each.fileno(), inheritable=False)
        os.close(null)
        _private.clear()
    for owner, call in list(_after.items()):
        call(owner)


os.register_at_fork(before=_prepare, after_in_parent=_resume_parent, after_in_child=_start_child)
