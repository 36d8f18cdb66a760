"""Recognises a text without having it.

A purge must find its text again after a crash, after a restore and in every later import, and it
must not store that text. So it stores *traces*. A trace is a text's size, its keyed digest and a
*sketch*, which has two bits for each of its first bytes. One search of the sketched data gives the
few places where the digest is worth computing.
"""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote

from minutebook.domain.secrets.detection import compile_for_bytes
from minutebook.domain.secrets.escapes import Unescaped, unescaped

Digest = Callable[[bytes], str]

MASK = b"[redacted]"
_SKETCH_BYTES = 16
_SKETCHED = bytes(b"abcd"[(byte ^ byte >> 2 ^ byte >> 4) & 3] for byte in range(256))
_SHORTEST_BASE64 = 16
_OPEN_ESCAPE = re.compile(rb"\\+(?:u[0-9a-fA-F]{0,3})?\Z")
_OPEN_ESCAPE_BYTES = 64


class Trace(NamedTuple):
    sketch: str
    size: int
    digest: str
    is_base64: bool = False


class Span(NamedTuple):
    """The bytes of one copy."""

    start: int
    end: int
    is_base64: bool = False

    def mask(self) -> bytes:
        """What replaces the copy. It has the same size, so offsets and length prefixes hold."""
        size = self.end - self.start
        if self.is_base64:
            return b64encode(b"*" * size)[:size]
        return (MASK if size >= len(MASK) else b"").ljust(size, b"*")


def traces_of(texts: Iterable[bytes], digest: Digest) -> Iterator[Trace]:
    """Yields the traces of each text: as it is, percent-encoded, and anywhere inside base64."""

    def trace(text: bytes, *, is_base64: bool = False) -> Trace:
        sketch = text[:_SKETCH_BYTES].translate(_SKETCHED).decode()
        return Trace(sketch, len(text), digest(text), is_base64)

    for text in texts:
        yield from map(trace, {unescaped(text), quote(text, safe="").encode()})
        for skipped in range(3):
            whole_groups = text[skipped : len(text) - (len(text) - skipped) % 3]
            if len(encoded := b64encode(whole_groups)) >= _SHORTEST_BASE64:
                yield trace(encoded, is_base64=True)


class Finder:
    """Finds the copies of the texts that some traces were made from."""

    def __init__(self, traces: Iterable[Trace], digest: Digest) -> None:
        self._digest = digest
        self._by_sketch: dict[bytes, dict[int, dict[str, bool]]] = {}
        for sketch, size, digested, is_base64 in traces:
            by_size = self._by_sketch.setdefault(sketch.encode(), {})
            by_size.setdefault(size, {})[digested] = is_base64
        self._sketch_sizes = set(map(len, self._by_sketch))

    def occurs_in(self, data: bytes) -> bool:
        return any(self._copies(data)) or (
            _has_escapes(data) and any(self._copies(unescaped(data)))
        )

    def spans(self, data: bytes) -> list[Span]:
        """Where the copies are, in order. Overwriting them leaves a JSON string well formed."""
        # Unescaping hides a text that begins with n or t after a path's backslash, so try both.
        found = set(self._copies(data))
        if _has_escapes(data) and any(self._copies(unescaped(data))):
            view = Unescaped(data)
            found |= {
                Span(*view.span_in_data(start, end), is_base64)
                for start, end, is_base64 in self._copies(view.plain)
            }
        return sorted({_with_open_escape(data, span) for span in found})

    @cached_property
    def _sketches(self) -> Any:
        return compile_for_bytes(b"|".join(sorted(self._by_sketch)).decode())

    def _copies(self, data: bytes) -> Iterator[Span]:
        sketched, at = data.translate(_SKETCHED), 0
        while self._by_sketch and (match := self._sketches.search(sketched, at)):
            start = match.start()
            for sketch in (sketched[start : start + size] for size in self._sketch_sizes):
                for size, digests in self._by_sketch.get(sketch, {}).items():
                    is_base64 = digests.get(self._digest(data[start : start + size]))
                    if is_base64 is not None:
                        yield Span(start, min(start + size, len(data)), is_base64)
            at = start + 1


def _has_escapes(data: bytes) -> bool:
    return b"\\" in data or b"\r" in data


def _with_open_escape(data: bytes, span: Span) -> Span:
    """Takes in the backslashes before a copy, which would otherwise escape the mask."""
    escape = _OPEN_ESCAPE.search(data, max(span.start - _OPEN_ESCAPE_BYTES, 0), span.start)
    return Span(escape.start(), span.end) if escape else span
