"""A company's record for the `questions` benchmark: what is in it, and how it is loaded.

A session depends only on its number, so a small record is exactly the start of a large one.
"""

import asyncio
import json
import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from benchmarks.corpus import Prose
from minutebook.api.groups import ADD_TO_GROUP
from minutebook.api.options import request
from minutebook.api.sessions import APPEND, CREATE_SESSION
from minutebook.cli.common import collect_garbage_less
from minutebook.domain.events import Caller
from minutebook.domain.identity.events import HOME_ISSUER
from minutebook.host.settings import Settings
from minutebook.host.startup.stack import Stack, running
from minutebook.host.store import open_log, opened
from minutebook.store.owner_directory import caller_for

SESSION_EVENTS, TURNS = 50, 8
GROUPS = 10
SESSION_OUTPUT_TOKENS = TURNS * 2 * 100
STEADY_MONTH, GROWING_MONTH = "2026-01", "2026-02"
RARE_WORD, RARE_FILE, RARE_SESSIONS = "quokkaword", "billing/rare_ledger.py", 20
"""The word and the file are in the sessions that are written first, and in no others."""
READ_MODELS = ("search", "actions", "inventory", "usage")
"""The models that the questions read, starting with the slowest to build."""
_MODELS = ("claude-sonnet-4-5", "claude-haiku-4-5")
_AT_ONCE = 16
_TEXT_BYTES = 120


class Company(NamedTuple):
    sessions: int
    owners: int
    shared: int
    """How many sessions both records have."""

    def month_of(self, number: int) -> str:
        """Every second session is in the growing month. Only shared ones are in the steady one."""
        if number % 2:
            return GROWING_MONTH
        return STEADY_MONTH if number < self.shared else f"2025-{number // 2 % 12 + 1:02}"

    def sessions_in(self, month: str) -> int:
        return sum(self.month_of(number) == month for number in range(self.sessions))


def load(company: Company, settings: Settings) -> tuple[float, float]:
    """Writes the sessions and then builds the read models. Returns the seconds that each took.

    Both steps run in one process for each core.
    """
    # A process with only this role has no read models, and here it has nothing to schedule.
    writer = settings.model_copy(update={"roles": ["scheduler"]})
    asyncio.run(_hire(company, writer))
    with opened(settings):  # Creates the read models' tables, so that the builders do not race.
        cores = os.cpu_count() or 1
    spawning = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(cores, spawning, collect_garbage_less) as pool:
        began = time.perf_counter()
        shares = [range(first, company.sessions, cores) for first in range(cores)]
        list(pool.map(partial(_write, company, writer), shares))
        written = time.perf_counter()
        list(pool.map(partial(_build, settings), READ_MODELS))
        return written - began, time.perf_counter() - written


def events_in(settings: Settings) -> int:
    with closing((log := open_log(settings)).database):
        return log.rows.last_position()


async def _hire(company: Company, settings: Settings) -> None:
    async with running(settings) as stack:
        for number, person in enumerate(_people(stack, company)):
            joined = {"group": f"team-{number % GROUPS}", "since": datetime(2020, 1, 1, tzinfo=UTC)}
            asked = request(ADD_TO_GROUP.request, owner=person.owner, **joined)
            await stack.api.call(stack.owner, ADD_TO_GROUP, asked)


def _people(stack: Stack, company: Company) -> list[Caller]:
    names = (f"person{number}@example.com" for number in range(company.owners))
    return [caller_for(stack.store.log, stack.owner.tenant, HOME_ISSUER, it) for it in names]


def _write(company: Company, settings: Settings, share: range) -> None:
    """Each session goes through the dispatcher as its owner, as a gateway's calls do."""
    prose, numbers = Prose(seed=18), iter(share)
    texts = [prose.text(_TEXT_BYTES) for _ in range(10_007)]

    async def keep_writing(stack: Stack, people: list[Caller]) -> None:
        for number in numbers:
            person = people[number // 2 % company.owners]
            new = request(CREATE_SESSION.request, project=f"repo-{number % 29}", harness="pi")
            session = (await stack.api.call(person, CREATE_SESSION, new)).session
            entries = list(_entries(company, number, texts))
            appended = request(APPEND.request, session_id=session.id, entries=entries)
            await stack.api.call(person, APPEND, appended)

    async def write() -> None:
        async with running(settings) as stack:
            people = _people(stack, company)
            await asyncio.gather(*(keep_writing(stack, people) for _ in range(_AT_ONCE)))

    asyncio.run(write())


def _entries(company: Company, number: int, texts: list[str]) -> Iterator[dict[str, Any]]:
    """A system prompt, and turns of a prompt, a tool call, its result, an answer and two usages."""
    began = datetime.fromisoformat(f"{company.month_of(number)}-01T00:00Z")
    began += timedelta(minutes=number * 7919 % (27 * 24 * 60))
    said = (texts[it % len(texts)] for it in range(number * SESSION_EVENTS, 2**62))
    model = _MODELS[number // 2 // GROUPS % len(_MODELS)]
    usage = {"input_tokens": 900, "output_tokens": 100, "cache_read_tokens": 20_000}
    yield {"role": "system", "text": next(said), "occurred_at": began}
    for turn in range(TURNS):
        is_rare = turn == 0 and number < RARE_SESSIONS
        path = RARE_FILE if is_rare else f"src/module_{(number * TURNS + turn) % 5003}.py"
        tool, arguments = ("edit", {"path": f"/work/{path}", "oldText": "a", "newText": "b"})
        if turn % 2:
            tool, arguments = ("bash", {"command": f"pytest -q tests/test_{number % 503}.py"})
        id_ = f"{number:08}_{turn}_0123456789abcdef"
        call = {"call_id": f"toolu_{id_}", "name": tool, "arguments": json.dumps(arguments)}
        result = {"type": "tool_result", "call_id": call["call_id"], "text": next(said)}
        spent = {"type": "usage", "usage": usage, "model": model}
        entries: list[dict[str, Any]] = [
            {"role": "user", "text": next(said) + f" {RARE_WORD}" * is_rare},
            {"role": "assistant", "model": model, "parts": [{"type": "tool_call", **call}]},
            {**spent, "response_id": f"msg_{id_}_call"},
            {"role": "tool", "parts": [result]},
            {"role": "assistant", "model": model, "text": next(said)},
            {**spent, "response_id": f"msg_{id_}_answer"},
        ]
        yield from (it | {"occurred_at": began + timedelta(minutes=2 * turn)} for it in entries)


def _build(settings: Settings, name: str) -> None:
    with opened(settings) as store:
        for _ in store.builders[name].catch_up(store.log.rows.last_position()):
            pass
