import asyncio
import time
from asyncio import to_thread
from contextlib import suppress

from minutebook.api import secrets as api
from minutebook.api.access import OVERSEERS
from minutebook.commands.secrets import purges
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.domain.secrets.events import PurgeStarted
from minutebook.projections.secrets import query as findings
from minutebook.stream import cursors

_LOOK_SECONDS = 0.5


@handles(api.LIST_SECRETS)
async def list_secrets(context: Context, query: api.ListSecrets) -> api.SecretPage:
    model = await context.complete_model("secrets", query, query.page_token)
    return await to_thread(findings.page, model, context.log, context.scope, query)


@handles(api.PURGE_SECRET)
async def purge_secret(context: Context, command: api.PurgeSecret) -> api.PurgeResult:
    log, tenant = context.log, context.caller.tenant
    if bool(command.fingerprint) == bool(command.text):
        raise errors.InvalidArgument("Give either a fingerprint or a text.", field="fingerprint")
    if command.text:
        target = await to_thread(purges.target_of_text, log, tenant, command.text)
    else:
        fingerprint = command.fingerprint.strip().lower()
        head = await to_thread(log.rows.last_position)
        model = await context.read_model("secrets", api.ListSecrets(), at_least=head)
        places = findings.places_of(model, context.scope, fingerprint)
        target = await to_thread(purges.target_at, log, tenant, fingerprint, places)
    reason = command.reason.strip()
    asked = {"fingerprint": target.fingerprint} | ({"reason": reason} if reason else {})
    audit = context.backend.access_log.read
    await audit(context.caller, context.scope, api.PURGE_SECRET.name, None, asked, export=False)
    purge_id = await context.backend.purges.start(
        context.caller, context.scope, target, with_reason=bool(reason)
    )
    return await _result(context, purge_id, command.wait_seconds)


@handles(api.GET_PURGE)
async def get_purge(context: Context, query: api.GetPurge) -> api.PurgeResult:
    return await _result(context, query.id, query.wait_seconds)


async def _result(context: Context, purge_id: str, wait_seconds: int) -> api.PurgeResult:
    deadline = time.monotonic() + wait_seconds
    row = await to_thread(_row, context, purge_id)
    while not row.completed_at and (left := deadline - time.monotonic()) > 0:
        if not await context.backend.purges.wait(purge_id, left):
            await asyncio.sleep(min(left, _LOOK_SECONDS))  # Another process may be running it.
        row = await to_thread(_row, context, purge_id)
    if row.completed_at:
        with suppress(errors.NotSignedYet, errors.SigningRefused):
            completion, checkpoint = await context.backend.proofs.prove(purge_id, 2)
            row = row.changed({"completion": completion, "checkpoint": checkpoint})
    return api.PurgeResult(purge=row, token=cursors.token(await to_thread(context.log.rows.head)))


def _row(context: Context, purge_id: str) -> api.Purge:
    caller, events = context.caller, context.log.page(purge_id, 0, 2)
    if not (events and isinstance(events[0].facts, PurgeStarted)):
        raise errors.PurgeNotFound
    started, *completed = events
    if started.tenant != caller.tenant or not (
        started.owner == caller.owner or caller.role in OVERSEERS
    ):
        raise errors.PurgeNotFound
    fields = dict(started.facts, id=purge_id, owner=started.owner, started_at=started.recorded_at)
    for event in completed:
        fields |= dict(event.facts, completed_at=event.recorded_at)
    return api.Purge.model_validate(fields, extra="ignore")
