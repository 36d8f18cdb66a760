"""Gives a path one spelling, whichever system or harness wrote it, and matches it with a glob."""

import posixpath
import re
from typing import NamedTuple
from urllib.parse import unquote

from minutebook.formats.projects import in_main_checkout

_DRIVE = re.compile(r"/?([A-Za-z]):(?=/|$)|/([a-z])(?=/Users/)")
_ROOTED = re.compile(r"[/~$%]|[A-Z]:(?:/|$)")
_HOME_VARIABLE = re.compile(r"\$(?:HOME\b|\{HOME\}|env:USERPROFILE)|%USERPROFILE%")
_HOME = re.compile(r"(?:/home/[^/]+|(?:[A-Z]:)?/Users/[^/]+|/root)(?=/)")
_MAC_LINKS = ("/private/tmp/", "/private/var/", "/private/etc/")
_MOST_CHARS = 4096

_GLOB_TOKEN = re.compile(r"\*\*/|\*\*|\[[!^]?[^\]\[/]+\]|\{[^{}]*,[^{}]*\}|.", re.DOTALL)
_WILDCARD = re.compile(r"[*?\[\]{}]")
_MEANINGS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def cleaned(path: str) -> str:
    """The path with forward slashes, a capital drive letter, and no needless `.` or `..`."""
    path = path[:_MOST_CHARS]
    if path.startswith("file://"):
        path = unquote("/" + path.removeprefix("file://").partition("/")[2])
    path = path.replace("\\", "/").removeprefix("//?/")
    if drive := _DRIVE.match(path):
        path = f"{(drive[1] or drive[2]).upper()}:{path[drive.end() :]}"
    elif home := _HOME_VARIABLE.match(path):
        path = "~" + path[home.end() :]
    return posixpath.normpath(path) if path else ""


def is_relative(path: str) -> bool:
    """Whether a cleaned path needs a folder. One that begins with a variable cannot use one."""
    return bool(path) and not _ROOTED.match(path)


def joined(folder: str, path: str) -> str:
    """The path as seen from the folder. Either may be empty, and the folder may be relative."""
    path = cleaned(path)
    return cleaned(f"{folder}/{path}") if folder and is_relative(path) else path


def spellings(path: str) -> list[str]:
    """The cleaned path, and the other paths by which a person may ask for the same file."""
    found = [path, *filter(path.__ne__, [in_main_checkout(path)])]
    for each in tuple(found):
        if each.startswith(_MAC_LINKS):
            found.append(each.removeprefix("/private"))
        elif home := _HOME.match(each):
            found.append("~" + each[home.end() :])
    return found


def is_on_windows(path: str) -> bool:
    return path[1:2] == ":" or path.startswith("//")


class Glob(NamedTuple):
    expression: str
    """A regular expression that matches the whole of a path's spelling."""
    ending: list[str]
    """The names that every matching path ends with."""
    names: list[str]
    """Other names that every matching path has."""
    suffix: str
    """The text that the last name of every matching path ends with."""


def glob(pattern: str, *, is_literal: bool = False) -> Glob:
    """A relative pattern matches the end of a path. A final `*` or `/` takes all below it too."""
    is_folder = pattern.endswith(("/", "\\")) and not is_literal
    pattern = cleaned(pattern)
    if pattern.startswith(_MAC_LINKS):
        pattern = pattern.removeprefix("/private")
    while pattern.startswith(("../", "*/", "**/")[: 1 if is_literal else 3]):
        pattern = pattern.partition("/")[2]
    if is_folder:
        pattern = pattern.removesuffix("/") + "/**"
    elif pattern.endswith("*") and not (is_literal or pattern.endswith("**")):
        pattern += "*"
    body = _escaped(pattern) if is_literal else _translated(pattern)
    if pattern.endswith("/**") and not is_literal:  # A command can take a whole folder by its name.
        body = _translated(pattern.removesuffix("/**")) + "(?:/.*)?"
    is_rooted = pattern.startswith(("/", "~/")) or pattern[1:3] == ":/"
    expression = f"(?s){'' if is_rooted else '(?:.*/)?'}{body}"
    if not is_literal:  # A choice may hold a slash, so its parts are not names.
        pattern = re.sub(r"\{[^{}]*\}", "*", pattern)
    names = [name for name in pattern.removeprefix("~/").split("/") if name]
    plain = [name if is_literal or not _WILDCARD.search(name) else "" for name in names]
    ending = plain[len(plain) - [*reversed(plain), ""].index("") :]
    suffix = (plain[-1] or _WILDCARD.split(names[-1])[-1]) if names else ""
    return Glob(expression, ending, [*filter(None, plain[:-1])], suffix)


def _translated(pattern: str) -> str:
    return "".join(map(_meaning, _GLOB_TOKEN.findall(pattern)))


def _meaning(token: str) -> str:
    if token in _MEANINGS or len(token) == 1:
        return _MEANINGS.get(token) or _escaped(token)
    if token[0] == "{":
        return f"(?:{'|'.join(map(_translated, token[1:-1].split(',')))})"
    is_negated = token[1] in "!^" and len(token) > 3
    listed = re.findall(r"(.)(?:-(.))?", token[1 + is_negated : -1], re.DOTALL)
    ranges = "".join(f"{_escaped(a)}-{_escaped(max(a, b))}" for a, b in listed)
    # Web frameworks name folders like `[id]`, so brackets also match themselves.
    return f"(?:[{'^/' * is_negated}{ranges}]|{_escaped(token)})"


def _escaped(text: str) -> str:
    return re.sub(r"[!-/:-@\[-^`{-~]", r"\\\g<0>", text)
