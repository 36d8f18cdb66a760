"""What a handler is given: who is calling, whose data it may read, and the server's parts."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from minutebook.api.base import Query
from minutebook.api.server import Changes, Components, ReportReload
from minutebook.commands.audit.access_log import AccessLog
from minutebook.commands.debugging.commands import DebugCommands
from minutebook.commands.identity.groups import Groups
from minutebook.commands.identity.tokens import Tokens
from minutebook.commands.memory.proposals import ProposalCommands
from minutebook.commands.memory.reflection import AttemptCommands
from minutebook.commands.privacy.cleanups import Cleanups
from minutebook.commands.privacy.erasures import Erasures
from minutebook.commands.privacy.holds import Holds
from minutebook.commands.reparse.commands import ReparseCommands
from minutebook.commands.runs.commands import RunCommands
from minutebook.commands.schedules.commands import ScheduleCommands
from minutebook.commands.secrets.purges import Purges
from minutebook.commands.services.channels import Channels
from minutebook.commands.services.commands import ServiceCommands
from minutebook.commands.sessions.commands import SessionCommands
from minutebook.commands.sessions.imports import ImportCommands
from minutebook.commands.sessions.scores import ScoreCommands
from minutebook.commands.spend.budgets import Budgets
from minutebook.dispatch.proofs import Proofs
from minutebook.domain.events import Caller
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.state import Session
from minutebook.projections.engine.read_model import ModelView, ReadModel
from minutebook.projections.usage.prices import Prices
from minutebook.projections.usage.session_spend import SessionSpend
from minutebook.store.log.committer import Committer
from minutebook.store.log.event_log import Log
from minutebook.stream import cursors
from minutebook.stream.follower import Follower
from minutebook.wire.json_replies import SendAhead


class ServerProcess(Protocol):
    """The part of the host's `Process` that the API offers. This layer cannot import the host."""

    def components(self) -> Components: ...

    async def reload(self, record: Callable[[ReportReload], Awaitable[None]]) -> Changes: ...


@dataclass(frozen=True, kw_only=True)
class Backend:
    """The parts of the server that handlers use. The host makes them once, at start-up."""

    process: ServerProcess
    log: Log
    committer: Committer
    follower: Follower
    models: Mapping[str, ReadModel]
    access_log: AccessLog
    proofs: Proofs
    tokens: Tokens
    groups: Groups
    sessions: SessionCommands
    imports: ImportCommands
    scores: ScoreCommands
    reparsing: ReparseCommands
    runs: RunCommands
    schedules: ScheduleCommands
    proposals: ProposalCommands
    attempts: AttemptCommands
    services: ServiceCommands
    channels: Channels
    debugging: DebugCommands
    erasures: Erasures
    purges: Purges
    holds: Holds
    cleanups: Cleanups
    prices: Prices
    spend: SessionSpend
    budgets: Budgets


@dataclass(slots=True)
class Context:
    """One authorised call. Give `caller` to a command, and `scope` to a query."""

    backend: Backend
    caller: Caller
    scope: OwnerScope
    send_ahead: SendAhead | None = None
    """Set if the transport can send a reply in pieces."""

    @property
    def log(self) -> Log:
        return self.backend.log

    def session(self, session_id: str) -> Session:
        """Loads a session that is in the scope. It blocks, so call it in a thread."""
        return self.log.session(self.scope, session_id)

    async def read_model(self, name: str, query: Query, at_least: int = 0) -> ModelView:
        """Waits until the read model has reached the query's token, and the position `at_least`."""
        position = cursors.recent_position(self.backend.follower, query.token)
        position = position or await to_thread(cursors.position_of_token, self.log, query.token)
        return await self.backend.models[name].at(max(position, at_least), self.scope)

    async def complete_model(self, name: str, query: Query, page_token: str) -> ModelView:
        """Like `read_model`, but the first page of other people's data waits for the whole log.

        The caller has no token for their writes, and must not miss them if the model lags.
        """
        is_theirs = not (self.scope.is_own or page_token)
        newest = await to_thread(self.log.rows.last_position) if is_theirs else 0
        return await self.read_model(name, query, newest)
