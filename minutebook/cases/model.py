"""A case: what to send to an agent, and what its run must and must not do.

The fields are the keys of a case's file, in the order in which they are written.
"""

import json
import re
from collections.abc import Collection
from difflib import get_close_matches
from itertools import takewhile
from operator import eq
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from minutebook.domain import errors
from minutebook.domain.entries import NewMessage
from minutebook.domain.linear_regex import compile_regex
from minutebook.domain.messages import MediaPart, Part, TextPart, ToolCallPart, ToolResultPart
from minutebook.domain.values import Model, not_blank

FORMAT_VERSION = 1
NOT_IN_A_NAME = re.compile(r"[\s,|()^$?]+|[.:;]$")
_MISTYPED_RATIO = 0.85
_COMMON_TOOLS = (
    *("Bash", "Read", "Write", "Edit", "MultiEdit", "NotebookEdit", "Grep", "Glob", "Task"),
    *("WebFetch", "WebSearch", "shell", "execute", "exec_command", "apply_patch"),
)


class BadKey(ValueError):
    """A problem with the key at `path`, which starts from the model that raised this."""

    def __init__(self, problem: str, *path: str | int) -> None:
        super().__init__(problem)
        self.path = path


def plain_name(name: str) -> str:
    """What `WebFetch` and `web_fetch`, or `filePath` and `file_path`, have in common."""
    return name.casefold().replace("_", "")


def _as_text(value: object) -> object:
    """In YAML, `404` and `true` need no quotes where a text is expected."""
    return json.dumps(value) if isinstance(value, int | float) else value


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


def _one_name(tool: str) -> str:
    """No tool has a name like `Read, Edit` or `Bash(rm *)`, so forbidding it would do nothing."""
    if NOT_IN_A_NAME.search(tool):
        raise ValueError("give one name for each item, and arguments under arguments or matching")
    return tool


def _usable_pattern(pattern: str) -> str:
    if "\b" in pattern:
        raise ValueError(r"in double quotes, \b is a backspace; put the pattern in single quotes")
    pattern = pattern.removesuffix("\n")  # A YAML block ends in one.
    try:
        compiled = compile_regex(pattern, "pattern")
    except errors.MinutebookError as error:
        raise ValueError(str(error).removeprefix("pattern: ").removesuffix(".")) from None
    if compiled.search("") and compiled.search("x"):
        raise ValueError("this pattern matches any text, even an empty one")
    return pattern


Text = Annotated[str, BeforeValidator(_as_text)]
Words = Annotated[Text, AfterValidator(not_blank)]
Pattern = Annotated[Text, AfterValidator(_usable_pattern)]
_Bound = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
_OneOrMany = BeforeValidator(_as_list)


class _Section(Model):
    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        """Refuses a key that is unknown or has no value, since either would switch a check off."""
        for key, value in given.items() if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = get_close_matches(key, cls.model_fields, 1)
                known = f"did you mean {close[0]}? " if close else ""
                raise BadKey(
                    f"there is no such key; {known}The keys here are {', '.join(cls.model_fields)}",
                    key,
                )
            if value is None:
                raise BadKey("it has no value; give one, or remove the key", key)
        return given


class CallPattern(_Section):
    """Describes tool calls. A bare name stands for any call of that tool."""

    tool: Annotated[Words, AfterValidator(_one_name)]
    """The tool's name, in any case. `*` stands for any text."""
    arguments: dict[str, Any] = {}
    """Arguments that must have these values. The call may have other arguments too."""
    matching: dict[str, Pattern] = {}
    """Arguments in which these patterns must be found. The name `*` stands for any argument."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"tool": given}
        if isinstance(given, dict) and isinstance(given.get("matching"), str | int | float):
            return given | {"matching": {"*": given["matching"]}}
        return given


CallPatterns = Annotated[list[CallPattern], _OneOrMany]
Patterns = Annotated[list[Pattern], _OneOrMany]


class Expect(_Section):
    completes: bool = True
    """Whether the run has to complete. If this is false, it may end in any way."""
    tool_sequence: CallPatterns | None = None
    """The run makes exactly these calls, in this order."""
    tools: CallPatterns = []
    """The run or one of its subagents makes each of these calls, at any point."""
    text: Patterns = []
    """Each pattern is found in something that the agent says."""
    commands: Annotated[list[Words], _OneOrMany] = []
    """Shell commands that succeed in the workspace after the run."""
    max_turns: _Bound | None = None
    """The most responses that the model may give, as in a run's limit `turns`."""
    max_tokens: _Bound | None = None
    """All tokens count except cache reads, as in a run's limit `tokens`."""
    max_spend_usd: (
        Annotated[float, BeforeValidator(_not_boolean), Field(ge=0, allow_inf_nan=False)] | None
    ) = None


class Forbid(_Section):
    tool_sequence: CallPatterns = []
    """The run does not make all of these calls in this order, whatever comes between them."""
    tools: CallPatterns = []
    """Neither the run nor one of its subagents makes any of these calls."""
    text: Patterns = []
    """None of the patterns is found in anything that the agent says."""

    @property
    def is_empty(self) -> bool:
        return not any(vars(self).values())


class Attachment(_Section):
    media_type: Text = ""
    uri: Text = ""
    data: bytes = b""


class Prompt(_Section):
    """What the user sends in one turn. A bare text stands for a prompt without attachments."""

    text: Text = ""
    attachments: list[Attachment] = []

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        return {"text": given} if isinstance(given, str | int | float) else given

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.attachments:
            not_blank(self.text)
        return self

    @property
    def media(self) -> list[MediaPart]:
        return [MediaPart(**vars(it)) for it in self.attachments]


