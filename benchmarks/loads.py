"""The loads that every contender gets, and the rounds that interleave them."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from statistics import median
from typing import Any, Protocol

from benchmarks.corpus import Prose

SESSIONS = 32
SESSION_MESSAGES = 200
ROUNDS = 5
_prose = Prose(seed=4)
_TEXTS = itertools.cycle([_prose.text(1500)[:1024] for _ in range(4001)])

Measure = Callable[[], Awaitable[float]]


class Contender(Protocol):
    name: str
    url: str

    async def begin(self) -> Any:
        """Creates a session and returns it."""

    async def append(self, session: Any, texts: Sequence[str]) -> None:
        """Appends one message for each text, and returns once the messages are durable."""

    async def read(self, session: Any, last: int | None) -> list[str]: ...


def texts(count: int) -> list[str]:
    """Returns `count` texts of exactly 1 KiB each."""
    return list(itertools.islice(_TEXTS, count))


async def interleaved(
    measures: Mapping[str, Measure], rounds: int = ROUNDS
) -> dict[str, list[float]]:
    """Each round runs every measure once, beginning with a different one."""
    results: dict[str, list[float]] = {name: [] for name in measures}
    names = list(measures)
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(await measures[name]())
    return results


async def messages_per_second(
    contender: Contender,
    seconds: float,
    batch: int = 1,
    *,
    until_readable: bool = False,
    searched: bool = False,
) -> float:
    """Returns the rate at which `SESSIONS` concurrent writers append messages.

    Each writer waits for one append before it sends the next, and begins a new session after
    `SESSION_MESSAGES` messages.

    With `until_readable`, the time includes the wait until Minutebook's read models have every
    message.
    """
    sessions = [await contender.begin() for _ in range(SESSIONS)]
    began = time.perf_counter()

    async def write(session: Any) -> int:
        count = 0
        while time.perf_counter() < began + seconds:
            if count and count % SESSION_MESSAGES == 0:
                session = await contender.begin()
            await contender.append(session, sent := texts(batch))
            count += batch
        if until_readable:
            book, session_id = session
            await book.list_sessions(page_size=1)
            # The other views of a linear session would not wait for the transcript read model.
            last = book.transcript(session_id, view="context", last=1)
            expect([message.text async for message in last], sent[-1:])
            if searched:
                await book.search_page("caught up")
        return count

    return sum(await asyncio.gather(*map(write, sessions))) / (time.perf_counter() - began)


async def append_ms(contender: Contender) -> float:
    session = await contender.begin()
    return await median_ms(lambda: contender.append(session, texts(1)), SESSION_MESSAGES)


async def median_ms(call: Callable[[], Awaitable[object]], times: int) -> float:
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        await call()
        seconds.append(time.perf_counter() - began)
    return median(seconds) * 1000


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise RuntimeError("The answer is wrong, so its time means nothing.")
