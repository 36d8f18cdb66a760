from asyncio import to_thread
from typing import Any

from minutebook.api import erasure as api
from minutebook.api.audit import ProvenEvent
from minutebook.api.declarations import Method
from minutebook.dispatch.context import Context
from minutebook.dispatch.proofs import proven
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.domain.privacy.erasure import ErasureDetails, ErasureStarted
from minutebook.domain.values import Model
from minutebook.projections.inventory import listings
from minutebook.store.log.event_log import Log
from minutebook.store.log.mapper import disclose
from minutebook.store.lookups import memories
from minutebook.store.proofs.tree import Tree
from minutebook.stream import cursors

_ERASING: list[Method[Any, api.ErasureResult]] = [
    *(api.ERASE_SESSION, api.REDACT, api.ERASE_PERSON, api.ERASE_PROPOSAL, api.ERASE_SERVICE)
]


@handles(*_ERASING)
async def erase(context: Context, command: Model) -> api.ErasureResult:
    facts = ErasureStarted(**command.model_dump(exclude={"owner", "reason"}))
    erasing = context.backend.erasures.erase(context.caller, facts, vars(command)["reason"])
    return await _result(context, await erasing)


@handles(api.ERASE_LABELLED)
async def erase_labelled(context: Context, command: api.EraseLabelled) -> api.ErasureResult:
    erasure_id = await context.backend.erasures.erase_labelled(
        context.caller, context.scope, command.labels, command.reason
    )
    return await _result(context, erasure_id)


@handles(api.ERASE_MEMORY)
async def erase_memory(context: Context, command: api.EraseMemory) -> api.ErasureResult:
    slot = await to_thread(memories.to_erase, context.log, context.scope.owner, command)
    erasing = context.backend.erasures.erase(
        context.caller, ErasureStarted(slot=slot), command.reason
    )
    return await _result(context, await erasing)


@handles(api.GET_ERASURE)
async def get_erasure(context: Context, query: api.GetErasure) -> api.ErasureResult:
    return await _result(context, query.id)


@handles(api.LIST_ERASURES)
async def list_erasures(context: Context, query: api.ListErasures) -> api.ErasurePage:
    log, model = context.log, await context.read_model("inventory", query)
    rows, more = await to_thread(
        listings.streams,
        model,
        log,
        context.scope,
        ErasureStarted,
        query,
        lambda id_, _: _row(log, id_),
    )
    return api.ErasurePage(erasures=rows, next_page_token=more)


@handles(api.PLACE_HOLD)
async def place_hold(context: Context, command: api.PlaceHold) -> api.PlacedHold:
    return await context.backend.holds.place(context.caller, command)


@handles(api.RELEASE_HOLD)
async def release_hold(context: Context, command: api.ReleaseHold) -> api.Released:
    return await context.backend.holds.release(context.caller, command)


@handles(api.LIST_HOLDS)
def list_holds(context: Context, query: api.ListHolds) -> api.HoldPage:
    return context.backend.holds.page(context.scope.tenant, query)


async def _result(context: Context, erasure_id: str) -> api.ErasureResult:
    row = await to_thread(_row, context.log, erasure_id)
    if row.owner != context.caller.owner:
        raise errors.ErasureNotFound
    if row.completed_at:
        try:
            completion, checkpoint = await context.backend.proofs.prove(erasure_id, 2)
            start = await to_thread(_proven_start, context.log, erasure_id, checkpoint.size)
            row = row.changed({"completion": completion, "checkpoint": checkpoint, "start": start})
        except errors.NotSignedYet:
            pass
        except errors.SigningRefused as refusal:
            row = row.changed({"signing_refusal": str(refusal)})
    head = await to_thread(context.log.rows.head)
    return api.ErasureResult(erasure=row, token=cursors.token(head))


def _proven_start(log: Log, erasure_id: str, tree_size: int) -> ProvenEvent | None:
    """The erasure's first event with its content, or None if it has no content."""
    [row] = log.rows.of_stream(erasure_id, limit=1, sealed=True)
    if not (row.sealed and (key := log.keys.get(erasure_id))):
        return None
    salt, content = disclose(row, row.sealed, key)
    return proven(Tree(log.database), row, tree_size).changed({"salt": salt, "content": content})


def _row(log: Log, erasure_id: str) -> api.Erasure:
    events = log.page(erasure_id, 0, 2)
    if not (events and isinstance(events[0].facts, ErasureStarted)):
        raise errors.ErasureNotFound
    started, *completed = events
    fields = dict(started.facts, owner=started.owner, started_at=started.recorded_at)
    del fields["key"], fields["first"], fields["by_admin"]
    if isinstance(details := log.open(started), ErasureDetails):
        fields |= {"reason": details.reason, "labels": details.labels}
    for event in completed:
        fields |= dict(event.facts, completed_at=event.recorded_at)
    return api.Erasure.model_validate(fields | {"id": erasure_id}, extra="ignore")
