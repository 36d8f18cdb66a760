"""Finds the tool calls in a script of Codex's `exec` tool, which is JavaScript.

Nothing is run, so an argument is known only if it is a literal, or a name that is bound to one.
"""

import re
from collections.abc import Iterator
from itertools import islice

from minutebook.domain import limits
from minutebook.domain.values import well_formed

_TOKEN = re.compile(
    r""" "(?:[^"\\]++|\\.)*+"? | '(?:[^'\\]++|\\.)*+'? | `(?:[^`\\]++|\\.)*+`?
       | //[^\n]* | [\w$.]+ | \S """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}
_QUOTES = "\"'`"
_OBJECT_TOKENS = 200
_EXPANSION = 8
"""A name can stand for a long text many times over. Texts may total this many times the script."""


def calls_in(script: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields each tool's name with its text arguments. A bare text is the argument `input`."""
    return _Script(script).calls()


class _Script:
    def __init__(self, script: str) -> None:
        found = (it[0] for it in islice(_TOKEN.finditer(script), limits.SHELL_TOKENS.value))
        self._tokens = [it for it in found if not it.startswith("//") and it != "String.raw"]
        self._count = len(self._tokens)
        self._tokens += [""] * 4  # Looking a few tokens ahead then needs no test.
        self._bound: dict[str, str] = {}
        self._chars_left = _EXPANSION * len(script)

    def calls(self) -> Iterator[tuple[str, dict[str, str]]]:
        tokens = self._tokens
        for at, token in enumerate(tokens[: self._count]):
            if tokens[at + 1] == "=" and (text := self._text(at + 2)):
                self._bound[token] = text
            elif token.startswith("tools.") and tokens[at + 1] == "(":
                given = self._fields(at + 3) if tokens[at + 2] == "{" else {}
                yield token.removeprefix("tools."), given or {"input": self._text(at + 2)}

    def _fields(self, start: int) -> dict[str, str]:
        tokens, fields, depth = self._tokens, {}, 0
        for at in range(start, min(start + _OBJECT_TOKENS, self._count)):
            depth += (tokens[at] in "{[(") - (tokens[at] in "}])")
            if depth < 0:
                break
            if depth == 0 and tokens[at - 1] in "{,":
                has_value = tokens[at + 1] == ":"
                fields[tokens[at].strip(_QUOTES)] = self._text(at + 2 * has_value)
        return fields

    def _text(self, at: int) -> str:
        """The text that begins here, or nothing. A piece that is computed is given as `${name}`."""
        pieces: list[str] = []
        while (token := self._tokens[at]) and self._chars_left > 0:
            if token[0] in _QUOTES:
                pieces.append(well_formed(_ESCAPE.sub(_unescaped, token[1:-1])))
            elif token in self._bound or pieces:
                pieces.append(self._bound.get(token, f"${{{token}}}"))
            else:
                break
            self._chars_left -= len(pieces[-1]) + 1
            if self._tokens[at + 1] != "+":
                break
            at += 2
        return "".join(pieces)


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return chr(int(code, 16)) if code else _ESCAPED.get(escape[3], escape[3])
