"""Runs a case against an agent that the test builds itself, on any framework."""

import inspect
import json
import os
import threading
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from minutebook.cases.check import CommandResult, check
from minutebook.cases.files import read_case
from minutebook.cases.matching import has_arguments
from minutebook.cases.model import RecordedCall
from minutebook.cases.observed import observe
from minutebook.cases.portable import Folders
from minutebook.cases.shell_commands import run_commands
from minutebook.client.blocking import Client
from minutebook.client.ids import session_id
from minutebook.domain.messages import ToolCallPart, ToolResultPart, text_of
from minutebook.runner.acp.agent_process import AgentFailed
from minutebook.runner.sandbox.containment import Containment, Place
from minutebook.runner.settings import HarnessSettings, RunnerSettings

if TYPE_CHECKING:
    from langchain_core.messages import ToolMessage

F = TypeVar("F", bound=Callable[..., Any])

_COMMAND_SECONDS = 600


class CaseFailed(AssertionError):
    """The agent's run departed from the case."""


class CaseRun:
    """One try at a case. It serves the recorded tool results, and never runs a real tool."""

    def __init__(self, path: Path, book: Client) -> None:
        self.path = path
        self.case = read_case(path)
        self.workspace: Path | None = None
        """The folder that the agent works in. The case's commands run there, in a sandbox."""
        self.is_checked = False
        self._book = book
        self._unused = list(self.case.tool_results)
        self._unrecorded: set[str] = set()
        self._lock = threading.Lock()

    @property
    def prompts(self) -> list[str]:
        return [it.text for it in self.case.prompts]

    @property
    def context(self) -> list[dict[str, Any]]:
        """The messages before the first prompt, in OpenAI's chat form, which LangChain takes."""
        messages = []
        for entry in self.case.context_entries():
            message: dict[str, Any] = {"role": entry.role, "content": text_of(entry.parts)}
            for part in entry.parts:
                if isinstance(part, ToolResultPart):
                    message["tool_call_id"] = part.call_id
                elif isinstance(part, ToolCallPart):
                    function = {"name": part.name, "arguments": part.arguments}
                    call = {"id": part.call_id, "type": "function", "function": function}
                    message.setdefault("tool_calls", []).append(call)
            messages.append(message)
        return messages

    def tool_result(self, tool: str, arguments: dict[str, Any]) -> RecordedCall:
        """The recorded answer to a call.

        That is the next one with these arguments, or the last one again. Models reword arguments,
        so failing that it is the tool's next unused answer, and otherwise an error.
        """

        def is_same(it: RecordedCall) -> bool:
            return has_arguments(it.arguments, arguments, self._folders)

        def of_tool(calls: list[RecordedCall]) -> list[RecordedCall]:
            return [it for it in calls if it.tool.casefold() == tool.casefold()]

        def closest(calls: list[RecordedCall]) -> RecordedCall | None:
            return max(filter(is_same, calls), key=lambda it: len(it.arguments), default=None)

        with self._lock:  # Frameworks run parallel calls in threads.
            unused = of_tool(self._unused)
            found = closest([*unused, *reversed(of_tool(self.case.tool_results))])
            if found := found or next(iter(unused), None):
                self._unused = [it for it in self._unused if it is not found]
                return found
            self._unrecorded.add(tool)
        return RecordedCall(tool=tool, result="Error: this tool is not available now.", failed=True)

    def wrap_tool_call(self, request: Any, _execute: object = None) -> "ToolMessage":
        """Answers a call in LangGraph: `ToolNode(tools, wrap_tool_call=case.wrap_tool_call)`."""
        from langchain_core.messages import ToolMessage

        call = request.tool_call
        found = self.tool_result(call["name"], call["args"])
        status = "error" if found.failed else "success"
        return ToolMessage(found.result, name=call["name"], tool_call_id=call["id"], status=status)

    def recorded(self, tool: F, name: str = "") -> F:
        """A function with the tool's name, signature and docstring that returns recorded texts."""

        def answer(*values: Any, **named: Any) -> str:
            given = inspect.signature(tool).bind(*values, **named).arguments | named
            plain = json.loads(json.dumps(given, default=_as_json))
            return self.tool_result(name or tool.__name__, plain).result

        async def answer_later(*values: Any, **named: Any) -> str:
            return answer(*values, **named)

        return cast(F, wraps(tool)(answer_later if inspect.iscoroutinefunction(tool) else answer))

    def check(self, session: str | None = None) -> None:
        """Raises `CaseFailed` at the first divergence. Name the `session` if there are several."""
        __tracebackhide__ = True
        self.is_checked = True
        chosen = session_id(self._book, session) if session else self._only_session()
        reading = partial(observe, session_id=chosen, case=self.case, folders=self._folders.paths)
        run = self._book.submit(reading).result()
        if divergence := check(self.case, run, self._run_commands()):
            said = f"{self.path.name}: {divergence}"
            if self._unrecorded:
                said += f" The case has no result for {', '.join(sorted(self._unrecorded))}."
            raise CaseFailed(said)

    def _run_commands(self) -> dict[str, CommandResult]:
        __tracebackhide__ = True
        if not (self.workspace and self.case.expect.commands):
            return {}
        folder = Path(self.workspace).resolve()
        containment = Containment(RunnerSettings.load(self._book.settings.home))
        how = containment, HarnessSettings(command=["sh"]), Place(folder, folder), _COMMAND_SECONDS
        try:
            return self._book.submit(lambda _: run_commands(self.case, *how)).result()
        except AgentFailed as failure:
            raise CaseFailed(f"{self.path.name}: expect.commands: {failure}") from None

    @property
    def _folders(self) -> Folders:
        return Folders(paths=[os.path.abspath(self.workspace or os.curdir)])

    def _only_session(self) -> str:
        __tracebackhide__ = True
        page = self._book.list_sessions(kinds=["main"], archived="include", page_size=1)
        if not page.total:
            raise CaseFailed(
                f"{self.path.name}: the agent recorded no session. Give it one of Minutebook's "
                "adapters, made inside the test so that it finds the test's server."
            )
        if page.total > 1:
            raise CaseFailed(
                f"{self.path.name}: the server has {page.total} sessions. "
                "Call check() with the id or the key of the one to check."
            )
        return page.sessions[0].id


def _as_json(value: Any) -> object:
    """A framework passes a tool models that it has parsed, and objects of its own."""
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else None
