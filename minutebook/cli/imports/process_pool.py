"""Spreads a large import over processes, since threads would contend for the GIL.

The helper processes parse and write, leaving the parent free to build the read models.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from importlib import import_module
from itertools import islice
from multiprocessing.sharedctypes import Synchronized

from minutebook.cli.common import Options, client, collect_garbage_less, options, runs_here
from minutebook.domain import errors, limits
from minutebook.importers.files import Found
from minutebook.importers.import_order import families
from minutebook.importers.importer import Importer, OnProgress, in_groups
from minutebook.importers.reports import Report
from minutebook.importers.session_options import NO_OPTIONS, SessionOptions
from minutebook.process_memory import use_one_heap

WORTHWHILE_BYTES = 8 * limits.MIB
# The parent indexes about as fast as two helpers write, so a third would only use more memory.
_HELPERS = 2
_TASK_BYTES = 2 * limits.MIB
_QUEUED_TASKS = 64
_PROGRESS_SECONDS = 0.1

_importer: Importer
_done_bytes: "Synchronized[int]"


def is_worthwhile(files: Sequence[Found]) -> bool:
    return sum(found.size for found in files) >= WORTHWHILE_BYTES and (os.cpu_count() or 1) > 1


class Helpers:
    """The helper processes. Create them before this process opens a client or starts a thread.

    On Linux they are forks, which start at once and share the memory of the loaded modules. On
    other systems, some system libraries do not survive a fork.
    """

    def __init__(self, files: Sequence[Found], given: SessionOptions = NO_OPTIONS) -> None:
        self._tasks = list(in_groups(families(files), _TASK_BYTES))
        forking = sys.platform == "linux"
        if forking:
            if runs_here():
                import_module("minutebook.host.embedded")
            use_one_heap()
            gc.freeze()  # A collection writes to every object, which would unshare its page.
        context = multiprocessing.get_context("fork" if forking else "spawn")
        self._done_bytes = context.Value("q")
        self._pool = ProcessPoolExecutor(
            min(_HELPERS, len(self._tasks)), context, _start, (options, given, self._done_bytes)
        )
        self._pool.submit(os.getpid)  # The first task starts the processes.

    def stop(self) -> None:
        # Killing is safe: an import can stop at any point, and the next one resumes from there.
        for helper in multiprocessing.active_children():
            helper.kill()
        self._pool.shutdown(cancel_futures=True)

    def run(self, on_progress: OnProgress) -> Iterator[Report]:
        """Imports the files, as `Importer.run_all` does, and then stops the processes."""
        reported = 0
        try:
            unsent = (self._pool.submit(_import, task) for task in self._tasks)
            sent = deque(islice(unsent, _QUEUED_TASKS))
            while sent:
                done = wait([sent[0]], _PROGRESS_SECONDS).done
                on_progress(step := self._done_bytes.get_obj().value - reported)
                reported += step
                if done:
                    sent.extend(islice(unsent, 1))
                    yield from sent.popleft().result()
        except BrokenProcessPool:
            raise errors.Unavailable(
                "An import process was killed; import again to resume."
            ) from None
        finally:
            self.stop()


def _start(given: Options, for_sessions: SessionOptions, done_bytes: "Synchronized[int]") -> None:
    global _importer, _done_bytes
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    vars(options).update(vars(given))
    os.environ["MINUTEBOOK_WRITE_ONLY"] = "true"
    # Lower this process's priority, so that the read models keep up with the log. They then decode
    # each event only once between them.
    os.nice(5)
    collect_garbage_less()
    # Finding a session's subagents needs a read model, so the parent labels the earlier sessions.
    _importer = Importer(client(), following=False, options=replace(for_sessions, only_new=True))
    _done_bytes = done_bytes


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _import(files: list[Found]) -> list[Report]:
    return list(_importer.run_all(files, _count))


def _count(size: int) -> None:
    with _done_bytes.get_lock():
        _done_bytes.value += size
