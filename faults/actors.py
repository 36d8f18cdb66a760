"""The simulated clients. Each repeats its `step`; a refusal or an outage ends only that step."""

import asyncio
import secrets
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any

from faults.checker.history import History, Read
from minutebook import AsyncClient, MinutebookError
from minutebook.api.runners import Assignment
from minutebook.domain.errors import SessionNotFound

HARNESS = "scripted"
_KEPT_SESSIONS = 3
_UNRENEWED_SECONDS, _LEASE_SECONDS = 1, 10


@dataclass(frozen=True)
class Scene:
    """The resources that are created before the first fault, and so are in every backup."""

    shared_id: str
    schedule_id: str

    @classmethod
    async def set(cls, book: AsyncClient) -> "Scene":
        shared = await book.create_session("Shared")
        await book.append(shared.id, said("evidence"))
        schedule = await book.create_schedule(
            "Often", "Go", cron="*/2 * * * * *", harness=HARNESS, overlap=True, timeout_seconds=2
        )
        return cls(shared.id, schedule.id)


@dataclass
class Actor:
    book: AsyncClient
    random: Random
    scene: Scene
    history: History


@dataclass
class Writer(Actor):
    """Appends to and forks its own session and a shared one, and reads back what it wrote."""

    own_id: str = ""
    last: tuple[int, str, int, str] | None = None
    """The era, session, version and word of its last append."""

    async def step(self) -> None:
        draw, word = self.random.random(), f"w{self.random.getrandbits(48):x}"
        try:
            if not self.own_id:
                self.own_id = (await self.book.create_session("Own")).id
            elif draw < 0.1:
                parent_id = self.random.choice([self.own_id, self.scene.shared_id])
                self.own_id = (await self.book.fork_session(parent_id)).id
            elif draw < 0.2:
                await self.book.append(self.scene.shared_id, said(word), expected_version=1)
            else:
                session_id = self.own_id if draw < 0.6 else self.scene.shared_id
                usage = {"type": "usage", "usage": {"input_tokens": self.random.randrange(1, 99)}}
                receipt = await self.book.append(session_id, [usage, said(word)])
                self.last = (self.history.era, session_id, receipt.version, word)
        except SessionNotFound:  # A restore or a failover has lost the session.
            self.own_id = ""

    async def read_back(self) -> None:
        """Queries the last write. It runs beside `step`, so a slow query does not stop writes."""
        if not self.last or self.last[0] != self.history.era:
            return
        era, session_id, wrote, word = self.last
        match model := ("inventory", "transcript", "search")[len(self.history.reads) % 3]:
            case "inventory":
                page = await self.book.list_sessions(id_prefix=session_id)
                versions = [row.version for row in page.sessions]
            case "transcript":
                # Only the context view comes from the read model, since the session is linear.
                last = self.book.transcript(session_id, view="context", last=1)
                versions = [it.version async for it in last]
            case _:
                versions = [hit.version async for hit in self.book.search(word)]
        if era == self.history.era:
            self.history.reads.append(Read(model, session_id, wrote, max(versions, default=0)))


class Runner(Actor):
    async def step(self) -> None:
        """Drives a run that asks for a permission, and sends two verdicts at the same time."""
        book, run = self.book, await self._begin(_LEASE_SECONDS)
        session_id, lease = run.session.id, run.lease
        await book.append(session_id, {"type": "ask", "id": "may", "text": "May I?"}, lease=lease)
        async for asked in book.interactions(session_id):
            await race(book.answer(asked, "allow_once"), book.answer(asked, "deny"))
        delivered = {"type": "ask_end", "id": "may", "delivered": True}
        await book.append(session_id, delivered, lease=lease)
        await book.finish_turn(session_id, lease)

    async def overstay(self) -> None:
        """Lets its lease expire and keeps writing, even after another runner has taken over."""
        book, run = self.book, await self._begin(_UNRENEWED_SECONDS)

        async def write() -> None:
            await race(book.append(run.session.id, said("still here"), lease=run.lease))

        while (await book.get_session(run.session.id)).run_id:
            await write()
            await asyncio.sleep(0.2)
        await write()
        await book.retry_run(run.session.id)
        successor = await self._claim(run.session.id, _LEASE_SECONDS)
        await write()
        await race(book.finish_turn(run.session.id, run.lease))
        await book.finish_turn(run.session.id, successor.lease)

    async def _begin(self, lease_seconds: int) -> Assignment:
        session = await self.book.create_session("Run", harness=HARNESS)
        await self.book.prompt(session.id, "Go", harness=HARNESS)
        return await self._claim(session.id, lease_seconds)

    async def _claim(self, session_id: str, lease_seconds: int) -> Assignment:
        run = await self.book.claim_run(
            secrets.token_hex(8), [HARNESS], session_id=session_id, lease_seconds=lease_seconds
        )
        if run is None:
            raise MinutebookError("An earlier try has the lease, and its answer was lost.")
        return run


class Firer(Actor):
    async def step(self) -> None:
        await self.book.fire_schedule(self.scene.schedule_id)


class Reviewer(Actor):
    async def step(self) -> None:
        """Proposes a fact, approves and rejects it at the same time, and sometimes undoes it."""
        key, value = f"key {self.random.randrange(4)}", f"value {self.random.randrange(10**9)}"
        staged = await self.book.propose(key, value, evidence=self.scene.shared_id)
        decide, version = self.book.decide_proposal, staged.version
        await race(
            decide(staged.id, "approve", expected_version=version, reason="Yes"),
            decide(staged.id, "reject", expected_version=version, reason="No"),
        )
        if self.random.random() < 0.3:
            await decide(staged.id, "undo", expected_version=version + 1, reason="After all")


@dataclass
class Eraser(Actor):
    """Erases sessions while appending to them. It waits first, so that a backup holds some."""

    waiting: deque[str] = field(default_factory=deque)

    async def step(self) -> None:
        session = await self.book.create_session("Private")
        await self.book.append(session.id, said("private"))
        self.waiting.append(session.id)
        if len(self.waiting) > _KEPT_SESSIONS:
            oldest = self.waiting.popleft()
            await race(self.book.erase_session(oldest), self.book.append(oldest, said("late")))


def said(text: str) -> dict[str, Any]:
    return {"role": "user", "text": text}


async def race(*calls: Awaitable[object]) -> None:
    """Runs the calls concurrently and ignores their errors. The history records each outcome."""

    async def settle(call: Awaitable[object]) -> None:
        with suppress(MinutebookError):
            await call

    await asyncio.gather(*map(settle, calls))