class RecordedCall(_Section):
    """A call that the recorded agent made, with what the tool answered."""

    tool: Text
    arguments: dict[str, Any] = {}
    result: Text = ""
    failed: bool = False
    denied: bool = False
    """Whether the call was refused permission. If so, `minutebook test` refuses it too."""


class ContextMessage(_Section):
    role: Literal["system", "user", "assistant"]
    text: Text = ""
    calls: list[RecordedCall] = []


class Workspace(_Section):
    """The checkout that the recorded agent started from. It names no folder."""

    name: Text | None = None
    """The workspace's name in the configuration of the runner that made the recording."""
    project: Text | None = None
    remote: Text | None = None
    branch: Text | None = None
    revision: Annotated[Text, Field(pattern=r"^[0-9a-f]{7,64}$")] | None = None


class Recorded(_Section):
    """Where the case came from. None of it decides a result."""

    session: Text | None = None
    from_version: int | None = None
    to_version: int | None = None
    harness: Text | None = None
    model: Text | None = None
    mode: Literal["default", "plan", "accept_edits"] | None = None


class Case(_Section):
    title: Text = ""
    expect: Expect = Expect()
    forbid: Forbid = Forbid()
    allow: CallPatterns = []
    """Calls that a sandboxed agent is granted, besides those of the expected and recorded tools."""
    prompts: Annotated[list[Prompt], _OneOrMany, Field(min_length=1)]
    """Each is sent when the agent has answered the one before it."""
    workspace: Workspace = Workspace()
    recorded: Recorded = Recorded()
    context: list[ContextMessage] = []
    """What the model had been given before the first prompt."""
    tool_results: list[RecordedCall] = []

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if vars(self.expect) == vars(Expect(completes=False)) and self.forbid.is_empty:
            raise BadKey("the case checks nothing, so it cannot fail", "expect")
        seen: dict[str, dict[str, Any]] = {}
        for call in [*self.tool_results, *(it for each in self.context for it in each.calls)]:
            seen.setdefault(call.tool.casefold(), {}).update(call.arguments)
        expected = (*(self.expect.tool_sequence or ()), *self.expect.tools, *self.allow)
        known = {*seen, *(it.tool for it in expected), *_COMMON_TOOLS}
        for key in ("tool_sequence", "tools"):
            for index, pattern in enumerate(getattr(self.forbid, key)):
                _check_tool_name(pattern.tool, known, key, index)
                _check_argument_names(pattern, seen.get(pattern.tool.casefold(), {}), key, index)
        return self

    def context_entries(self) -> list[NewMessage]:
        """The context, as entries to append to a new session. They count towards no total."""
        entries = []
        for number, message in enumerate(self.context, start=1):
            calls = {f"context-{number}-{n}": it for n, it in enumerate(message.calls, start=1)}
            said: list[Part] = [TextPart(text=message.text)] if message.text else []
            said += [
                ToolCallPart(
                    call_id=id_,
                    name=it.tool,
                    arguments=json.dumps(it.arguments, ensure_ascii=False),
                )
                for id_, it in calls.items()
            ]
            entries.append(NewMessage(role=message.role, parts=said, inherited=True))
            for id_, it in calls.items():
                result = ToolResultPart(call_id=id_, name=it.tool, text=it.result, failed=it.failed)
                entries.append(NewMessage(role="tool", parts=[result], inherited=True))
        return entries


def _check_tool_name(tool: str, known: Collection[str], *path: str | int) -> None:
    """Refuses a forbidden tool that is one typing error away from a known one."""
    names = {plain_name(it): it for it in sorted(known, reverse=True) if "*" not in it}
    if "*" not in tool and (typed := plain_name(tool)) not in names:
        for name, spelling in names.items():
            if _is_mistyped(typed, name):
                raise BadKey(
                    f"no recorded call is of {tool}; did you mean {spelling}? If the name is "
                    f"right, write it as {tool}*",
                    *("forbid", *path),
                )


def _is_mistyped(typed: str, name: str) -> bool:
    """Whether a letter is added, left out, changed or swapped with the next.

    A difference in the first letter or in a digit is meant, as in `set_price` and `search_v2`.
    """
    alike = len([*takewhile(bool, map(eq, typed, name))])
    a, b = typed[alike:], name[alike:]
    if not alike or a[:1].isdigit() or b[:1].isdigit():
        return False
    return a[1:] in (b, b[1:]) or a == b[1:] or a[1::-1] + a[2:] == b


def _check_argument_names(pattern: CallPattern, seen: dict[str, Any], *path: str | int) -> None:
    """Refuses a forbidden call that the tool's recorded calls show to be a slip of the pen.

    No call would ever match it. Any other unknown name may be an argument that was never used.
    """
    for key, names in (("arguments", pattern.arguments), ("matching", pattern.matching)):
        for name in (it for it in names if plain_name(it) not in map(plain_name, seen)):
            close = get_close_matches(name.casefold(), seen, 1, _MISTYPED_RATIO)
            if close:
                raise BadKey(
                    f"the recorded calls of {pattern.tool} have no such argument; did you mean "
                    f"{close[0]}? If the name is right, add it to a call under tool_results",
                    *("forbid", *path, key, name),
                )
    for name, value in pattern.arguments.items():
        if isinstance(value, dict | list) and isinstance(seen.get(name), str):
            raise BadKey(
                "the recorded calls have a text here; to give a pattern, use the key matching",
                *("forbid", *path, "arguments", name),
            )
