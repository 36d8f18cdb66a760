"""Undoes JSON's escapes, so that a text looks the same however often it was put into a string.

A tool's arguments are JSON inside a JSON line, and they may hold a JSON file. So the depth is
unknown, and a run of backslashes counts as one escape. Backslashes and carriage returns are then
dropped, which also makes Windows line endings the same as others.
"""

import re
from bisect import bisect_right

_CODE = rb"u(?:([dD][89abAB][0-9a-fA-F]{2})\\+u)?([0-9a-fA-F]{4})"
_UNICODE = re.compile(rb"\\" + _CODE)
_ESCAPE = re.compile(rb"\\+(?:" + _CODE + rb"|([nrt]))?|\r")
_LETTERS = {b"n": b"\n", b"t": b"\t"}
_DROPPED = b"\\\r"


def unescaped(data: bytes) -> bytes:
    if b"\\" in data:
        data = _UNICODE.sub(_character, data)
        data = data.replace(b"\\n", b"\n").replace(b"\\t", b"\t").replace(b"\\r", b"")
    return data.translate(None, _DROPPED)


class Unescaped:
    """The same bytes as `unescaped` gives, with the way back to their places. It is slower."""

    def __init__(self, data: bytes) -> None:
        self._starts = [0]
        self._escapes = [(0, 0, 0)]
        """For each escape: the size of what it stands for, and its start and end in `data`."""
        plain, done = bytearray(), 0
        for found in _ESCAPE.finditer(data):
            plain += data[done : found.start()]
            meaning = _character(found) if found[2] else _LETTERS.get(found[3], b"")
            self._starts.append(len(plain))
            self._escapes.append((len(meaning), *found.span()))
            plain += meaning
            done = found.end()
        self.plain = bytes(plain) + data[done:]

    def span_in_data(self, start: int, end: int) -> tuple[int, int]:
        return self._source(start)[0], self._source(end - 1)[1]

    def _source(self, index: int) -> tuple[int, int]:
        number = bisect_right(self._starts, index) - 1
        size, start, end = self._escapes[number]
        beyond = index - self._starts[number] - size
        return (start, end) if beyond < 0 else (end + beyond, end + beyond + 1)


def _character(found: re.Match[bytes]) -> bytes:
    units = bytes.fromhex(((found[1] or b"") + found[2]).decode())
    return units.decode("utf-16-be", "replace").encode().translate(None, _DROPPED)
