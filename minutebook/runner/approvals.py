"""Records an agent's permission requests and questions, and relays people's answers to it."""

import asyncio
from collections.abc import Callable

from minutebook.api.runners import Orders, Ruling
from minutebook.client.asynchronous import AsyncClient
from minutebook.domain import errors, limits
from minutebook.domain.entries import Ask, AskEnd
from minutebook.domain.runs.choices import Mode
from minutebook.runner.acp.agent_process import AgentFailed
from minutebook.runner.acp.frames import Frame, Json, request_id
from minutebook.runner.agent_session import AgentSession
from minutebook.runner.recording import permission_requests
from minutebook.runner.recording.tool_calls import Call


class Approvals:
    def __init__(
        self, book: AsyncClient, agent_session: AgentSession, fail: Callable[[Exception], None]
    ) -> None:
        self.tasks: dict[asyncio.Task[None], Frame] = {}
        self.approved_plan: Call | None = None
        """The last plan whose approval was sent to the agent. `Run` clears this each turn."""
        self._book = book
        self._session = agent_session
        self._fail = fail
        self._open: dict[str, asyncio.Future[Ruling | None]] = {}
        self._in_log: set[str] = set()
        self._asked: dict[int | str | None, str] = {}
        self._withdrawn: set[int | str | None] = set()
        self._slots = asyncio.Semaphore(limits.OPEN_INTERACTIONS.value // 2)
        self._mode: Mode = "default"
        self._closed = False

    @property
    def await_a_person(self) -> bool:
        return any(not self._open[id_].done() for id_ in self._in_log)

    def hear(self, frame: Frame) -> None:
        """Handle a permission request, a form, or the notification that cancels either."""
        if frame.method not in permission_requests.UNANSWERED:
            self._withdraw(request_id(frame.params.get("requestId")))
            return
        if len(self.tasks) >= limits.OPEN_CALLS.value:
            raise AgentFailed("agent_flooded", "The agent asks too many things at once.")
        if frame.method == permission_requests.PERMISSION:
            # Capture the call now, so that the approver sees it as it was when the agent asked.
            call = self._session.router.of(frame.session).asked_about(frame)
            answering = self._permission(
                frame, call, permission_requests.permission(call, frame.params)
            )
        else:
            answering = self._form(frame)
        self.tasks[task := asyncio.create_task(answering)] = frame
        task.add_done_callback(self._done)

    def rule(self, orders: Orders) -> None:
        self._mode = orders.mode
        for ruling in orders.rulings:
            self._settle(ruling.interaction_id, ruling)

    def close(self) -> None:
        """Answer all open and future requests as cancelled."""
        self._closed = True
        for id_ in self._open:
            self._settle(id_, None)

    async def withdraw_all(self) -> None:
        """Withdraw open requests as a turn ends. Verdicts already received are still sent."""
        for request in self.tasks.values():
            self._withdraw(request.id)
        if self.tasks:
            await asyncio.wait(self.tasks)

    def withdraw_those_of(self, session: str) -> None:
        for request in self.tasks.values():
            if request.session == session:
                self._withdraw(request.id)

    def _withdraw(self, id_: int | str | None) -> None:
        if any(request.id == id_ for request in self.tasks.values()):
            self._withdrawn.add(id_)
            self._settle(self._asked.get(id_, ""), None)

    def _settle(self, ask_id: str, ruling: Ruling | None) -> None:
        if (waiting := self._open.get(ask_id)) and not waiting.done():
            waiting.set_result(ruling)

    def _done(self, task: asyncio.Task[None]) -> None:
        request = self.tasks.pop(task)
        self._asked.pop(request.id, None)
        self._withdrawn.discard(request.id)
        if not task.cancelled() and isinstance(failure := task.exception(), Exception):
            self._fail(failure)

    async def _permission(self, request: Frame, call: Call, ask: Ask) -> None:
        ruling = await self._ruling(request, ask)
        call.denied = not ruling or ruling.verdict == "deny"
        if ask.kind == "plan" and not call.denied:
            self.approved_plan = call
        mode_id = self._session.probed.modes.get(self._mode, "") if ask.kind == "plan" else None
        answer = ruling and permission_requests.selection(request.params, ruling.verdict, mode_id)
        self._session.agent.reply(request, answer or permission_requests.UNANSWERED[request.method])

    async def _form(self, request: Frame) -> None:
        self._session.agent.reply(request, await self._filled(request))

    async def _filled(self, request: Frame) -> Json:
        """Ask the form's fields one at a time. An optional field that is denied is left out."""
        content: Json = {}
        if not (questions := permission_requests.questions(request.params)):
            self._session.router.root.keep(request)
        for question in questions:
            if not (ruling := await self._ruling(request, question.ask)):
                return permission_requests.UNANSWERED[request.method]
            value = None if ruling.verdict == "deny" else question.value(ruling.answer)
            if value is None and (question.required or ruling.by == "expiry"):
                return {"action": "decline"}
            if value is not None:
                content[question.field] = value
        if not content:
            return {"action": "decline"}
        return {"action": "accept", "content": {k: v for k, v in content.items() if k}}

    async def _ruling(self, request: Frame, ask: Ask) -> Ruling | None:
        """Record the request and wait for its verdict. Return None if it is withdrawn.

        A verdict is returned only after its delivery has been recorded under this run's lease.
        """
        async with self._slots:
            if self._closed or request.id in self._withdrawn:
                return None
            self._open[ask.id] = waiting = asyncio.get_running_loop().create_future()
            self._asked[request.id] = ask.id
            try:
                await self._append(ask)
                self._in_log.add(ask.id)
                ruling: Ruling | None = await waiting
                await self._append(AskEnd(id=ask.id, delivered=bool(ruling)))
            except errors.InteractionNotOpen:
                return None
            finally:
                del self._open[ask.id]
                self._in_log.discard(ask.id)
            return ruling

    async def _append(self, entry: Ask | AskEnd) -> None:
        await self._session.flush()
        await self._book.append(self._session.session_id, entry, lease=self._session.lease)
