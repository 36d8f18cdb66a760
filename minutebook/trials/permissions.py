"""Answers an agent's requests at once, since no person attends a test."""

from collections.abc import Sequence

from minutebook.api.runs import Interaction
from minutebook.cases.matching import call_matches, tool_pattern
from minutebook.cases.messages import arguments_of
from minutebook.cases.model import CallPattern, Case
from minutebook.cases.observed import Call
from minutebook.cases.portable import Folders
from minutebook.domain.messages import ToolCallPart
from minutebook.domain.runs.choices import Verdict


class Permissions:
    """Allows only the tools that the person named. A case is untrusted, so it can allow none."""

    def __init__(self, case: Case, allowed: Sequence[CallPattern], session_id: str) -> None:
        self.denied: list[Call] = []
        """The calls that were denied only because their tool was not named."""
        self._case = case
        self._allowed = allowed
        self._folders = Folders(session_ids=[session_id])

    def verdict_on(self, asked: Interaction) -> Verdict:
        part = next((it for it in asked.parts if isinstance(it, ToolCallPart)), None)
        if part is None:
            return "deny"
        call = Call(part.name, arguments_of(part))
        if self._is_among(self._case.forbid.tools, call):
            return "deny"
        if not self._is_among(self._allowed, call):
            self.denied.append(call)
            return "deny"
        return next((it for it in asked.verdicts if it != "deny"), "deny")

    def in_the_way(self, last: Call) -> bool:
        """Whether the agent gave up at a denied call, from which the recorded run went on.

        Such a run has had no chance to do what the case forbids, so it proves nothing.
        """
        on_the_way = [
            CallPattern(tool=tool_pattern(it.tool), arguments=it.arguments)
            for it in self._case.tool_results[:-1]
            if not it.failed
        ]
        return (
            any(vars(self._case.forbid).values())
            and Call(last.tool, last.arguments) in self.denied
            and self._is_among(on_the_way, last)
        )

    def _is_among(self, patterns: Sequence[CallPattern], call: Call) -> bool:
        return any(call_matches(it, call.tool, call.arguments, self._folders) for it in patterns)
