"""Whether the questions of finance and security slow down when a company's record grows tenfold.

`QUESTIONS_EVENTS` sets the size of the larger record, and `QUESTIONS_STORES` lists the stores.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import company as c
from benchmarks import loads
from benchmarks.databases import execute, new_database
from benchmarks.figures import Figure
from infra.postgres import LocalPostgres
from minutebook.api.actions import LIST_ACTIONS
from minutebook.api.declarations import Method
from minutebook.api.options import request
from minutebook.api.search import SEARCH
from minutebook.api.usage import GET_USAGE
from minutebook.host.settings import Settings
from minutebook.host.startup.stack import Stack, running
from minutebook.projections.engine.log_worker import follow_log

EVENTS = int(os.environ.get("QUESTIONS_EVENTS", "1000000"))
STORES = os.environ.get("QUESTIONS_STORES", "sqlite,postgres").split(",")
_OWNERS, _CALLS, _MOST_RATIO = 300, 5, 1.5
_LEAST_EVENTS = 10 * c.RARE_SESSIONS * c.SESSION_EVENTS

Call = Callable[[], Awaitable[None]]


class Asker:
    """Asks as an admin, about every owner. It follows every page, and checks each answer."""

    def __init__(self, stack: Stack, company: c.Company) -> None:
        self._stack = stack
        self._company = company

    def questions(self) -> dict[str, Call]:
        steady, growing = (self._spend_in(it) for it in (c.STEADY_MONTH, c.GROWING_MONTH))
        return {
            "A steady month's spend by group, model": partial(steady, "group", "model"),
            "A steady month's spend by person": partial(steady, "owner"),
            "A growing month's spend by group, model": partial(growing, "group", "model"),
            "A growing month's spend by person": partial(growing, "owner"),
            "A rare word across owners": partial(self._rare, SEARCH, "hits", text=c.RARE_WORD),
            "A file's actions": partial(self._rare, LIST_ACTIONS, "actions", file=c.RARE_FILE),
        }

    def _spend_in(self, month: str) -> Callable[..., Awaitable[None]]:
        tokens = self._company.sessions_in(month) * c.SESSION_OUTPUT_TOKENS

        async def ask(*by: str) -> None:
            rows = await self._rows(GET_USAGE, "rows", month=month, by=list(by), page_size=_OWNERS)
            loads.expect(sum(row.output_tokens or 0 for row in rows), tokens)
            loads.expect(all(row.spend_usd for row in rows if row.output_tokens), True)

        return ask

    async def _rare(self, method: Method[Any, Any], listed: str, **fields: Any) -> None:
        loads.expect(len(await self._rows(method, listed, **fields)), c.RARE_SESSIONS)

    async def _rows(self, method: Method[Any, Any], listed: str, **fields: Any) -> list[Any]:
        rows, token = [], ""
        while True:
            asked = request(method.request, owner="*", page_token=token, **fields)
            page = await self._stack.api.call(self._stack.owner, method, asked)
            rows += getattr(page, listed)
            if not (token := page.next_page_token):
                return rows


def asking(scratch: Path) -> Iterator[Figure]:
    if EVENTS < _LEAST_EVENTS or not {*STORES} <= {"sqlite", "postgres"}:
        raise SystemExit(
            f"QUESTIONS_EVENTS must be at least {_LEAST_EVENTS}, "
            "and QUESTIONS_STORES takes sqlite and postgres."
        )
    shared = (sessions := EVENTS // c.SESSION_EVENTS) // 10
    # Every owner must be in both months of both records, so that the answers are equally long.
    companies = [c.Company(it, min(_OWNERS, shared // 2), shared) for it in (shared, sessions)]
    for store in STORES:
        with ExitStack() as exits:
            server = exits.enter_context(LocalPostgres()).url if store == "postgres" else ""
            records = {}
            for company in companies:
                url = server and new_database(server)
                home = scratch / f"{store}-{company.sessions}"
                records[company] = Settings.load(home, database_url=url, roles=["gateway"])
                yield from _loaded(store, company, records[company])
            yield from asyncio.run(_compared(records))


def _loaded(store: str, company: c.Company, settings: Settings) -> Iterator[Figure]:
    writing, building = c.load(company, settings)
    if settings.database_url:
        execute(settings.database_url, "VACUUM ANALYZE")
    size = f"{company.sessions:,} sessions of {company.owners} owners"
    yield Figure(f"On {store}, {c.events_in(settings):,} events", size)
    yield Figure("  writing, and building the read models", f"{writing:.0f} s and {building:.0f} s")


@asynccontextmanager
async def _serving(settings: Settings) -> AsyncIterator[Stack]:
    """Only the models that were built follow the log. Others would catch up during the timing."""
    async with running(settings) as stack, asyncio.TaskGroup() as tasks:
        models = [stack.models[name] for name in c.READ_MODELS]
        workers = [tasks.create_task(follow_log(it, stack.follower)) for it in models]
        yield stack
        for worker in workers:
            worker.cancel()


async def _compared(records: dict[c.Company, Settings]) -> list[Figure]:
    figures = []
    async with AsyncExitStack() as exits:
        both = [
            Asker(await exits.enter_async_context(_serving(settings)), company).questions()
            for company, settings in records.items()
        ]
        for what in both[0]:
            calls = {"small": both[0][what], "large": both[1][what]}
            first = [await loads.median_ms(call, 1) for call in calls.values()]
            timed = {size: partial(loads.median_ms, call, _CALLS) for size, call in calls.items()}
            small, large = (await loads.interleaved(timed)).values()
            ratio = median(after / before for before, after in zip(small, large, strict=True))
            measured = f"{ratio:.2f} ({median(small):,.1f} to {median(large):,.1f} ms) "
            figures += [
                Figure(what, measured, f"{_MOST_RATIO} times at most", ratio <= _MOST_RATIO),
                Figure("  the first call", f"{first[0]:,.1f} and {first[1]:,.1f} ms"),
            ]
    return figures
