"""Prepares text for indexing, splits a query into phrases, and cuts snippets for hits."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator

from minutebook.api.search import Fragment
from minutebook.domain.values import well_formed

OPEN, CLOSE = "\x01", "\x02"
GAP = "\u200b"
"""A zero-width space, which is put between characters that must be indexed as separate words."""
_DOCUMENT_CHARS = 32_000
_OVERLAP_CHARS = 1000
_SNIPPET_CHARS = 180
_LEAD_CHARS = 50
MARKED_CHARS = 8 * _SNIPPET_CHARS
"""A snippet shows nothing that is further than this past the first match."""

# Scripts written without spaces: Thai and Lao, Myanmar, Khmer, kana, Han, and Hangul, whose
# words take suffixes. Each character is indexed as a word, so a phrase finds any run of them.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff]+"
)
# SQLite's tables predate many emoji, which it would otherwise take for letters.
_SYMBOL = re.compile("[\U0001f000-\U0001faff]")
_ASCII = bytes(range(128))
_NOISE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x02]")
_JSON_ESCAPE = r'\\(?:[\\"/bfnrt]|u[0-9a-fA-F]{4})'
# A pattern that starts with a literal lets the regex engine skip ahead to it.
_JSON_ESCAPES = re.compile(rf"{_JSON_ESCAPE}(?:{_JSON_ESCAPE})*")
_LONGEST_ESCAPE_CHARS = 6
_COMMON_ESCAPES = {r"\n": "\n", r"\n\n": "\n\n", r"\"": '"', r"\t": "\t", r"\\": "\\"}
_HAS_WORD = re.compile(r"[^\W_]")


def indexable(text: str) -> str:
    if any(map(text.__contains__, "\x00\x01\x02\x1b")):  # Far quicker than a failing regex.
        text = _NOISE.sub(" ", text)
    if text.isascii():
        return text
    text = unicodedata.normalize("NFC", text)
    if not _needs_gaps(text):
        return text
    text = _SYMBOL.sub(lambda symbol: GAP + symbol[0] + GAP, text)
    return _UNSPACED.sub(lambda run: GAP + GAP.join(run[0]) + GAP, text)


def _needs_gaps(text: str) -> bool:
    """Look only at the characters outside ASCII, which are few in most texts."""
    rest = text.encode(errors="replace").translate(None, _ASCII).decode()
    return bool(_SYMBOL.search(rest) or _UNSPACED.search(rest))


def without_json_escapes(arguments: str) -> str:
    """Decode JSON escapes. Otherwise the `n` of an escaped newline would join the next word."""
    return _JSON_ESCAPES.sub(_decoded, arguments)


def unescaped(pieces: Iterable[str]) -> Iterator[str]:
    """Like `without_json_escapes`, for a text in pieces, between which an escape may be divided."""
    pending = ""
    for piece in pieces:
        if len(pending) > _DOCUMENT_CHARS:
            end = pending.find("\\", -_LONGEST_ESCAPE_CHARS)
            if end < 0:
                end = len(pending)
            else:  # After an odd number of backslashes, this one is the second half of an escape.
                end -= (end - len(pending[:end].rstrip("\\"))) % 2
            yield without_json_escapes(pending[:end])
            pending = pending[end:]
        pending += piece
    yield without_json_escapes(pending)


def _decoded(run: re.Match[str]) -> str:
    return _COMMON_ESCAPES.get(run[0]) or well_formed(json.loads(f'"{run[0]}"'))


def documents(pieces: Iterable[str]) -> Iterator[str]:
    return map(indexable, cut(pieces))


def cut(pieces: Iterable[str]) -> Iterator[str]:
    """Cut a text of any length into sections that overlap by more than the longest query."""
    pending = ""
    for piece in pieces:
        pending, start = pending + piece, 0
        while len(pending) - start > _DOCUMENT_CHARS:
            yield pending[start : start + _DOCUMENT_CHARS]
            start += _DOCUMENT_CHARS - _OVERLAP_CHARS
        pending = pending[start:]
    if pending.strip():
        yield pending


def phrases(query: str) -> list[str]:
    """Return the query's words that have a letter or digit. `main.py` is a two-token phrase."""
    return [indexable(word) for word in query.split() if _HAS_WORD.search(word)]


def snippet(marked: str) -> list[Fragment]:
    """The text around the first match, from a document with its matches in OPEN and CLOSE."""
    first = max(marked.find(OPEN), 0)
    window = marked[max(first - 4 * _LEAD_CHARS, 0) : first + MARKED_CHARS]
    text = " ".join(window.replace(GAP, "").split())
    start = max(text.find(OPEN) - _LEAD_CHARS, 0)
    shown = text[start : start + _SNIPPET_CHARS]
    before = "…" if start or first > 4 * _LEAD_CHARS else ""
    after = "…" if start + _SNIPPET_CHARS < len(text) else ""
    runs = re.split(f"[{OPEN}{CLOSE}]", before + shown + after)
    return [Fragment(text=run, matched=index % 2 == 1) for index, run in enumerate(runs) if run]
