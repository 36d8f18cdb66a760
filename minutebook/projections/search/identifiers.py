"""Divides identifiers such as `calculateOvenSchedule` and `parseHTTPResponse` at their capitals.

Such a word is indexed whole, by each of its parts, and by each two neighbouring parts. A query for
a longer run of parts asks for its pairs, which are far rarer than the parts alone.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

_LONGEST_CHARS = 200
_MOST_PARTS_WITHOUT_VOWELS = 3
"""A word with more is taken for random letters, such as base64, which would bloat the index."""
# The `s` of a plural such as `URLs` does not start a part with the capital before it.
_BEFORE_A_PART = re.compile(r"[a-z][0-9]*(?=[A-Z])|[A-Z0-9](?=[A-Z][a-z])(?![A-Z]s(?![a-z]))")
_VOWEL = re.compile("[aeiouyAEIOUY]")


class _AsAscii(dict[int, str]):
    """For `str.translate`: in place of each character outside ASCII, one of the same case."""

    def __missing__(self, code: int) -> str:
        it = chr(code)
        self[code] = it if it.isascii() else "A" if it.isupper() else "a" if it.islower() else "0"
        return self[code]


_as_ascii = _AsAscii()


def cuts(word: str) -> list[int]:
    """The indexes at which the word's second and later parts begin."""
    if len(word) > _LONGEST_CHARS:
        return []
    plain = word if word.isascii() else word.translate(_as_ascii)
    found = [it.end() for it in _BEFORE_A_PART.finditer(plain)]
    if len(found) < _MOST_PARTS_WITHOUT_VOWELS:
        return found
    spans = pairwise([0, *found, len(word)])
    without_vowels = sum(not _VOWEL.search(plain, *span) for span in spans)
    return found if without_vowels <= _MOST_PARTS_WITHOUT_VOWELS else []


def indexed_forms(parts: Sequence[str]) -> set[str]:
    return {"".join(parts), *parts, *map("".join, pairwise(parts))}


def wanted_forms(parts: Sequence[str]) -> list[list[str]]:
    """A text that has this word, alone or in an identifier, has a form from each of the lists."""
    whole = "".join(parts)
    return [[whole, "".join(pair)] for pair in pairwise(parts)] if parts[2:] else [[whole]]
