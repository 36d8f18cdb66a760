"""Handlers that prompt, steer and answer runs. They read only the log, never a read model."""

from asyncio import to_thread

from minutebook.api import runs as api
from minutebook.commands.executor import Done
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors, limits
from minutebook.domain.runs import commands as c
from minutebook.domain.runs import events as r
from minutebook.domain.runs.pending_claims import inbox_of
from minutebook.domain.session import description
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log
from minutebook.stream import cursors
from minutebook.stream.watch import Filter


@handles(api.PROMPT)
async def prompt(context: Context, command: c.Prompt) -> api.RunReceipt:
    return await _receipt(context, await context.backend.runs.prompt(context.caller, command))


@handles(api.STEER)
async def steer(context: Context, command: c.Steer) -> api.RunReceipt:
    return await _receipt(context, await context.backend.runs.steer(context.caller, command))


@handles(api.RETRACT_STEER)
async def retract_steer(context: Context, command: c.RetractSteer) -> api.RunReceipt:
    return await _receipt(context, await context.backend.runs.retract(context.caller, command))


@handles(api.CANCEL_RUN)
async def cancel_run(context: Context, command: c.CancelRun) -> api.RunReceipt:
    return await _receipt(context, await context.backend.runs.cancel(context.caller, command))


@handles(api.CONFIGURE_SESSION)
async def configure_session(context: Context, command: c.ConfigureSession) -> api.RunReceipt:
    return await _receipt(context, await context.backend.runs.configure(context.caller, command))


@handles(api.COMPACT_SESSION)
async def compact_session(context: Context, command: c.CompactSession) -> api.RunReceipt:
    return await _receipt(context, await context.backend.runs.compact(context.caller, command))


@handles(api.RETRY_RUN)
async def retry_run(context: Context, command: c.RetryRun) -> api.RunReceipt:
    return await _receipt(context, await context.backend.runs.retry(context.caller, command))


@handles(api.CLOSE_SESSION)
async def close_session(context: Context, command: c.CloseSession) -> api.RunReceipt:
    return await _receipt(context, await context.backend.runs.close(context.caller, command))


@handles(api.ANSWER)
async def answer(context: Context, command: c.Answer) -> api.RunReceipt:
    return await _receipt(context, await context.backend.runs.answer(context.caller, command))


@handles(api.LIST_INTERACTIONS)
def list_interactions(context: Context, query: api.ListInteractions) -> api.InteractionPage:
    """A page never splits one session's interactions, so it may be a little over its size."""
    if query.session_id:
        session = context.session(query.session_id)
        return api.InteractionPage(interactions=_waiting(context.log, session))
    mine = "" if context.scope.owners is None else f"{context.scope.owner}/"
    if not (query.page_token or mine).startswith(mine):
        raise errors.CursorMalformed
    after, size = query.page_token or mine, query.page_size
    claims = context.log.claims.in_scope(
        inbox_of(context.scope.tenant), size + 1, after, before=f"{mine}~"
    )
    found: list[api.Interaction] = []
    weight = 0
    for claim, session_id in claims:
        if len(found) >= size or weight > limits.PAGE_BYTES.value:
            return api.InteractionPage(interactions=found, next_page_token=after)
        rows = _waiting(context.log, asking) if (asking := context.log.load(session_id)) else []
        found += rows
        weight += sum(len(row.model_dump_json()) for row in rows)
        after = claim.digest
    return api.InteractionPage(interactions=found, next_page_token=after * (len(claims) > size))


@handles(api.LIST_HARNESSES)
def list_harnesses(context: Context, _query: api.ListHarnesses) -> api.Harnesses:
    return api.Harnesses(harnesses=context.log.runners.harnesses(context.scope.tenant))


async def _receipt(context: Context, done: Done[Session]) -> api.RunReceipt:
    session, events, token = done
    position = events[0].position - 1 if events else session.position
    [before] = await to_thread(context.log.read, position - 1, 1)
    watched = Filter(context.scope, session.id).name
    steers = (event.facts for event in events if isinstance(event.facts, r.SteerQueued))
    return api.RunReceipt(
        session_id=session.id,
        version=session.version,
        token=token,
        state=session.state,
        run_id=session.run_id or next((it.run_id for it in events if it.run_id), None),
        steer_id=next((facts.steer_id for facts in steers), None),
        cursor=cursors.cursor(before.epoch, before.position, before.leaf_hash, watched),
    )


def _waiting(log: Log, session: Session) -> list[api.Interaction]:
    asked = [it for it in session.live.waiting.values() if it.answerable]
    events = log.fetch((session.id, it.version) for it in asked)
    titled = [(session.title.stream_id, session.title.version)] if session.title else []
    title = description.title(session, log.contents(titled))
    rows = []
    for it in asked:
        content = log.open(event := events[session.id, it.version])
        shown = content if isinstance(content, r.InteractionContent) else r.InteractionContent()
        row = api.Interaction(
            **it.opened.model_dump(include={"kind", "verdicts", "digest", "expires_at"}),
            id=it.opened.interaction_id,
            session_id=session.id,
            session_title=title,
            owner=session.owner,
            run_id=it.run_id,
            parts=shown.parts,
            choices=shown.choices,
            opened_at=event.recorded_at,
            outlived_its_run=it.run_id != session.run_id,
        )
        rows.append(row)
    return rows
