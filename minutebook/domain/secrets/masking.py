"""Overwrites the copies of secrets in content, entries and plain values."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeVar

from minutebook.domain import limits
from minutebook.domain.secrets.traces import Finder, Span
from minutebook.domain.values import Model

T = TypeVar("T")

_CUT_FIELDS = ("preview", "title", "echoes")
"""These may quote only the beginning of a text, and so end in the middle of a secret."""
_FIELDS = (
    *("session", "sessions", "subagents", "entries", "original", "data", "parts", "text"),
    *("arguments", "uri", "steps", "choices", "answer", "error", "branch", "labels", "meta"),
    *("path", "names", *_CUT_FIELDS),
)
"""The fields of models that are masked. The others are ids, hashes and keywords, which must stay
as they are for calls to find their results and for imports to resume.
"""
_SHORTEST_BEGINNING = 4


class Masker:
    """Masks values. It remembers what it has masked, to recognise a copy that was cut short."""

    def __init__(self, finder: Finder, keywords: Collection[str] = ()) -> None:
        """In a dictionary, the values under `keywords` are left as they are."""
        self.finder = finder
        self._keywords = keywords
        self._beginnings: dict[bytes, bytes] = {}

    def masked(self, value: T, *, may_be_cut: bool = False) -> T:
        """Returns the value with each copy masked. If it has none, returns the same object."""
        result: Any = value
        if isinstance(value, bytes):
            result = self.overwritten(value, 0, self.finder.spans(value))
            result = self._without_cut_copy(result) if may_be_cut else result
        elif isinstance(value, str):
            data = self.masked(value.encode(errors="surrogatepass"), may_be_cut=may_be_cut)
            result = data.decode(errors="surrogatepass")
        elif isinstance(value, list):
            result = [self.masked(it, may_be_cut=may_be_cut) for it in value]
        elif isinstance(value, dict):
            result = {
                self.masked(key): it if key in self._keywords else self.masked(it)
                for key, it in value.items()
            }
        elif isinstance(value, Model):
            fields = _masked_fields(value)
            result = value.changed(
                {name: self.masked(it, may_be_cut=name in _CUT_FIELDS) for name, it in fields}
            )
        return value if result == value else result

    def overwritten(self, data: bytes, offset: int, spans: Sequence[Span]) -> bytes:
        """Masks a part of a longer text. `data` begins at `offset` of it."""
        inside = [it for it in spans if it.start < offset + len(data) and it.end > offset]
        if not inside:
            return data
        result = bytearray(data)
        for span in inside:
            start, end = max(span.start - offset, 0), min(span.end - offset, len(data))
            skipped, mask = start + offset - span.start, span.mask()
            result[start:end] = mask[skipped : skipped + end - start]
            if not skipped:
                self._beginnings[data[start:end][: 4 * limits.PREVIEW_CHARS.value]] = mask
        return bytes(result)

    def _without_cut_copy(self, data: bytes) -> bytes:
        for beginning, mask in self._beginnings.items():
            at = data.find(beginning[:_SHORTEST_BEGINNING], max(len(data) - len(beginning), 0))
            while at >= 0 and not beginning.startswith(data[at:]):
                at = data.find(beginning[:_SHORTEST_BEGINNING], at + 1)
            if at >= 0 and len(data) - at >= _SHORTEST_BEGINNING:
                return data[:at] + mask[: len(data) - at]
        return data


def texts_in(value: object) -> Iterator[bytes]:
    """Yields everything in the value that `Masker.masked` would look at."""
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, str):
        yield value.encode(errors="surrogatepass")
    elif isinstance(value, list):
        for inner in value:
            yield from texts_in(inner)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from texts_in(f"{key}={inner}" if isinstance(inner, str) else [key, inner])
    elif isinstance(value, Model):
        yield from texts_in([inner for _, inner in _masked_fields(value)])


def _masked_fields(model: Model) -> list[tuple[str, Any]]:
    fields = vars(model)
    return [(name, fields[name]) for name in _FIELDS if fields.get(name)]
