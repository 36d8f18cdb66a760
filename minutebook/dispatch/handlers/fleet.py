"""Handlers that enrol collectors, take their heartbeats, and list them."""

from asyncio import to_thread
from datetime import UTC, datetime

from minutebook.api import fleet as api
from minutebook.api.identity import ApiToken, IssuedToken
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors, limits
from minutebook.domain.values import from_micros, to_micros
from minutebook.projections.query_support.page_tokens import (
    page_token,
    parse_page_token,
    within_a_page,
)
from minutebook.store import heartbeats
from minutebook.store.heartbeats import Place, StoredHeartbeat


class _Report(api.Heartbeat):
    """A heartbeat as it is stored."""

    credential: str


@handles(api.ENROL_COLLECTOR)
async def enrol_collector(context: Context, command: api.EnrolCollector) -> IssuedToken:
    issued = await context.backend.tokens.enrol(context.caller, command.host)
    # List the host now, so that a collector that never starts is noticed too.
    report = _Report(host=command.host, machine=command.machine, credential=issued.token.id)
    await to_thread(_store, context, report)
    return issued


@handles(api.RENEW_COLLECTOR)
async def renew_collector(context: Context, command: api.RenewCollector) -> ApiToken:
    return await context.backend.tokens.renew_with_sign_in(context.caller, command.id)


@handles(api.HEARTBEAT)
async def heartbeat(context: Context, beat: api.Heartbeat) -> api.HeartbeatReceipt:
    token, most = await context.backend.tokens.renew(context.caller), limits.HEARTBEAT_CHARS.value
    failures = [
        # The end of a path is what tells one file from another.
        api.FailedFile(path=it.path[-most:], reason=it.reason[:most])
        for it in beat.failures[: limits.HEARTBEAT_FAILURES.value]
    ]
    bounded = {
        "host": (token and token.details.host) or beat.host,
        "version": beat.version[:most],
        "failures": failures,
        "failed_files": max(beat.failed_files, len(beat.failures)),
        "credential": context.caller.credential,
    }
    await to_thread(_store, context, _Report.model_validate(vars(beat) | bounded))
    return api.HeartbeatReceipt(
        next_seconds=limits.COLLECTOR_HEARTBEAT_SECONDS.value,
        expires_at=token.expires_at if token else None,
        token_to_renew=token.id if token and token.renewal(datetime.now(UTC)) else "",
    )


@handles(api.LIST_COLLECTORS)
def list_collectors(context: Context, query: api.ListCollectors) -> api.CollectorPage:
    now, after = to_micros(context.log.now()), Place()
    if query.page_token:
        numbers, _, last_id = query.page_token.partition("/")
        if not (last_id.isascii() and last_id.isalnum()):
            raise errors.CursorMalformed
        now, rank = parse_page_token(query, numbers, 2)
        after = Place(rank, last_id)
    silent_before, seen_until = now - limits.SILENT_COLLECTOR_MINUTES.value * 60 * 10**6, 2**62
    if query.silent_seconds is not None:
        seen_until = now - query.silent_seconds * 10**6
        silent_before = seen_until + 1
    times = {"silent_before": silent_before, "seen_until": seen_until}
    found = heartbeats.page(context.log, context.scope, after, query.page_size + 1, **times)
    rows = within_a_page(_row(it, silent_before) for it in found[: query.page_size])
    if len(rows) == len(found):
        return api.CollectorPage(collectors=rows)
    last = found[len(rows) - 1].place
    more = f"{page_token(query, now, last.rank)}/{last.id}"
    return api.CollectorPage(collectors=rows, next_page_token=more)


@handles(api.FORGET_COLLECTOR)
def forget_collector(context: Context, command: api.ForgetCollector) -> api.ForgottenCollector:
    found = command.id.isalnum() and heartbeats.forget(
        context.log, context.scope.tenant, command.id
    )
    return api.ForgottenCollector(found=found)


def _store(context: Context, report: _Report) -> None:
    # A host's name has no control character, so no two pairs give the same text.
    machine, data = f"{report.host}\n{report.machine}", report.model_dump_json(exclude={"machine"})
    heartbeats.put(context.log, context.caller, machine, data.encode())


def _row(stored: StoredHeartbeat, silent_before: int) -> api.Collector:
    report = _Report.model_validate_json(stored.report, extra="ignore")
    state: api.CollectorState = "idle"
    if stored.seen_micros < silent_before:
        state = "silent"
    elif report.failed_files:
        state = "failing"
    elif report.backlog_files or report.backlog_bytes:
        state = "behind"
    return api.Collector(
        id=stored.place.id,
        owner=stored.owner,
        person=stored.subject,
        state=state,
        last_contact_at=from_micros(stored.seen_micros),
        **report.model_dump(exclude={"machine"}),
    )
