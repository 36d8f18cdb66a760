"""Spreads a large import over processes, since threads would contend for the GIL.

The helper processes parse and write, leaving the parent free to build the read models.
"""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from multiprocessing.sharedctypes import Synchronized

from minutebook.cli.common import Options, client, collect_garbage_less, options
from minutebook.domain import errors, limits
from minutebook.importers.files import Found
from minutebook.importers.import_order import families
from minutebook.importers.importer import Importer, Report

WORTHWHILE_BYTES = 8 * limits.MIB
# Each helper is a whole interpreter. A third would take the import past 300 MB of memory.
_HELPERS = 2
_QUEUED_FAMILIES = 512
_PROGRESS_SECONDS = 0.1

_importer: Importer
_stored: "Synchronized[int]"


def import_in_helpers(
    files: Sequence[Found], on_progress: Callable[[int], object]
) -> Iterator[Report]:
    """Import the files in helper processes, calling `on_progress` with the bytes stored so far."""
    groups, context = families(files), multiprocessing.get_context("spawn")
    stored = context.Value("q")
    pool = ProcessPoolExecutor(min(_HELPERS, len(groups)), context, _start, (options, stored))
    try:
        unsent = (pool.submit(_import, group) for group in groups)
        sent = deque(islice(unsent, _QUEUED_FAMILIES))
        while sent:
            done = wait([sent[0]], _PROGRESS_SECONDS).done
            on_progress(stored.get_obj().value)
            if done:
                sent.extend(islice(unsent, 1))
                yield from sent.popleft().result()
    except BrokenProcessPool:
        raise errors.Unavailable("An import process was killed; import again to resume.") from None
    finally:
        # Killing is safe: an import can stop at any point, and the next one resumes from there.
        for helper in multiprocessing.active_children():
            helper.kill()
        pool.shutdown(cancel_futures=True)


def _start(given: Options, stored: "Synchronized[int]") -> None:
    global _importer, _stored
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    vars(options).update(vars(given))
    os.environ["MINUTEBOOK_WRITE_ONLY"] = "true"
    # Yield to the read models. While they keep up with the log, they decode each event only once.
    os.nice(5)
    collect_garbage_less()
    _importer, _stored = Importer(client(), following=False), stored


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _import(family: list[Found]) -> list[Report]:
    return [report for found in family for report in _importer.run(found, _count)]


def _count(size: int) -> None:
    with _stored.get_lock():
        _stored.value += size
