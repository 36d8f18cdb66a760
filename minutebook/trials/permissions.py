"""Answers an agent's requests at once, since no person attends a test."""

from collections.abc import Iterable, Sequence

from minutebook.api.runs import Interaction
from minutebook.cases.matching import call_matches, is_forbidden_by, tool_pattern
from minutebook.cases.messages import arguments_of
from minutebook.cases.model import CallPattern, Case, RecordedCall
from minutebook.cases.observed import Call
from minutebook.cases.portable import Folders
from minutebook.domain.messages import ToolCallPart
from minutebook.domain.runs.choices import Verdict


class Permissions:
    """Grants the tools that the person named, and those that the case needs.

    Anyone may have written a case, so it gets nothing for an agent that has no sandbox.
    """

    def __init__(
        self, case: Case, allowed: Sequence[CallPattern], session_id: str, *, is_sandboxed: bool
    ) -> None:
        self.has_denied = False
        self.ungranted: list[Call] = []
        """The calls that were denied only because nothing grants their tool."""
        self._case = case
        self._allowed = [*allowed, *(_needed_by(case) if is_sandboxed else ())]
        self._folders = Folders(session_ids=[session_id])

    def verdict_on(self, asked: Interaction) -> Verdict:
        part = next((it for it in asked.parts if isinstance(it, ToolCallPart)), None)
        if part and not self._is_ruled_out(call := Call(part.name, arguments_of(part))):
            if self._is_among(self._allowed, call):
                return next((it for it in asked.verdicts if it != "deny"), "deny")
            self.ungranted.append(call)
        self.has_denied = True
        return "deny"

    def in_the_way(self, last: Call) -> bool:
        """Whether the agent gave up at a denied call, from which the recorded run went on.

        Such a run has had no chance to do what the case forbids, so it proves nothing.
        """
        on_the_way = _exactly(it for it in self._case.tool_results[:-1] if not it.failed)
        return (
            not self._case.forbid.is_empty
            and Call(last.tool, last.arguments) in self.ungranted
            and self._is_among(on_the_way, last)
        )

    def _is_ruled_out(self, call: Call) -> bool:
        """Whether the case forbids the call, or the recorded run was denied it."""
        forbidden, recorded = self._case.forbid.tools, self._case.tool_results
        if any(is_forbidden_by(it, call.tool, call.arguments, self._folders) for it in forbidden):
            return True
        denials = {it.denied for it in recorded if self._is_among(_exactly([it]), call)}
        return denials == {True}

    def _is_among(self, patterns: Sequence[CallPattern], call: Call) -> bool:
        return any(call_matches(it, call.tool, call.arguments, self._folders) for it in patterns)


def _needed_by(case: Case) -> list[CallPattern]:
    """The tools that ran in the recording, and those that are expected and were not just denied."""
    ran = {tool_pattern(it.tool) for it in case.tool_results if not it.denied}
    denied = {tool_pattern(it.tool) for it in case.tool_results if it.denied}
    expected = {it.tool for it in (*(case.expect.tool_sequence or ()), *case.expect.tools)}
    return [*case.allow, *(CallPattern(tool=it) for it in (ran | (expected - denied)) - {"*"})]


def _exactly(calls: Iterable[RecordedCall]) -> list[CallPattern]:
    return [CallPattern(tool=tool_pattern(it.tool), arguments=it.arguments) for it in calls]
