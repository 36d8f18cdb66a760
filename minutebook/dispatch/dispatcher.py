"""The one entry point of every transport: it authorises a call and runs the method's handler."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, cast

from minutebook.api.declarations import Method, Request, Response
from minutebook.api.events import WATCH, Frames, WatchEvents
from minutebook.api.methods import UNARY
from minutebook.api.runs import RunReceipt
from minutebook.dispatch import handlers, owner_names, session_ids
from minutebook.dispatch.authorizer import Authorizer
from minutebook.dispatch.context import Backend, Context
from minutebook.dispatch.registry import HANDLERS
from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.domain.failures import as_coded_error
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.commands import Command
from minutebook.domain.session.events import RunEnded
from minutebook.stream.single_flight import SingleFlight
from minutebook.stream.watch import Filter, Watch
from minutebook.wire.json_replies import JsonReply, SendAhead

for _module in iter_modules(handlers.__path__, f"{handlers.__name__}."):
    import_module(_module.name)  # Importing a module registers its handlers.


class Dispatcher:
    def __init__(self, backend: Backend) -> None:
        if unhandled := [method.name for method in UNARY if method not in HANDLERS]:
            raise TypeError(f"No function in dispatch/handlers handles {', '.join(unhandled)}.")
        self.backend = backend
        self.watchers = 0
        self.on_answer: Callable[[str, str, float], object] = lambda _method, _code, _seconds: None
        self.on_otlp_records: Callable[[str, str, int], object] = lambda _signal, _outcome, _n: None
        self.forwarded: Mapping[Method[Any, Any], Callable[..., Awaitable[Any]]] = {}
        """The methods that another process answers, each with the function that asks it."""
        self._authorizer = Authorizer(backend.log, backend.access_log)
        self._opened: SingleFlight[Frames] = SingleFlight()

    async def call(
        self, caller: Caller, method: Method[Request, Response], request: Request
    ) -> Response:
        response = await self.call_unparsed(caller, method, request)
        return response.parsed() if isinstance(response, JsonReply) else response

    async def call_unparsed(
        self,
        caller: Caller,
        method: Method[Request, Response],
        request: Request,
        send_ahead: SendAhead | None = None,
    ) -> Response | JsonReply[Response]:
        """Like `call`, for a transport that can send a reply's JSON as it is."""
        if forward := self.forwarded.get(method):
            return cast("Response", await forward(caller, method, request))
        began = time.perf_counter()
        try:
            request = await owner_names.resolved(self.backend.log, caller, request)
            request = await session_ids.resolved(self.backend, caller, method, request)
            context = Context(self.backend, *await self.admit(caller, method, request), send_ahead)
            response: Response | JsonReply[Response] = await HANDLERS[method](context, request)
            response = await owner_names.named(context.log, context.scope.names, response)
        except Exception as error:
            self.on_answer(method.name, as_coded_error(error).code, time.perf_counter() - began)
            raise
        self.on_answer(method.name, "ok", time.perf_counter() - began)
        return response

    def admit(
        self, caller: Caller, method: Method[Request, Response], request: Request
    ) -> Awaitable[tuple[Caller, OwnerScope]]:
        """Authorises a call. Returns the caller that it acts as, and the scope that it may read."""
        if isinstance(request, Command) and request.trace_id:
            caller = replace(caller, trace_id=request.trace_id)
        return self._authorizer.admit(caller, method, request)

    async def watch(self, caller: Caller, request: WatchEvents) -> AsyncGenerator[Frames, None]:
        if request.run_id and not request.session_id:
            raise errors.InvalidArgument("run_id: needs a session_id.", field="run_id")
        request = await owner_names.resolved(self.backend.log, caller, request)
        request = await session_ids.resolved(self.backend, caller, WATCH, request)
        _, scope = await self._authorizer.admit(caller, WATCH, request)
        wanted = Filter(scope, request.session_id, request.run_id)
        watch = Watch(self.backend.log, self.backend.follower, self._opened, wanted)
        self.watchers += 1
        try:
            async for frames in watch.frames(request.after, from_now=request.from_now):
                yield frames
        finally:
            self.watchers -= 1

    async def follow(self, caller: Caller, receipt: RunReceipt) -> AsyncGenerator[Frames, None]:
        """Stream a session's frames from the prompt in `receipt` until that run ends."""
        watched = WatchEvents(session_id=receipt.session_id, after=receipt.cursor)
        async with aclosing(self.watch(caller, watched)) as watch:
            async for batch in watch:
                yield batch
                events = (frame.event for frame in batch.frames if frame.event)
                if any((it.type, it.run_id) == (RunEnded.type, receipt.run_id) for it in events):
                    return
