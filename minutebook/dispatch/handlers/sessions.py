"""Handlers for sessions and their transcripts.

Commands answer from the log alone, so they keep working while a read model is behind.
"""

from asyncio import to_thread
from collections.abc import Awaitable, Callable
from datetime import datetime

from minutebook.api import sessions as api
from minutebook.api.base import Deleted
from minutebook.commands.executor import Done
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.domain.session import commands as c
from minutebook.domain.session.events import MessageFacts
from minutebook.domain.session.state import Session
from minutebook.projections.engine.read_model import ModelView
from minutebook.projections.from_log.sessions import new_row
from minutebook.projections.inventory import query as inventory_query
from minutebook.projections.inventory.relatives import with_relatives
from minutebook.projections.query_support import past
from minutebook.projections.transcript import linear
from minutebook.projections.transcript import query as transcript
from minutebook.stream import cursors
from minutebook.wire.json_replies import JsonReply, SendAhead

_JsonPage = JsonReply[api.TranscriptPage]
_Located = tuple[Session, int, datetime | None]
"""A session, the version of it to read, and the time to report as `as_of`."""


@handles(api.CREATE_SESSION)
async def create_session(context: Context, command: c.CreateSession) -> api.SessionResult:
    return await _result(context, await context.backend.sessions.create(context.caller, command))


@handles(api.UPDATE_SESSION)
async def update_session(context: Context, command: c.UpdateSession) -> api.SessionResult:
    return await _result(context, await context.backend.sessions.update(context.caller, command))


@handles(api.FORK_SESSION)
async def fork_session(context: Context, command: c.ForkSession) -> api.SessionResult:
    return await _result(context, await context.backend.sessions.fork(context.caller, command))


@handles(api.CLEAR_SESSION)
async def clear_session(context: Context, command: c.ClearSession) -> api.SessionResult:
    return await _result(context, await context.backend.sessions.clear(context.caller, command))


@handles(api.DELETE_SESSION)
async def delete_session(context: Context, command: c.DeleteSession) -> Deleted:
    return Deleted(token=(await context.backend.sessions.delete(context.caller, command)).token)


@handles(api.APPEND)
async def append(context: Context, command: c.Append) -> api.Receipt:
    done = await context.backend.sessions.append(context.caller, command)
    if not (read := command.read):
        return receipt_of(done)
    session = done.state
    query = api.GetTranscript(view=read.view, backward=True, page_size=read.last)
    try:
        page = await _transcript(context, lambda: (session, session.version, None), query)
    except (errors.ProjectionBehind, errors.StreamParked) as error:
        stored = f"The append is stored, as version {session.version}; only its read failed."
        raise type(error)(
            f"{stored} {error}", **error.details, stored_version=session.version
        ) from None
    return receipt_of(done).changed({"messages": page.parsed().messages})


def receipt_of(done: Done[Session]) -> api.Receipt:
    session, events, token = done
    ids = [it.facts.message_id for it in events if isinstance(it.facts, MessageFacts)]
    return api.Receipt.unchecked(
        {
            "session_id": session.id,
            "version": session.version,
            "position": session.position,
            "token": token,
            "message_ids": ids,
            "run_id": events[-1].run_id if events else session.run_id,
            "messages": [],
        }
    )


@handles(api.GET_SESSION)
async def get_session(context: Context, query: api.GetSession) -> api.FoundSession:
    """Read a session from the log. For a subagent, wait for the inventory to find its parent."""
    log, sessions = context.log, context.backend.sessions

    def read() -> api.SessionRow:
        cursors.position_of_token(log, query.token)
        session_id = query.session_id or sessions.id_of_key(context.caller, query.key) or ""
        return past.row_as_of(log, context.session(session_id), query, context.backend.spend.row_of)

    row = await to_thread(read)
    if not context.scope.sees_content:
        row = _without_content(row)
    elif row.relation == "subagent":
        model = await context.read_model("inventory", query)
        row = await to_thread(with_relatives, model, log, row)
    return api.FoundSession(session=row, epoch=log.database.epoch)


@handles(api.LIST_SESSIONS)
async def list_sessions(context: Context, query: api.ListSessions) -> JsonReply[api.SessionPage]:
    is_past = query.at_time or query.at_position
    then = await to_thread(past.position_of, context.log, query) if is_past else 0
    model = await context.read_model("inventory", query, then or 0)
    return await to_thread(
        inventory_query.list_sessions,
        model,
        context.log,
        context.scope,
        query,
        context.backend.spend,
    )


@handles(api.GET_TRANSCRIPT)
async def get_transcript(context: Context, query: api.GetTranscript) -> _JsonPage:
    log = context.log
    is_known = query.token == cursors.LATEST or cursors.recent_position(
        context.backend.follower, query.token
    )

    def locate() -> _Located:
        if not is_known:
            cursors.position_of_token(log, query.token)
        session = context.session(query.session_id)
        version = past.version_of(log, session, query)
        asked = log.page(session.id, version - 1, 1) if query.at_version else []
        return session, version, past.instant(log, query, asked[0].position if asked else None)

    return await _transcript(context, locate, query, context.send_ahead)


async def _result(context: Context, done: Done[Session]) -> api.SessionResult:
    row = new_row(context.log, done.state, done.events) if done.created else None
    row = row or await to_thread(context.backend.spend.row_of, context.log, done.state)
    row = row if context.scope.sees_content else _without_content(row)
    return api.SessionResult(session=row, token=done.token, created=done.created)


def _without_content(row: api.SessionRow) -> api.SessionRow:
    shown = {"id", "owner", "kind", "state", "version", "created_at", "updated_at", "erased"}
    return api.SessionRow(**row.model_dump(include=shown), usage=api.UsageTotals(), collected=True)


async def _transcript(
    context: Context,
    locate: Callable[[], _Located],
    query: api.GetTranscript,
    send_ahead: SendAhead | None = None,
) -> _JsonPage:
    """Read a transcript page. Unless it is linear, wait until the read model has its last event.

    The query's token is ignored, since no valid token can be ahead of that event for this session.
    """
    log, model = context.log, context.backend.models["transcript"]

    def read_or_wait() -> _JsonPage | Callable[[], Awaitable[_JsonPage]]:
        session, version, as_of = locate()
        if linear.can_read(session, query):
            return linear.page(log, session, version, query, as_of, send_ahead)
        needs = (
            session.position,
            context.scope,
            [(session.id, version), *[*log.lineage(session)][1:]],
        )

        def read(view: ModelView) -> _JsonPage:
            return transcript.page(view, log, session, version, query, as_of)

        async def wait() -> _JsonPage:
            return await to_thread(read, await model.at(*needs))

        return read(view) if (view := model.if_at(*needs)) else wait

    outcome = await to_thread(read_or_wait)
    return outcome if isinstance(outcome, JsonReply) else await outcome()
