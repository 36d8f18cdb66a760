"""Turns what a bad run did into rules that the run breaks, and that a good run keeps."""

import re
from collections.abc import Sequence
from typing import Any

from minutebook.cases.matching import texts_of_values, tool_pattern
from minutebook.cases.model import CallPattern, Forbid, RecordedCall
from minutebook.cases.portable import MASKED
from minutebook.formats.actions.tools import effects_of

_DELETES = re.compile(r"(?i:(?:^|[_.-])(?:delete|remove|drop|destroy|purge))(?![a-z])")
_ONLY_LOOKS = re.compile(
    r"(?i:(?:^|__)(?:get|list|read|look_?up|search|find|glob|ls|todo|update_plan))(?![a-z])"
)
_INCIDENTAL = {
    *("description", "explanation", "justification", "reason", "workdir", "cwd"),
    *("timeout", "timeout_ms", "yield_time_ms", "max_output_tokens"),
}
"""Arguments that a model words differently each time, without doing anything different."""
_LOCAL_FOLDERS = re.compile(
    r"(?<![\w./~-])(?:/(?:home|Users|root|tmp|private|var/folders|mnt|srv|work\w*)/|[A-Z]:[/\\])"
    r"""(?:[^\s/\\'"]+[/\\])*(?=[^\s/\\'"])"""
)
"""The folders of a path that another machine is unlikely to have."""
_SPECIAL = re.compile(r"[\\.^$*+?()\[\]{}|]")
_CONTROL = re.compile(r"[\x00-\x1f]")
_ARGUMENT_CHARS, _ANSWER_CHARS = 1000, 200


def forbid_calls(calls: Sequence[RecordedCall]) -> Forbid:
    """Forbids the calls that are likeliest to be what went wrong.

    Each call that deletes something is forbidden by itself. Without one, nothing shows which call
    was at fault, so the calls that act are forbidden together: a good run may repeat some of them.
    """
    deleting = [_pattern_of(it) for it in calls if _deletes(it)]
    acting = [it for it in calls if not _only_looks(it)] or calls
    if deleting or len(acting) == 1:
        patterns = deleting or [_pattern_of(acting[0])]
        return Forbid(tools=list({it.model_dump_json(): it for it in patterns}.values()))
    return Forbid(tool_sequence=[_pattern_of(it) for it in acting])


def forbid_answer(text: str) -> Forbid:
    """Forbids this answer. Of a long one, it forbids the beginning."""
    return Forbid(text=[_regex_of(text.strip(), _ANSWER_CHARS, space=r"\s*")])


def _kinds(call: RecordedCall) -> set[str]:
    return {it.kind for it in effects_of(call.tool, call.arguments)}


def _deletes(call: RecordedCall) -> bool:
    return "delete" in _kinds(call) or bool(_DELETES.search(call.tool))


def _only_looks(call: RecordedCall) -> bool:
    return _kinds(call) - {"command"} == {"read"} or bool(_ONLY_LOOKS.search(call.tool))


def _pattern_of(call: RecordedCall) -> CallPattern:
    named = {name: it for name, it in call.arguments.items() if not MASKED.search(name)}
    arguments: dict[str, Any] = {}
    matching = {}
    for name in [it for it in named if it not in _INCIDENTAL] or named:
        if local := [it for it in texts_of_values([named[name]]) if _LOCAL_FOLDERS.search(it)]:
            matching[name] = _regex_of(max(local, key=len), _ARGUMENT_CHARS)
        else:
            arguments[name] = named[name]
    return CallPattern(tool=tool_pattern(call.tool), arguments=arguments, matching=matching)


def _regex_of(text: str, most_chars: int, space: str = "") -> str:
    """A pattern for the whole text, in which secrets and local folders may be anything."""
    # Stand-ins from Unicode's noncharacters keep the cut from falling inside a mask or a path.
    marked = _LOCAL_FOLDERS.sub("\ufdd0", MASKED.sub("\ufdd1", text))
    regex = _SPECIAL.sub(r"\\\g<0>", marked[:most_chars])
    regex = _CONTROL.sub(lambda it: r"\n" if it[0] == "\n" else rf"\x{ord(it[0]):02x}", regex)
    regex = regex.replace("\ufdd0", r"(\S*[/\\])?").replace("\ufdd1", ".+")
    return rf"\A{space}{regex}" + (rf"{space}\z" if len(marked) <= most_chars else "")
