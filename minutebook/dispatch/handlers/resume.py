"""Handlers for resuming a session in an agent."""

from asyncio import to_thread

from minutebook.api import resume as api
from minutebook.commands.sessions import fork_points
from minutebook.commands.sessions.commands import unless_erased
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain.session.state import Session
from minutebook.projections.transcript import fork_context
from minutebook.stream import cursors
from minutebook.wire.json_replies import JsonReply


@handles(api.EXPORT_CONTEXT)
async def export_context(context: Context, query: api.ExportContext) -> JsonReply[api.ContextPage]:
    log = context.log

    def locate() -> tuple[Session, list[tuple[str, int]]]:
        cursors.position_of_token(log, query.token)
        session = unless_erased(context.session(query.session_id))
        return session, list(log.lineage(session))

    session, lineage = await to_thread(locate)
    model = await context.backend.models["transcript"].at(session.position, context.scope, lineage)
    return await to_thread(fork_context.page, model, log, session, query)


@handles(api.CHECK_FORK_POINT)
def check_fork_point(context: Context, query: api.CheckForkPoint) -> api.ForkPointStatus:
    return api.ForkPointStatus(history=fork_points.history_at(context.log, context.caller, query))
