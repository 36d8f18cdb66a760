"""Handlers that select the sessions of a legal matter, and sign the manifest of their export."""

import uuid
from asyncio import to_thread
from contextlib import suppress

from minutebook.api import matters as api
from minutebook.api.search import SEARCH, Search, SearchPage
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import HANDLERS, handles
from minutebook.domain import errors, limits
from minutebook.domain.privacy.matters import MatterExported, Period
from minutebook.projections.inventory.matters import Selection
from minutebook.projections.search.texts import FILE
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.stream import cursors


@handles(api.SELECT_MATTER)
async def select_matter(context: Context, query: api.SelectMatter) -> api.Matter:
    Period.checked(query.since, query.until)
    log, scope = context.log, context.scope
    people = await to_thread(_people, context, query.people)
    position = await to_thread(log.rows.last_position)
    inventory = await context.read_model("inventory", query, position)
    hits = await _hits(context, query) if query.text else None
    matter = await to_thread(
        lambda: Selection(inventory, log, scope, people, position).matter(query, hits)
    )
    return matter.changed({"people": people or sorted(scope.owners or ())})


@handles(api.SIGN_MATTER)
async def sign_matter(context: Context, command: api.SignMatter) -> api.MatterSignature:
    caller, pending = context.caller, UnitOfWork(context.caller)
    stream_id = str(uuid.uuid5(uuid.UUID(caller.actor), f"matter/{command.manifest_sha256}"))
    pending.note(
        MatterExported(manifest_sha256=command.manifest_sha256, role=caller.role), stream_id
    )
    with suppress(WriteConflict):  # An earlier attempt has recorded it.
        await context.backend.committer.commit_pending(pending)
    event, checkpoint = await context.backend.proofs.prove(stream_id, 1)
    return api.MatterSignature(event=event, checkpoint=checkpoint.note)


def _people(context: Context, named: list[str]) -> list[str]:
    """Their ids. Someone outside the scope looks exactly like someone who does not exist."""
    ids, owners = [], context.scope.owners
    for number, name in enumerate(named, start=1):
        id_ = context.log.names.find(context.scope.names, name)
        if id_ is None or (owners is not None and id_ not in owners):
            raise errors.OwnerNotFound(f"Person {number} of the matter is nobody whom you can see.")
        ids.append(id_)
    return list(dict.fromkeys(ids))


async def _hits(context: Context, query: api.SelectMatter) -> dict[str, int]:
    """The first version at which the search finds the text, for each session that has it."""
    search = Search(
        text=query.text,
        since=query.since,
        copies=True,
        token=cursors.LATEST,
        page_size=limits.PAGE_ROWS.value,
    )
    period = Period(query.since, query.until)
    firsts: dict[str, int] = {}
    while True:
        page: SearchPage = await HANDLERS[SEARCH](context, search)
        # A side file has the time of its import, which may be long after that of its message.
        for hit in (it for it in page.hits if it.kind == FILE or period.includes(it.occurred_at)):
            firsts[hit.session_id] = min(hit.version, firsts.get(hit.session_id, hit.version))
        if not page.next_page_token:
            return firsts
        search = search.changed({"page_token": page.next_page_token})
