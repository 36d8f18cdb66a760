"""Handlers for memory, and for the briefings that give it to an agent."""

from asyncio import to_thread

from minutebook.api import memory as api
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Event
from minutebook.domain.memory.commands import ReviseMemory
from minutebook.domain.memory.events import MemoryRevised
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.runs.commands import BriefSession
from minutebook.domain.session.briefing import Passage
from minutebook.domain.session.state import Session
from minutebook.projections.engine.read_model import ModelView, ReadModel
from minutebook.projections.from_log import memory
from minutebook.projections.transcript import briefings
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import memories, service_contexts


@handles(api.GET_MEMORY)
def get_memory(context: Context, query: api.GetMemory) -> api.RevisionResult:
    return memory.get(context.log, context.scope, query)


@handles(api.LIST_MEMORY)
def list_memory(context: Context, query: api.ListMemory) -> api.RevisionPage:
    return memory.page(context.log, context.scope, query)


@handles(api.LIST_REVISIONS)
def list_revisions(context: Context, query: api.ListRevisions) -> api.RevisionPage:
    return memory.history(context.log, context.scope, query)


@handles(api.READ_MEMORY_CHANGES)
async def read_memory_changes(context: Context, query: api.ReadMemoryChanges) -> api.MemoryChanges:
    def is_change(event: Event) -> bool:
        return context.scope.covers(event) and isinstance(event.facts, MemoryRevised)

    position = context.backend.follower.head
    found = await to_thread(memory.changes, context.log, context.scope, query)
    if found.revisions or not query.wait_seconds:
        return found
    seconds = min(query.wait_seconds, limits.REPLY_SECONDS.value)
    await context.backend.follower.until(position, is_change, seconds)
    return await to_thread(memory.changes, context.log, context.scope, query)


@handles(api.REVISE_MEMORY)
async def revise_memory(context: Context, command: ReviseMemory) -> api.RevisionResult:
    held, _, token = await context.backend.proposals.revise(context.caller, command)

    def row() -> api.Revision:
        return memory.row_of(
            context.log, held, memories.revision(context.log, held.id, held.version)
        )

    return api.RevisionResult(revision=await to_thread(row), token=token)


@handles(api.BRIEF_SESSION)
async def brief_session(context: Context, command: BriefSession) -> api.BriefingResult:
    session, _, token = await context.backend.runs.brief(context.caller, command)
    return api.BriefingResult(briefing=await _briefing(context, session), token=token)


@handles(api.GET_BRIEFING)
async def get_briefing(context: Context, query: api.GetBriefing) -> api.BriefingResult:
    session = await to_thread(context.session, query.session_id)
    if session.key_destroyed:
        raise errors.SessionErased
    return api.BriefingResult(briefing=await _briefing(context, session))


async def measure(log: Log, transcript: ReadModel, caller: Caller, passage: Passage) -> int:
    """How many characters of history a service's agent would be given."""
    model = await _reached(log, transcript, caller.scope, passage)
    return len(await to_thread(briefings.passage_text, model, log, passage))


async def _briefing(context: Context, session: Session) -> api.Briefing:
    if (briefed := session.live.briefing) is None:
        return api.Briefing()
    log, history = context.log, ""
    if passage := briefed.passage:
        model = await _reached(log, context.backend.models["transcript"], context.scope, passage)
        history = await to_thread(briefings.passage_text, model, log, passage, briefed.purpose)
    return await to_thread(briefings.briefing, log, briefed, history)


async def _reached(
    log: Log, transcript: ReadModel, scope: OwnerScope, passage: Passage
) -> ModelView:
    """Waits until the transcript read model has the whole passage."""

    def locate() -> tuple[int, list[tuple[str, int]]]:
        source = service_contexts.source(log, passage.session_id)
        [last] = log.page(source.id, passage.version - 1, 1)
        return last.position, list(log.lineage(source.changed({"version": last.version})))

    position, lineage = await to_thread(locate)
    return await transcript.at(position, scope, lineage)
