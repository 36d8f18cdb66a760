import asyncio
import time
from asyncio import to_thread

from minutebook.api import secrets as api
from minutebook.commands.secrets import purges
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.domain.events import Event
from minutebook.domain.secrets.events import PurgeStarted, bar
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
        target = await to_thread(
            purges.target_of_text, log, tenant, command.text, even_if_common=command.even_if_common
        )
    else:
        fingerprint = command.fingerprint.strip().lower()
        head = await to_thread(log.rows.last_position)
        model = await context.read_model("secrets", api.ListSecrets(), at_least=head)
        places = findings.places_of(model, context.scope, fingerprint)
        target = await to_thread(purges.target_at, log, tenant, fingerprint, places)
    reason = command.reason.strip()
    asked = {"fingerprint": target.fingerprint} | ({"reason": reason} if reason else {})
    scope, audit = context.scope, context.backend.access_log.command
    caller = await audit(context.caller, scope.name, api.PURGE_SECRET.name, None, asked)
    purge_id = await context.backend.purges.start(caller, scope, target, with_reason=bool(reason))
    return await _result(context, purge_id, command.wait_seconds)


@handles(api.GET_PURGE)
async def get_purge(context: Context, query: api.GetPurge) -> api.PurgeResult:
    return await _result(context, query.id, query.wait_seconds)


@handles(api.LIFT_PURGE)
async def lift_purge(context: Context, command: api.LiftPurge) -> api.PurgeResult:
    caller, [started, *_] = context.caller, await to_thread(_events, context, command.id)
    if started.facts_as(PurgeStarted).by_admin and caller.role != "admin":
        raise errors.PermissionDenied("Only an admin may lift an admin's purge.")
    await context.backend.purges.lift(caller, command.id)
    return await _result(context, command.id, 0)


async def _result(context: Context, purge_id: str, wait_seconds: int) -> api.PurgeResult:
    deadline = time.monotonic() + wait_seconds
    row = await to_thread(_row, context, purge_id)
    while not row.completed_at and (left := deadline - time.monotonic()) > 0:
        if not await context.backend.purges.wait(purge_id, left):
            await asyncio.sleep(min(left, _LOOK_SECONDS))  # Another process may be running it.
        row = await to_thread(_row, context, purge_id)
    if row.completed_at:
        try:
            completion, checkpoint = await context.backend.proofs.prove(purge_id, 2)
            row = row.changed({"completion": completion, "checkpoint": checkpoint})
        except errors.NotSignedYet:
            pass
        except errors.SigningRefused as refusal:
            row = row.changed({"signing_refusal": str(refusal)})
    return api.PurgeResult(purge=row, token=cursors.token(await to_thread(context.log.rows.head)))


def _events(context: Context, purge_id: str) -> list[Event]:
    """The purge's start, and its completion if it has one."""
    events = context.log.page(purge_id, 0, 2)
    if not (events and isinstance(events[0].facts, PurgeStarted)):
        raise errors.PurgeNotFound
    if events[0].tenant != context.scope.tenant or not context.scope.covers(events[0]):
        raise errors.PurgeNotFound
    return events


def _row(context: Context, purge_id: str) -> api.Purge:
    started, *completed = _events(context, purge_id)
    fields = dict(started.facts, id=purge_id, owner=started.owner, started_at=started.recorded_at)
    fields["masks_imports"] = bool(context.log.claims.holders([bar(started)]))
    for event in completed:
        fields |= dict(event.facts, completed_at=event.recorded_at)
    return api.Purge.model_validate(fields, extra="ignore")
