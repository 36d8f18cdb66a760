"""What a call costs in a log of a million events, beside one a tenth as long."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, Popen

from benchmarks import loads
from benchmarks.databases import execute
from benchmarks.figures import MOST_SERVER_MB, Figure, peak_memory
from benchmarks.memory import resident_mb
from benchmarks.sites import Site, deployed
from infra.cluster import COMMAND
from infra.postgres import LocalPostgres
from minutebook import AsyncClient

SESSIONS, SESSION_EVENTS = 20_000, 50
CALLS = 40
_BATCH = 7
_RARE_WORDS = CALLS * (loads.ROUNDS + 1)
_CATCH_UP_SECONDS = 1800


class Filled:
    """Each call is on a session that no other has used, so that the server's cache is cold."""

    def __init__(self, book: AsyncClient, session_ids: list[str]) -> None:
        self._book = book
        self._unused = random.Random(5).sample(session_ids, len(session_ids))
        self._words = iter(range(_RARE_WORDS))

    def calls(self) -> dict[str, Callable[[], Awaitable[object]]]:
        book, one = self._book, self._unused.pop
        return {
            "Inventory page": book.list_sessions,
            "Transcript page": lambda: book.transcript_page(one()),
            "Search for a rare word": self._search,
            "Proof": lambda: book.inclusion_proof(one(), SESSION_EVENTS // 2),
            "Fork": lambda: book.fork_session(one()),
            "Cold append": lambda: book.append(one(), _messages(1)),
        }

    async def _search(self) -> None:
        loads.expect(len((await self._book.search_page(_rare(next(self._words)))).hits), 1)


async def scaling(scratch: Path) -> AsyncIterator[Figure]:
    deploy = partial(deployed, scratch, search=True)
    with LocalPostgres() as postgres:
        async with (
            deploy(postgres.url, "gateway,jobs", "projector") as small,
            deploy(postgres.url, "gateway,jobs", "projector") as large,
        ):
            few, many = await _fill(small, SESSIONS // 10), await _fill(large, SESSIONS)
            yield peak_memory(*large.nodes)
            for site in (small, large):
                site.nodes[0].stop()
                site.nodes[0].start()
            both = [Filled(await small.client(), few), Filled(await large.client(), many)]
            for what in both[0].calls():
                yield await _compared(what, *(it.calls()[what] for it in both))
            began = time.perf_counter()
            peak = max(_rebuild(large, name) for name in ("inventory", "transcript"))
            rate = SESSIONS * SESSION_EVENTS / (time.perf_counter() - began)
            what = "Rebuilding inventory and transcript"
            yield Figure(what, f"{rate:,.0f} events/s", "10,000 or more", rate >= 10_000)
            target = f"under {MOST_SERVER_MB} MB"
            yield Figure("  its peak memory", f"{peak:.0f} MB", target, 0 < peak < MOST_SERVER_MB)
            yield peak_memory(*large.nodes)


async def _fill(site: Site, sessions: int) -> list[str]:
    """Sessions take turns, so that each one's events lie apart, as they do in use."""
    book, numbers, session_ids = await site.client(), iter(range(sessions)), []
    every = sessions // _RARE_WORDS

    async def write() -> None:
        for number in numbers:
            session_ids.append(session_id := (await book.create_session()).id)
            messages = _messages(SESSION_EVENTS - 1)
            if number % every == 0:
                messages[0]["text"] += f" {_rare(number // every)}"
            for start in range(0, len(messages), _BATCH):
                await book.append(session_id, messages[start : start + _BATCH])

    await asyncio.gather(*(write() for _ in range(loads.SESSIONS)))
    async with asyncio.timeout(_CATCH_UP_SECONDS):
        end = (await book.server_info()).position
        while any(it.position < end for it in (await book.server_info()).projections):
            await asyncio.sleep(1)
    async with AsyncClient(site.nodes[0].grpc, site.cluster.token) as operator:
        await operator.checkpoint()
    execute(site.url, "VACUUM ANALYZE")
    execute(site.url, "CHECKPOINT")
    return session_ids


async def _compared(what: str, *calls: Callable[[], Awaitable[object]]) -> Figure:
    timed = {str(n): partial(loads.median_ms, call, CALLS) for n, call in enumerate(calls)}
    small, large = (await loads.interleaved(timed)).values()
    ratio = median(after / before for before, after in zip(small, large, strict=True))
    measured = f"{ratio:.2f} ({median(small):.1f} to {median(large):.1f} ms)"
    return Figure(f"{what}, 10 times the log", measured, "1.5 times at most", ratio <= 1.5)


def _rebuild(site: Site, name: str) -> float:
    """Returns the command's peak memory."""
    command, environment = [*COMMAND, "projections", "rebuild", name], site.cluster.environment()
    peak = 0.0
    with Popen(command, env=environment, stdout=DEVNULL, stderr=DEVNULL) as process:
        while process.poll() is None:
            with suppress(IndexError):  # It has just ended.
                peak = resident_mb(process.pid, peak=True)
            time.sleep(0.1)
    loads.expect(process.returncode, 0)
    return peak


def _messages(count: int) -> list[dict[str, str]]:
    return [{"role": "user", "text": text} for text in loads.texts(count)]


def _rare(number: int) -> str:
    return f"rare{number}word"
