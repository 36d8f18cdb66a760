"""What the methods of services and of their channels do."""

import time
from asyncio import to_thread
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from minutebook.api import services as m
from minutebook.api.base import Deleted
from minutebook.api.services import (
    CREATE_SERVICE,
    DELETE_SERVICE,
    GET_REPLY,
    GET_SERVICE,
    LIST_SERVICES,
    REFRESH_SERVICE,
    ROTATE_SECRET,
    SEND_MESSAGE,
    UPDATE_SERVICE,
)
from minutebook.commands.executor import Done
from minutebook.commands.services.channels import Admit, Channels
from minutebook.commands.services.commands import ServiceCommands
from minutebook.dispatch.handlers.base import Handlers, threaded
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Event
from minutebook.domain.runs.events import TurnEnded
from minutebook.domain.services import commands as c
from minutebook.domain.services.state import Service
from minutebook.domain.session import events as e
from minutebook.domain.session.briefing import RequestDropped
from minutebook.projections.engine.read_model import ReadModel
from minutebook.projections.from_log import services
from minutebook.projections.inventory import listings
from minutebook.projections.query_support.past import as_of, dated
from minutebook.store.log.event_log import Log
from minutebook.stream import cursors
from minutebook.stream.follower import Follower

_ENDS = (e.RunEnded, TurnEnded, RequestDropped, e.ContentRedacted)


class Serving:
    def __init__(
        self,
        log: Log,
        commands: ServiceCommands,
        channels: Channels,
        models: Mapping[str, ReadModel],
        follower: Follower,
    ) -> None:
        self.channels = channels
        self._log = log
        self._commands = commands
        self._models = models
        self._follower = follower

    def handlers(self) -> Handlers:
        return {
            CREATE_SERVICE: partial(self._with_row, self._commands.create),
            UPDATE_SERVICE: partial(self._with_row, self._commands.update),
            REFRESH_SERVICE: partial(self._with_row, self._commands.refresh),
            ROTATE_SECRET: self._rotate,
            DELETE_SERVICE: self._delete,
            GET_SERVICE: threaded(self._get),
            LIST_SERVICES: self._list,
            SEND_MESSAGE: self._through_api,
            GET_REPLY: self._through_api,
        }

    async def answer(self, admit: Admit, request: c.GetReply) -> m.Reply:
        """Stores the request if it is a message, then waits for its reply as long as it asks."""

        def look() -> m.Reply:
            if not (received := self.channels.received(admit(), request)):
                raise errors.RequestNotFound
            return services.reply(self._log, request.request_id, received)

        def may_end_it(event: Event) -> bool:
            return event.stream_id == reply.session_id and isinstance(event.facts, _ENDS)

        if isinstance(request, c.SendMessage):
            await self.channels.send(admit, request)
        deadline = time.monotonic() + min(request.wait_seconds, limits.REPLY_SECONDS.value)
        while True:
            position, reply = self._follower.head, await to_thread(look)
            if reply.is_final or (seconds := deadline - time.monotonic()) <= 0:
                return reply
            await self._follower.until(position, may_end_it, seconds)

    async def _through_api(self, caller: Caller, request: c.GetReply) -> m.ReplyResult:
        admit = partial(self.channels.through_api, caller, request.service_id)
        reply = await self.answer(admit, request)
        head = await to_thread(self._log.rows.head)
        return m.ReplyResult(reply=reply, token=cursors.token(head))

    async def _with_row(
        self, command: Callable[..., Awaitable[Done[Service]]], caller: Caller, request: Any
    ) -> m.ServiceResult:
        service, _, token = await command(caller, request)
        row = await to_thread(services.row_of, self._log, service)
        return m.ServiceResult(service=row, token=token)

    async def _rotate(self, caller: Caller, command: c.RotateSecret) -> m.Rotated:
        done, secret = await self._commands.rotate(caller, command)
        row = await to_thread(services.row_of, self._log, done.state)
        return m.Rotated(service=row, token=done.token, secret=secret)

    async def _delete(self, caller: Caller, command: c.ServiceChange) -> Deleted:
        return Deleted(token=(await self._commands.delete(caller, command)).token)

    def _get(self, caller: Caller, query: m.GetService) -> m.ServiceResult:
        service_id = query.service_id or self._commands.id_of_name(caller, query.name) or ""
        found = as_of(self._log, self._log.owned(Service, caller, service_id), query)
        return m.ServiceResult(
            service=dated(self._log, services.row_of(self._log, found), query, found.position)
        )

    async def _list(self, caller: Caller, query: m.ListServices) -> m.ServicePage:
        position = await to_thread(cursors.position_of_token, self._log, query.token)
        model = await self._models["inventory"].at(position, caller)
        rows, more = await to_thread(
            listings.page, model, self._log, caller, Service, query, services.row_of
        )
        return m.ServicePage(services=rows, next_page_token=more)
