from asyncio import to_thread

from minutebook.api import debugging as api
from minutebook.api.sessions import SessionResult
from minutebook.commands.executor import Done
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.domain.runs import commands as c
from minutebook.domain.session.events import EventRef
from minutebook.domain.session.lifecycle import existing_version
from minutebook.domain.session.state import Session
from minutebook.projections.engine.read_model import ModelView
from minutebook.projections.from_log import session_tree
from minutebook.projections.query_support import past
from minutebook.projections.transcript import diff, turns
from minutebook.store.log.event_log import Log


@handles(api.DIFF_SESSIONS)
async def diff_sessions(context: Context, query: api.DiffSessions) -> api.SessionDiff:
    left, one = await _history(context, query.session_id, query.version)
    right, other = await _history(context, query.other_id or left.id, query.other_version)

    def compare() -> api.SessionDiff:
        log, row_of = context.log, context.backend.spend.row_of
        found = diff.compare(turns.turns(one, log, left), turns.turns(other, log, right))
        return api.SessionDiff(**vars(found), left=row_of(log, left), right=row_of(log, right))

    return await to_thread(compare)


@handles(api.GET_SESSION_TREE)
async def get_session_tree(context: Context, query: api.GetSessionTree) -> api.SessionTree:
    session = await to_thread(context.session, query.session_id)
    model = await context.read_model("inventory", query, session.position)
    return await to_thread(session_tree.tree, model, context.log, session, context.backend.spend)


@handles(api.REPLAY_SESSION)
async def replay_session(context: Context, command: c.ReplaySession) -> SessionResult:
    source, model = await _history(context, command.session_id, None)
    wanted = existing_version(source.version, command.from_version)
    plan = await to_thread(_plan, context.log, model, source, wanted)
    done = await context.backend.debugging.replay(context.caller, command, *plan)
    return await _result(context, done)


@handles(api.DEBUG_SESSION)
async def debug_session(context: Context, command: c.DebugSession) -> SessionResult:
    return await _result(context, await context.backend.debugging.debug(context.caller, command))


def _plan(
    log: Log, model: ModelView, source: Session, wanted: int
) -> tuple[int, list[list[EventRef]]]:
    """Return the version to fork at, moved back to a turn boundary, and the prompts after it."""
    version, later = wanted, []
    for turn in turns.turns(model, log, source):
        own = [it for it in turn.prompts if it.session_id == source.id and not it.erased]
        if own and turn.goes_beyond(wanted):
            version = min(version, turn.belongs_at[own[0].position] - 1)
            later.append([EventRef(stream_id=source.id, version=it.version) for it in own])
    if source.key_destroyed:
        raise errors.SessionErased
    if not turns.leads_to_the_present(model, log, source, version):
        raise errors.InvalidArgument(
            f"Version {wanted} is on an abandoned branch, and a replay follows the active branch. "
            f"Give a version on the active branch, or fork at {wanted} and prompt the fork.",
            field="from_version",
        )
    return version, later


async def _result(context: Context, done: Done[Session]) -> SessionResult:
    row = await to_thread(context.backend.spend.row_of, context.log, done.state)
    return SessionResult(session=row, token=done.token, created=True)


async def _history(
    context: Context, session_id: str, version: int | None
) -> tuple[Session, ModelView]:
    def load() -> tuple[Session, list[tuple[str, int]]]:
        now = context.session(session_id)
        then = past.at_version(context.log, now, existing_version(now.version, version))
        return then, [*context.log.lineage(then)]

    session, lineage = await to_thread(load)
    return session, await context.backend.models["transcript"].at(
        session.position, context.scope, lineage
    )
