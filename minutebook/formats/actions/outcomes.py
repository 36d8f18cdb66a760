"""Reads a call's result for how it ended, and for who denied it."""

import re
from typing import NamedTuple

from minutebook.api.actions import ActionDecider, ActionOutcome
from minutebook.domain.session.event_batch import OUTCOME_UNKNOWN

_EDGE_CHARS = 600
# Each of these is how a harness begins the error that it gives the model for a denied call.
_DENIALS: dict[ActionDecider, re.Pattern[str]] = {
    "person": re.compile(
        r"The user doesn't want to (?:proceed with this tool use|take this action)"
        r"|(?:Error: )?The user rejected (?:this tool call|permission to use)"
        r"|User (?:rejected|refused|denied|chose to skip)|(?:exec command|patch) rejected by user"
        r"|\[Operation Cancelled\] Reason: User (?:did not allow|denied|cancelled the operation)"
    ),
    "policy": re.compile(
        r"Permission to (?:use|run|read) .{0,500}(?:has been|was) denied(?! by the user)"
        r"|PreToolUse:|Hook PreToolUse|Tool execution (?:for .{1,100} )?denied by policy"
        r"|(?:Error: )?The user has specified a rule which prevents"
        r"|.{0,400} was blocked\. For security, Claude Code"
        r"|(?:patch|exec command) rejected: ",
        re.DOTALL,
    ),
    "unknown": re.compile(
        r"Claude requested permissions to .{0,500}but you haven't granted it yet"
        r"|This (?:Bash )?command (?:contains multiple operations.{0,50})?requires? approval"
        r"|Permission denied and could not request permission"
        r"|The call was (?:rejected|not allowed)\."
    ),
}
# VS Code and Cursor do not mark these results as errors.
_SKIPPED = "The user chose to skip the tool call, they want to proceed without running it"
_REJECTED = re.compile(r'\{(?:"output":"",)?"rejected":true')
_ERRORS = ("ERROR while calling tool: ", "Script failed\nWall time", "Script terminated\nWall time")
_STILL_RUNNING = re.compile(
    r"Command running in background with ID|Script running with cell ID"
    r"|Chunk ID: .*\nWall time: .*\nProcess running with session ID"
)
_EXIT_AT_END = re.compile(
    r"(?:\nExit Code: |with exit code |Command exited with code )(-?\d+)>?"
    r"(?:\n(?:Signal|Background PIDs|Process Group PGID): .*)*\s*\Z"
)
_EXIT_IN_JSON = re.compile(r'[{,] ?"(?:exit_code|exitCode|exitCodeV2)": ?(-?\d+)')


class Decision(NamedTuple):
    by: ActionDecider = "unknown"
    is_denial: bool = False
    basis: str = ""
    actor: str | None = None


def denial_in(result: str, *, failed: bool) -> Decision | None:
    """A command can print anything, so a denial's words count only at the start of an error."""
    start = result[:_EDGE_CHARS].removeprefix("<tool_use_error>")
    if start.strip() == _SKIPPED or _REJECTED.match(start):
        return Decision("person", True, "the tool's result")
    for by, words in _DENIALS.items() if failed else ():
        if words.match(start):
            return Decision(by, True, "the tool's result")
    return None


def outcome_of(result: str, *, failed: bool, ran_command: bool) -> ActionOutcome:
    """Several harnesses call a command a success whatever its exit code, so look for that too."""
    if result == OUTCOME_UNKNOWN or (ran_command and _STILL_RUNNING.match(result)):
        return "unknown"
    if failed or result.startswith(_ERRORS):
        return "failed"
    if not ran_command:
        return "succeeded"
    is_of_script = result.startswith("Script completed\n")
    if is_of_script or result.startswith('{"output":'):
        codes = _EXIT_IN_JSON.findall(result)
    else:
        codes = _EXIT_AT_END.findall(result[-_EDGE_CHARS:])
    if any(code != "0" for code in codes):
        return "failed"
    return "unknown" if is_of_script and not codes else "succeeded"
