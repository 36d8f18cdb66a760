"""What each method does, whichever way the call arrived."""

import time
from asyncio import to_thread
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from datetime import datetime
from typing import Any

import minutebook
from minutebook.api import methods
from minutebook.api import sessions as m
from minutebook.api.base import Deleted, Query
from minutebook.api.declarations import Method, Request, Response
from minutebook.api.events import (
    LIST_EVENTS,
    READ_LOG,
    WATCH,
    EventPage,
    Frames,
    ListEvents,
    WatchEvents,
)
from minutebook.api.identity import (
    CREATE_TOKEN,
    GET_IDENTITY,
    LIST_PRINCIPALS,
    LIST_TOKENS,
    REVOKE_TOKEN,
    Identity,
)
from minutebook.api.runs import RunReceipt
from minutebook.api.server import GET_SERVER_INFO, GetServerInfo, ProjectionStatus, ServerInfo
from minutebook.api.sessions import (
    APPEND,
    CLEAR_SESSION,
    CREATE_SESSION,
    DELETE_SESSION,
    FORK_SESSION,
    GET_BLOB_CHUNK,
    GET_SESSION,
    GET_TRANSCRIPT,
    LIST_SESSIONS,
    LIST_SOURCES,
    PUT_BLOB_CHUNK,
    READ_SOURCE,
    SEARCH,
    UPDATE_SESSION,
)
from minutebook.api.usage import GET_USAGE, GetUsage, UsagePage
from minutebook.commands.executor import Done
from minutebook.commands.identity.tokens import Tokens
from minutebook.commands.sessions.commands import SessionCommands
from minutebook.dispatch.authorizer import Authorizer
from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.domain.failures import as_coded_error
from minutebook.domain.session import commands as c
from minutebook.domain.session.events import MessageFacts, RunEnded
from minutebook.domain.session.state import Session
from minutebook.projections.engine.read_model import ModelView, ReadModel
from minutebook.projections.from_log import sources
from minutebook.projections.from_log.sessions import row_of
from minutebook.projections.inventory import projection as inventory
from minutebook.projections.inventory import query as inventory_query
from minutebook.projections.query_support import past
from minutebook.projections.search import query as search_query
from minutebook.projections.transcript import query as transcript
from minutebook.projections.usage import query as usage_report
from minutebook.store import directory
from minutebook.store.log.event_log import Log
from minutebook.stream import cursors
from minutebook.stream.follower import Follower
from minutebook.stream.log_pages import read_log
from minutebook.stream.opened_events import open_events
from minutebook.stream.single_flight import SingleFlight
from minutebook.stream.watch import Filter, Watch

FEATURES = (
    "sessions",
    "append_stream",
    "blobs",
    "import",
    "watch",
    "search",
    "usage",
    "read_log",
    "identity",
    "proofs",
    "erasure",
    "retention",
    "runs",
    "schedules",
    "memory",
    "services",
    "debugging",
    "projections",
    "http",
    "components",
)


