"""The shell commands that a person typed with `!`. Agents record them as messages, not as calls."""

import re
from typing import NamedTuple

from minutebook.api.actions import ActionOutcome
from minutebook.domain.session.events import MessageAppended
from minutebook.domain.values import well_formed
from minutebook.formats import base as f
from minutebook.formats.derived import embedded

TOOL = "!"

_CLAUDE_CODE, _GEMINI_CLI, _PI = "claude-code", "gemini-cli", "pi"
_MESSAGES = {
    _CLAUDE_CODE: re.compile(r"<bash-input>(?P<command>.*?)</bash-input>", re.DOTALL),
    "codex": re.compile(
        r"<user_shell_command>\s*<command>(?P<command>.*?)</command>\s*"
        r"(?:<result>\s*Exit code: (?P<code>-?\d+))?(?P<output>.*)",
        re.DOTALL,
    ),
    _GEMINI_CLI: re.compile(
        r"I ran the following shell command:\n```sh\n(?P<command>.*?)\n```\n\n"
        r"This produced the following result:(?P<output>.*)",
        re.DOTALL,
    ),
    _PI: re.compile(r"\$ (?P<command>[^\n]*)(?P<output>.*)", re.DOTALL),
}
_OUTPUT_TAG = re.compile(r"</?bash-std(?:out|err)>")


class TypedCommand(NamedTuple):
    command: str
    output: str | None
    """It is None for Claude Code, which puts the output in the next message."""
    outcome: ActionOutcome


def may_be_typed(facts: MessageAppended, harness: str) -> bool:
    """A test that needs no content. Only Gemini CLI records such a command like any prompt."""
    is_candidate = facts.role == "user" and (facts.injected or harness == _GEMINI_CLI)
    return is_candidate and harness in _MESSAGES and not (facts.results or facts.calls)


def may_be_output(facts: MessageAppended, harness: str) -> bool:
    return harness == _CLAUDE_CODE and may_be_typed(facts, harness)


def typed_in(text: str, original: bytes, harness: str) -> TypedCommand | None:
    if not (found := _MESSAGES[harness].match(text.lstrip())):
        return None
    command, code = found["command"], found.groupdict().get("code")
    # In pi's text, nothing shows where a command of several lines ends.
    if harness == _PI and (message := f.fields(embedded(original).get("message"))):
        if message.get("role") != "bashExecution":
            return None
        command = well_formed(f.text(message.get("command"))) or command
        code = message.get("exitCode")
    outcome: ActionOutcome = "succeeded" if str(code) == "0" else "failed"
    output = found.groupdict().get("output")
    return TypedCommand(command, output, "unknown" if code is None else outcome)


def output_in(text: str) -> str | None:
    """The output in the message with which Claude Code follows a typed command."""
    return _OUTPUT_TAG.sub("\n", text) if _OUTPUT_TAG.match(text) else None
