"""Reads, writes, prunes and copies the sessions that hold LangGraph's threads."""

import hashlib
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.base import SerializerProtocol

from minutebook.api import options as o
from minutebook.client.adapter_support import mirrors, sessions
from minutebook.client.asynchronous import AsyncClient
from minutebook.client.langgraph import copy_thread, to_entries
from minutebook.client.langgraph.from_records import Found
from minutebook.client.langgraph.thread import DROP, StoredCheckpoint, Thread
from minutebook.domain import errors
from minutebook.domain.entries import Entry

HARNESS = "langgraph"


class Threads:
    def __init__(self, defaults: sessions.SessionDefaults) -> None:
        self._defaults = defaults
        self._mirrors = mirrors.Mirrors(Thread)

    async def find(self, book: AsyncClient, config: RunnableConfig) -> Found | None:
        place = config["configurable"]
        thread = await self._read(book, place["thread_id"])
        saved = thread and thread.find(place.get("checkpoint_ns", ""), place.get("checkpoint_id"))
        return Found(place["thread_id"], thread, saved) if thread and saved else None

    async def every(self, book: AsyncClient, config: RunnableConfig | None) -> list[Found]:
        place, found = (config or {}).get("configurable", {}), []
        for thread_id in [place["thread_id"]] if "thread_id" in place else await _thread_ids(book):
            if thread := await self._read(book, thread_id):
                found += [
                    Found(thread_id, thread, it) for it in thread.live(place.get("checkpoint_ns"))
                ]
        if only := place.get("checkpoint_id"):
            found = [it for it in found if it.saved.id == only]
        return sorted(found, key=lambda it: it.saved.id, reverse=True)

    async def change(
        self,
        book: AsyncClient,
        thread_id: Any,
        decide: Callable[[Thread], Sequence[Entry]],
        run_id: object = None,
    ) -> None:
        key, trace_id = _key(thread_id), _trace_id(run_id) if run_id else None
        async with self._mirrors.turn(key):
            new = self._new(thread_id)
            await mirrors.change(book, self._mirrors, key, decide, new=new, trace_id=trace_id)

    async def prune(self, book: AsyncClient, thread_ids: Sequence[str], strategy: str) -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"strategy must be keep_latest or delete, not {strategy!r}.")
        for thread_id in thread_ids:
            if strategy == "keep_latest":
                await self._drop(book, thread_id, _superseded)
                continue
            async with self._mirrors.turn(key := _key(thread_id)):
                await sessions.delete(book, key)
                self._mirrors.forget(key)

    async def drop_runs(
        self, book: AsyncClient, run_ids: Sequence[str], serde: SerializerProtocol
    ) -> None:
        runs, thread_ids = set(map(str, run_ids)), set[str]()

        def of_runs(live: list[StoredCheckpoint]) -> list[StoredCheckpoint]:
            return [it for it in live if str(serde.loads_typed(it.metadata).get("run_id")) in runs]

        for run_id in runs:
            thread_ids.update(await _thread_ids(book, _trace_id(run_id)))
        for thread_id in thread_ids:
            await self._drop(book, thread_id, of_runs)

    async def copy(
        self, book: AsyncClient, source_id: str, target_id: str, serde: SerializerProtocol
    ) -> None:
        source = await sessions.find(book, _key(source_id))
        if source is None or source.erased:
            return
        async with self._mirrors.turn(_key(target_id)):
            target = await book.create_session(**self._new(target_id))
            if target.version > 1:
                raise errors.InvalidArgument(
                    "The target thread is already in use. Delete it first, or copy to another."
                )
            await copy_thread.copy(book, source, target.id, serde)

    def _new(self, thread_id: Any) -> o.NewSession:
        named: o.NewSession = {"key": _key(thread_id), "harness_session_id": str(thread_id)}
        return self._defaults.session({}) | named

    async def _read(self, book: AsyncClient, thread_id: Any) -> Thread | None:
        async with self._mirrors.turn(key := _key(thread_id)):
            return await self._mirrors.read(book, key)

    async def _drop(
        self,
        book: AsyncClient,
        thread_id: str,
        choose: Callable[[list[StoredCheckpoint]], list[StoredCheckpoint]],
    ) -> None:
        def decide(thread: Thread) -> list[Entry]:
            places = [(it.ns, it.id) for it in choose(thread.live())]
            return [to_entries.state(DROP, *places)] if places else []

        with suppress(errors.SessionNotFound, errors.SessionErased):
            async with self._mirrors.turn(key := _key(thread_id)):
                await mirrors.change(book, self._mirrors, key, decide, new=None)


def _key(thread_id: Any) -> str:
    return f"{HARNESS}:{thread_id}"


def _trace_id(run_id: object) -> str:
    """Turns a LangGraph run id into a trace id, by which its sessions can be listed."""
    digits = str(run_id).replace("-", "")
    is_uuid = re.fullmatch("[0-9a-f]{32}", digits)
    return digits if is_uuid else hashlib.sha256(ascii(str(run_id)).encode()).hexdigest()[:32]


async def _thread_ids(book: AsyncClient, trace_id: str | None = None) -> list[str]:
    rows = await sessions.every(book, harness=HARNESS, trace_id=trace_id)
    return list({row.harness_session_id or "" for row in rows})


def _superseded(live: list[StoredCheckpoint]) -> list[StoredCheckpoint]:
    latest = {it.ns: it.id for it in sorted(live, key=lambda it: it.id)}
    return [it for it in live if it.id != latest[it.ns]]
