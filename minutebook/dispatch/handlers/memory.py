"""What the memory service's methods do, briefings included."""

from asyncio import to_thread
from collections.abc import Mapping

from minutebook.api import memory as m
from minutebook.api.memory import (
    BRIEF_SESSION,
    GET_BRIEFING,
    GET_MEMORY,
    LIST_MEMORY,
    LIST_REVISIONS,
    READ_MEMORY_CHANGES,
    REVISE_MEMORY,
)
from minutebook.commands.memory.proposals import ProposalCommands
from minutebook.commands.runs.commands import RunCommands
from minutebook.dispatch.handlers.base import Handlers, threaded
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Event
from minutebook.domain.memory.commands import ReviseMemory
from minutebook.domain.memory.events import MemoryRevised
from minutebook.domain.runs.commands import BriefSession
from minutebook.domain.session.briefing import Passage
from minutebook.domain.session.state import Session
from minutebook.projections.engine.read_model import ModelView, ReadModel
from minutebook.projections.from_log import memory
from minutebook.projections.transcript import briefings
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import memories, service_contexts
from minutebook.stream.follower import Follower


class Remembering:
    def __init__(
        self,
        log: Log,
        commands: ProposalCommands,
        runs: RunCommands,
        models: Mapping[str, ReadModel],
        follower: Follower,
    ) -> None:
        self._log = log
        self._commands = commands
        self._runs = runs
        self._models = models
        self._follower = follower

    def handlers(self) -> Handlers:
        return {
            GET_MEMORY: threaded(memory.get, self._log),
            LIST_MEMORY: threaded(memory.page, self._log),
            LIST_REVISIONS: threaded(memory.history, self._log),
            READ_MEMORY_CHANGES: self._changes,
            REVISE_MEMORY: self._revise,
            BRIEF_SESSION: self._brief,
            GET_BRIEFING: self._get_briefing,
        }

    async def measure(self, caller: Caller, passage: Passage) -> int:
        """The characters that a service's agent would be told."""
        model = await self._transcript(caller, passage)
        return len(await to_thread(briefings.retold, model, self._log, passage))

    async def _changes(self, caller: Caller, query: m.ReadMemoryChanges) -> m.MemoryChanges:
        def is_change(event: Event) -> bool:
            return event.owner == caller.owner and isinstance(event.facts, MemoryRevised)

        position = self._follower.head
        found = await to_thread(memory.changes, self._log, caller, query)
        if found.revisions or not query.wait_seconds:
            return found
        seconds = min(query.wait_seconds, limits.REPLY_SECONDS.value)
        await self._follower.until(position, is_change, seconds)
        return await to_thread(memory.changes, self._log, caller, query)

    async def _revise(self, caller: Caller, command: ReviseMemory) -> m.RevisionResult:
        held, _, token = await self._commands.revise(caller, command)

        def row() -> m.Revision:
            return memory.row_of(
                self._log, held, memories.revision(self._log, held.id, held.version)
            )

        return m.RevisionResult(revision=await to_thread(row), token=token)

    async def _brief(self, caller: Caller, command: BriefSession) -> m.BriefingResult:
        session, _, token = await self._runs.brief(caller, command)
        return m.BriefingResult(briefing=await self._briefing(caller, session), token=token)

    async def _get_briefing(self, caller: Caller, query: m.GetBriefing) -> m.BriefingResult:
        session = await to_thread(self._log.session, caller, query.session_id)
        if session.key_destroyed:
            raise errors.SessionErased
        return m.BriefingResult(briefing=await self._briefing(caller, session))

    async def _briefing(self, caller: Caller, session: Session) -> m.Briefing:
        if (briefed := session.live.briefing) is None:
            return m.Briefing()
        context = ""
        if passage := briefed.passage:
            model = await self._transcript(caller, passage)
            context = await to_thread(briefings.retold, model, self._log, passage, briefed.purpose)
        return await to_thread(briefings.briefing, self._log, briefed, context)

    async def _transcript(self, caller: Caller, passage: Passage) -> ModelView:
        def locate() -> tuple[int, list[tuple[str, int]]]:
            source = service_contexts.source(self._log, passage.session_id)
            [last] = self._log.page(source.id, passage.version - 1, 1)
            return last.position, list(self._log.lineage(source.changed({"version": last.version})))

        position, lineage = await to_thread(locate)
        return await self._models["transcript"].at(position, caller, lineage)
