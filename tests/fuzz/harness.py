"""Feeds one target its inputs in a child process, under caps on memory and time."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import NamedTuple

from minutebook import MinutebookError

_FORK = multiprocessing.get_context("fork")
_BLOCKED_SECONDS = 120
_SHOWN_FRAMES = 4
_DEATHS = {
    -signal.SIGPROF: "it passed the cap on processor time",
    -signal.SIGALRM: f"it was blocked for {_BLOCKED_SECONDS} s",
}


class Refused(Exception):
    """A target raises this for a parser whose documented refusal is no `MinutebookError`."""


class Parser(NamedTuple):
    """What a target returns, given a scratch folder. `feed` must accept each seed as it is."""

    seeds: Sequence[bytes]
    spoil: Callable[[Random, bytes], bytes]
    feed: Callable[[bytes], object]


class Plan(NamedTuple):
    """It ends at `inputs` or after `seconds`. With `replay`, that is its one input."""

    seed: int
    inputs: int
    seconds: float
    cpu_seconds: float
    memory_bytes: int
    replay: bytes | None = None


class Fault(NamedTuple):
    number: int
    data: bytes
    what: str


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    codes: set[str] = field(default_factory=set)
    faults: dict[str, Fault] = field(default_factory=dict)
    """The first of each kind."""


def fuzz(target, plan):
    """Input 0 stands for the seeds. A child that dies ends its target's run."""
    tally, number, data = Tally(), 0, b""
    hearing, telling = _FORK.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="minutebook-fuzz-") as scratch, hearing:
        child = _FORK.Process(target=_child, args=(target, plan, Path(scratch), telling.send))
        with telling:
            child.start()
        try:
            with suppress(EOFError):
                while True:
                    number, data = hearing.recv()
                    outcome, kind, what = hearing.recv()
                    tally.outcomes[outcome] += 1
                    if outcome == "refused" and kind:
                        tally.codes.add(kind)
                    elif outcome == "faults":
                        tally.faults.setdefault(kind, Fault(number, data, what))
            child.join()
        finally:
            child.kill()
    if status := child.exitcode:
        tally.outcomes["faults"] += 1
        what = _DEATHS.get(status, f"its process ended with status {status}")
        tally.faults["death"] = Fault(number, data, what)
    return tally


def _child(target, plan, scratch, tell):
    _confine(scratch, plan.memory_bytes)
    parser = target(scratch)
    for seed in parser.seeds:
        parser.feed(seed)
    for number, data in _inputs(parser, plan):
        tell((number, data))
        _set_timers(plan.cpu_seconds, _BLOCKED_SECONDS)
        outcome = _outcome(parser.feed, data)
        _set_timers(0, _BLOCKED_SECONDS)
        tell(outcome)
    os._exit(0)  # An embedded store need not shut down, since its folder is about to go.


def _confine(scratch, memory_bytes):
    for name in [name for name in os.environ if name.startswith("MINUTEBOOK_")]:
        del os.environ[name]
    os.environ.update(HOME=str(scratch), MINUTEBOOK_HOME=str(scratch / "home"))
    resource.setrlimit(resource.RLIMIT_AS, (memory_bytes, memory_bytes))
    # The signals kill, after printing the stacks. A handler could not stop a loop in C.
    for number in (signal.SIGPROF, signal.SIGALRM):
        faulthandler.register(number, chain=True)
    _set_timers(0, _BLOCKED_SECONDS)


def _set_timers(cpu_seconds, wall_seconds):
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    signal.setitimer(signal.ITIMER_REAL, wall_seconds)


def _inputs(parser, plan):
    if plan.replay is not None:
        yield 1, plan.replay
        return
    deadline = time.monotonic() + plan.seconds
    for number in range(1, plan.inputs + 1):
        chance = Random(f"{plan.seed}/{number}")
        if (data := parser.spoil(chance, chance.choice(parser.seeds))) not in parser.seeds:
            yield number, data
        if time.monotonic() > deadline:
            return


def _outcome(feed, data):
    try:
        feed(data)
    except Exception as error:
        is_coded = isinstance(error, MinutebookError) and error.code != "internal"
        if is_coded or isinstance(error, Refused):
            return "refused", error.code if is_coded else "", ""
        cause = error.__cause__ or error
        place = traceback.extract_tb(cause.__traceback__)[-1]
        lines = traceback.format_exception(cause, limit=-_SHOWN_FRAMES, chain=False)
        kind = f"{type(cause).__name__} {place.filename}:{place.lineno}"
        return "faults", kind, "".join(line[:500] for line in lines)
    return "accepted", "", ""