class Dispatcher:
    def __init__(
        self,
        log: Log,
        commands: SessionCommands,
        follower: Follower,
        models: Mapping[str, ReadModel],
        authorizer: Authorizer,
        tokens: Tokens,
        others: Mapping[Method[Any, Any], Callable[[Caller, Any], Awaitable[Any]]],
    ) -> None:
        self.watchers = 0
        self.on_answer: Callable[[str, str, float], object] = lambda _method, _code, _seconds: None
        self._log = log
        self._commands = commands
        self._follower = follower
        self._models = models
        self._authorizer = authorizer
        self._opened: SingleFlight[Frames] = SingleFlight()
        self._handlers: dict[Method[Any, Any], Callable[[Caller, Any], Awaitable[Any]]] = {
            CREATE_SESSION: self._with_row(commands.create),
            APPEND: self._append,
            UPDATE_SESSION: self._with_row(commands.update),
            FORK_SESSION: self._with_row(commands.fork),
            CLEAR_SESSION: self._with_row(commands.clear),
            DELETE_SESSION: self._delete,
            GET_SESSION: self._get_session,
            LIST_SESSIONS: self._list_sessions,
            GET_TRANSCRIPT: self._get_transcript,
            SEARCH: self._search,
            PUT_BLOB_CHUNK: self._on_session(self._put_blob_chunk),
            GET_BLOB_CHUNK: self._on_session(self._get_blob_chunk),
            LIST_SOURCES: self._on_session(lambda s, _: sources.list_sources(log, s)),
            READ_SOURCE: self._on_session(lambda s, q: sources.read_source(log, s, q)),
            LIST_EVENTS: self._on_session(self._list_events),
            READ_LOG: lambda caller, query: to_thread(read_log, log, caller, query),
            GET_USAGE: self._get_usage,
            GET_SERVER_INFO: self._server_info,
            GET_IDENTITY: lambda caller, _: to_thread(self._identity, caller),
            LIST_PRINCIPALS: lambda caller, query: to_thread(
                directory.principals, log, caller.tenant, query
            ),
            LIST_TOKENS: lambda caller, query: to_thread(tokens.page, caller, query),
            CREATE_TOKEN: tokens.create,
            REVOKE_TOKEN: tokens.revoke,
            **others,
        }

    async def call(
        self, caller: Caller, method: Method[Request, Response], request: Request
    ) -> Response:
        if isinstance(request, c.Command) and request.trace_id:
            caller = replace(caller, trace_id=request.trace_id)
        began = time.perf_counter()
        try:
            caller = await self._authorizer.admit(caller, method, request)
            response: Response = await self._handlers[method](caller, request)
        except Exception as error:
            self.on_answer(method.name, as_coded_error(error).code, time.perf_counter() - began)
            raise
        self.on_answer(method.name, "ok", time.perf_counter() - began)
        return response

    async def watch(self, caller: Caller, request: WatchEvents) -> AsyncGenerator[Frames, None]:
        if request.run_id and not request.session_id:
            raise errors.InvalidArgument("run_id: needs a session_id.", field="run_id")
        caller = await self._authorizer.admit(caller, WATCH, request)
        wanted = Filter(caller, request.session_id, request.run_id)
        watch = Watch(self._log, self._follower, self._opened, wanted)
        self.watchers += 1
        try:
            async for frames in watch.frames(request.after, from_now=request.from_now):
                yield frames
        finally:
            self.watchers -= 1

    async def follow(self, caller: Caller, receipt: RunReceipt) -> AsyncGenerator[Frames, None]:
        """A session's frames from a prompt on, until its run has ended."""
        watched = WatchEvents(session_id=receipt.session_id, after=receipt.cursor)
        async with aclosing(self.watch(caller, watched)) as watch:
            async for batch in watch:
                yield batch
                events = (frame.event for frame in batch.frames if frame.event)
                if any((it.type, it.run_id) == (RunEnded.type, receipt.run_id) for it in events):
                    return

    # Commands answer from the log alone, so they go on while a read model is behind.

    def _with_row(
        self, command: Callable[[Caller, Any], Awaitable[Done[Session]]]
    ) -> Callable[[Caller, Any], Awaitable[m.SessionResult]]:
        async def handle(caller: Caller, request: Any) -> m.SessionResult:
            session, events, token = await command(caller, request)
            row = await to_thread(row_of, self._log, session)
            created = bool(events) and events[0].version == 1
            return m.SessionResult(session=row, token=token, created=created)

        return handle

    async def _append(self, caller: Caller, command: c.Append) -> m.Receipt:
        session, events, token = await self._commands.append(caller, command)
        messages = []
        if read := command.read:
            query = m.GetTranscript(view=read.view, backward=True, page_size=read.last)
            try:
                page = await self._transcript(caller, session, session.version, query)
                messages = page.messages
            except (errors.ProjectionBehind, errors.StreamParked) as error:
                stored = (
                    f"The append is stored, as version {session.version}; only its read failed."
                )
                raise type(error)(
                    f"{stored} {error}", **error.details, stored_version=session.version
                ) from None
        return m.Receipt(
            session_id=session.id,
            version=session.version,
            position=session.position,
            token=token,
            message_ids=[e.facts.message_id for e in events if isinstance(e.facts, MessageFacts)],
            run_id=events[-1].run_id if events else session.run_id,
            messages=messages,
        )

    async def _delete(self, caller: Caller, command: c.DeleteSession) -> Deleted:
        return Deleted(token=(await self._commands.delete(caller, command)).token)

    # Queries

    async def _caught_up(
        self, name: str, caller: Caller, query: Query, least: int = 0
    ) -> ModelView:
        position = await to_thread(cursors.position_of_token, self._log, query.token)
        return await self._models[name].at(max(position, least), caller)

    async def _get_session(self, caller: Caller, query: m.GetSession) -> m.FoundSession:
        """From the log. Only a subagent, which is joined to its parent, waits for the inventory."""

        def read() -> m.SessionRow:
            cursors.position_of_token(self._log, query.token)
            session_id = query.session_id or self._commands.id_of_key(caller, query.key) or ""
            then = past.at_version(self._log, *self._as_of(caller, session_id, query))
            return past.dated(self._log, row_of(self._log, then), query, then.position)

        row = await to_thread(read)
        if row.relation == "subagent":
            model = await self._caught_up("inventory", caller, query)
            row = await to_thread(inventory.with_relatives, model, self._log, row)
        return m.FoundSession(session=row, epoch=self._log.database.epoch)

    async def _list_sessions(self, caller: Caller, query: m.ListSessions) -> m.SessionPage:
        then = await to_thread(past.position_of, self._log, query)
        model = await self._caught_up("inventory", caller, query, then or 0)
        return await to_thread(inventory_query.list_sessions, model, self._log, caller, query)

    async def _get_transcript(self, caller: Caller, query: m.GetTranscript) -> m.TranscriptPage:
        def locate() -> tuple[Session, int, datetime | None]:
            cursors.position_of_token(self._log, query.token)
            session, version = self._as_of(caller, query.session_id, query)
            asked = self._log.page(session.id, version - 1, 1) if query.at_version else []
            return (
                session,
                version,
                past.instant(self._log, query, asked[0].position if asked else None),
            )

        session, version, as_of = await to_thread(locate)
        return (await self._transcript(caller, session, version, query)).changed({"as_of": as_of})

    async def _transcript(
        self, caller: Caller, session: Session, version: int, query: m.GetTranscript
    ) -> m.TranscriptPage:
        """Waits for this session's last event, which covers any valid token and needs none."""
        lineage = [(session.id, version)]
        if session.forked_from:
            lineage += (await to_thread(lambda: list(self._log.lineage(session))))[1:]
        model = await self._models["transcript"].at(session.position, caller, lineage)
        return await to_thread(transcript.page, model, self._log, session, version, query)

    async def _search(self, caller: Caller, query: m.Search) -> m.SearchPage:
        if "search" not in self._models:
            raise errors.SearchDisabled
        model = await self._caught_up("search", caller, query)
        return await to_thread(search_query.search, model, self._log, caller, query)

    async def _get_usage(self, caller: Caller, query: GetUsage) -> UsagePage:
        model = await self._caught_up("usage", caller, query)
        return await to_thread(usage_report.report, model, self._log, caller, query)

    async def _server_info(self, _caller: Caller, _query: GetServerInfo) -> ServerInfo:
        for model in self._models.values():
            await model.refresh()
        return ServerInfo(
            build=minutebook.__version__,
            api_major=methods.API_MAJOR,
            features=list(FEATURES),
            capabilities=[name for name in FEATURES if name != "search" or name in self._models],
            position=await to_thread(self._log.rows.last_position),
            projections=[
                ProjectionStatus(
                    name=w.name, position=w.position, error=w.failure.code if w.failure else None
                )
                for w in self._models.values()
            ],
        )

    def _identity(self, caller: Caller) -> Identity:
        principal = directory.principal(self._log, caller.tenant, caller.actor)
        return Identity(principal=principal, role=caller.role, credential=caller.credential)

    def _as_of(self, caller: Caller, session_id: str, query: m.AsOf) -> tuple[Session, int]:
        session = self._log.session(caller, session_id)
        return session, past.version_of(self._log, session, query)

    # Reads and uploads that need only the log

    def _on_session(
        self, handle: Callable[[Session, Any], Any]
    ) -> Callable[[Caller, Any], Awaitable[Any]]:
        return lambda caller, request: to_thread(
            lambda: handle(self._log.session(caller, request.session_id), request)
        )

    def _put_blob_chunk(self, session: Session, put: m.PutBlobChunk) -> m.BlobProgress:
        key = self._log.key(session.id)
        return m.BlobProgress(
            complete=self._log.blobs.put_chunk(key, put.blob, put.number, put.data)
        )

    def _get_blob_chunk(self, session: Session, get: m.GetBlobChunk) -> m.BlobChunk:
        for stream_id, _ in self._log.lineage(session):
            key = self._log.keys.get(stream_id)
            if key and self._log.blobs.has(key, get.blob):
                return m.BlobChunk(data=self._log.blobs.chunk(key, get.blob, get.number))
        raise errors.BlobNotFound

    def _list_events(self, session: Session, query: ListEvents) -> EventPage:
        events = self._log.page(session.id, query.after_version, query.page_size, query.types)
        return EventPage(events=open_events(self._log, events, sees_held=session.deleted))
