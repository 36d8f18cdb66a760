"""Whether a tool call or a text is what a case describes."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from minutebook.cases.model import NOT_IN_A_NAME, CallPattern, plain_name
from minutebook.cases.portable import MASKED, Folders
from minutebook.domain.linear_regex import compile_regex
from minutebook.formats.actions.tools import effects_of

_ANY_TEXT = re.compile(r"\.?\*")
_CURRENT_FOLDER = re.compile(r"(?<![\w./\\])\./(?=[\w.])")
_SHELLS = {"bash", "shell", "execute", "execcommand", "shellcommand", "runshellcommand"}
_SPELLINGS = {True: ("true", "yes", "on"), False: ("false", "no", "off"), None: ("null", "~")}


def tool_pattern(name: str) -> str:
    """A recorded name as a case may spell it. A name that was not recorded may be anything."""
    return NOT_IN_A_NAME.sub("*", MASKED.sub("*", name)) or "*"


def call_matches(
    pattern: CallPattern, tool: str, arguments: dict[str, Any], folders: Folders
) -> bool:
    return (
        _has_pieces(_ANY_TEXT.split(pattern.tool.casefold()), tool.casefold())
        and has_arguments(pattern.arguments, arguments, folders)
        and all(
            any(
                is_found(regex, text, folders)
                for text in texts_of_values(_argument(arguments, name))
            )
            for name, regex in pattern.matching.items()
        )
    )


def is_forbidden_by(
    pattern: CallPattern, tool: str, arguments: dict[str, Any], folders: Folders
) -> bool:
    """Like `call_matches`, but also for a call that another harness spells differently.

    Otherwise a rule about `Bash` could never fail an agent whose shell is `exec_command`.
    """
    wanted = {plain_name(it): it for it in (*pattern.arguments, *pattern.matching)}
    given = {wanted.get(plain_name(name), name): it for name, it in arguments.items()} | arguments
    is_alike = plain_name(tool) == plain_name(pattern.tool)
    if plain_name(pattern.tool) in _SHELLS and (it := effects_of(tool, arguments)[0]).command:
        is_alike |= it.kind == "command"
        given = dict.fromkeys(("command", "cmd"), it.command) | given
    return call_matches(pattern, pattern.tool if is_alike else tool, given, folders)


def has_arguments(wanted: dict[str, Any], given: dict[str, Any], folders: Folders) -> bool:
    """Whether `given` has each of the wanted keys, with the same value."""
    return all(key in given and same_value(it, given[key], folders) for key, it in wanted.items())


def same_value(wanted: Any, given: Any, folders: Folders) -> bool:
    """Compares as a person would. `5` is `"5"`, `./a.py` is `a.py`, and a mask is any secret."""
    if isinstance(wanted, dict):
        return isinstance(given, dict) and has_arguments(wanted, given, folders)
    if isinstance(wanted, list):
        is_alike = isinstance(given, list) and len(given) == len(wanted)
        return is_alike and all(same_value(*it, folders) for it in zip(wanted, given, strict=True))
    if isinstance(wanted, str) and isinstance(given, str):
        pieces = MASKED.split(_CURRENT_FOLDER.sub("", wanted).removesuffix("\n"))
        return any(_has_pieces(pieces, it.removesuffix("\n")) for it in _forms(given, folders))
    if isinstance(wanted, str):
        return _spells(wanted, given)
    if isinstance(given, str):
        return _spells(given, wanted)
    return bool(wanted == given) and isinstance(wanted, bool) == isinstance(given, bool)


def is_found(regex: str, text: str, folders: Folders) -> bool:
    compiled = compile_regex(regex, "pattern")
    return any(compiled.search(it) for it in _forms(text, folders))


def _forms(text: str, folders: Folders) -> set[str]:
    """The text with the workspace's paths as they are, after `./`, and with nothing before them."""
    relative = folders.relative(text)
    return {text, relative, _CURRENT_FOLDER.sub("", relative)}


def _has_pieces(pieces: Sequence[str], text: str) -> bool:
    """Whether the text is these pieces in order, with anything between them."""
    if len(pieces) == 1:
        return text == pieces[0]
    at, end = len(pieces[0]), len(text) - len(pieces[-1])
    for piece in pieces[1:-1]:
        if (at := text.find(piece, at, end)) < 0:
            return False
        at += len(piece)
    return at <= end and text.startswith(pieces[0]) and text.endswith(pieces[-1])


def _spells(text: str, value: Any) -> bool:
    if value is None or isinstance(value, bool):
        return text.lower() in _SPELLINGS[value]
    with suppress(ValueError):
        return bool(value == (int(text) if text.lstrip("-").isdigit() else float(text)))
    return False


def _argument(arguments: dict[str, Any], name: str) -> list[Any]:
    return [it for key, it in arguments.items() if name in ("*", key)]


def texts_of_values(values: list[Any]) -> Iterator[str]:
    """Each text in the values. A list of words, such as a command's, also counts as one line."""
    for value in values:
        if isinstance(value, dict):
            yield from texts_of_values(list(value.values()))
        elif isinstance(value, list):
            yield from texts_of_values(value)
            if all(isinstance(it, str) for it in value):
                yield " ".join(value)
        else:
            yield value if isinstance(value, str) else json.dumps(value)
