"""What the debug service's methods do."""

from asyncio import to_thread
from collections.abc import Mapping

from minutebook.api import debugging as m
from minutebook.api.debugging import DEBUG_SESSION, DIFF_SESSIONS, GET_SESSION_TREE, REPLAY_SESSION
from minutebook.api.sessions import SessionResult
from minutebook.commands.debugging.commands import DebugCommands
from minutebook.commands.executor import Done
from minutebook.dispatch.handlers.base import Handlers
from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.domain.runs import commands as c
from minutebook.domain.session.events import EventRef
from minutebook.domain.session.lifecycle import existing_version
from minutebook.domain.session.state import Session
from minutebook.projections.engine.read_model import ModelView, ReadModel
from minutebook.projections.from_log import session_tree
from minutebook.projections.from_log.sessions import row_of
from minutebook.projections.query_support import past
from minutebook.projections.transcript import diff, turns
from minutebook.store.log.event_log import Log
from minutebook.stream import cursors


class Debugging:
    def __init__(self, log: Log, commands: DebugCommands, models: Mapping[str, ReadModel]) -> None:
        self._log = log
        self._commands = commands
        self._models = models

    def handlers(self) -> Handlers:
        return {
            DIFF_SESSIONS: self._diff,
            GET_SESSION_TREE: self._tree,
            REPLAY_SESSION: self._replay,
            DEBUG_SESSION: self._debug,
        }

    async def _diff(self, caller: Caller, query: m.DiffSessions) -> m.SessionDiff:
        left, one = await self._history(caller, query.session_id, query.version)
        right, other = await self._history(caller, query.other_id or left.id, query.other_version)

        def compare() -> m.SessionDiff:
            log = self._log
            found = diff.compare(turns.turns(one, log, left), turns.turns(other, log, right))
            return m.SessionDiff(**vars(found), left=row_of(log, left), right=row_of(log, right))

        return await to_thread(compare)

    async def _tree(self, caller: Caller, query: m.GetSessionTree) -> m.SessionTree:
        session = await to_thread(self._log.session, caller, query.session_id)
        position = await to_thread(cursors.position_of_token, self._log, query.token)
        model = await self._models["inventory"].at(max(position, session.position), caller)
        return await to_thread(session_tree.tree, model, self._log, session)

    async def _replay(self, caller: Caller, command: c.ReplaySession) -> SessionResult:
        source, model = await self._history(caller, command.session_id, None)
        wanted = existing_version(source.version, command.from_version)
        plan = await to_thread(self._plan, model, source, wanted)
        return await self._result(await self._commands.replay(caller, command, *plan))

    async def _debug(self, caller: Caller, command: c.DebugSession) -> SessionResult:
        return await self._result(await self._commands.debug(caller, command))

    def _plan(
        self, model: ModelView, source: Session, wanted: int
    ) -> tuple[int, list[list[EventRef]]]:
        """Where to fork, and the prompts after that. A turn is never cut in two."""
        version, later = wanted, []
        for turn in turns.turns(model, self._log, source):
            own = [it for it in turn.prompts if it.session_id == source.id and not it.erased]
            if own and turn.goes_beyond(wanted):
                version = min(version, own[0].version - 1)
                later.append([EventRef(stream_id=source.id, version=it.version) for it in own])
        if source.key_destroyed:
            raise errors.SessionErased
        if not turns.leads_to_the_present(model, self._log, source, version):
            raise errors.InvalidArgument(
                f"Version {wanted} is on a branch that was abandoned, and a replay follows the "
                "active one. Give a version on that, or fork at this one and prompt the fork.",
                field="from_version",
            )
        return version, later

    async def _result(self, done: Done[Session]) -> SessionResult:
        row = await to_thread(row_of, self._log, done.state)
        return SessionResult(session=row, token=done.token, created=True)

    async def _history(
        self, caller: Caller, session_id: str, version: int | None
    ) -> tuple[Session, ModelView]:
        def load() -> tuple[Session, list[tuple[str, int]]]:
            now = self._log.session(caller, session_id)
            then = past.at_version(self._log, now, existing_version(now.version, version))
            return then, [*self._log.lineage(then)]

        session, lineage = await to_thread(load)
        return session, await self._models["transcript"].at(session.position, caller, lineage)
