"""Tests a text against what a search asks for, which is words or a regular expression.

A text of any length is tested in sections, so that memory stays bounded and a call can stop between
two of them.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from minutebook.domain import errors, limits
from minutebook.domain.linear_regex import compile_regex
from minutebook.projections.search import texts, tokenizer, words
from minutebook.projections.search.texts import Passage
from minutebook.store.lookups.session_content import Window, windows

Section = Callable[[], str | None]
"""Tests one section. If that matches, it returns the text that `words.snippet` takes."""

_WINDOW_BYTES = 256 * limits.KIB
_CONTEXT_BYTES = 1000


class Words:
    """Every word must occur in one section. Symbols alone, such as `=>`, are matched literally."""

    def __init__(self, typed: str) -> None:
        _check_not_empty(words.indexable(typed).strip())
        phrases = words.phrases(typed)
        self.literal = "" if phrases else words.indexable(typed.strip())
        divided = {(*map("".join, it),): it for it in map(tokenizer.divided, phrases) if it}
        self.phrases = list(divided)
        self.parts = [word for phrase in divided.values() for word in phrase]
        """The parts of each word of each phrase."""
        self._patterns = list(map(tokenizer.pattern, self.phrases))

    def sections(self, passages: Iterable[Passage]) -> Iterator[Section]:
        return (partial(self._marked, it) for it in words.cut(texts.joined(passages)))

    def _marked(self, section: str) -> str | None:
        text = words.indexable(section)
        if not self.literal:
            return tokenizer.marked(text, self._patterns) if self._patterns else None
        marked = text.replace(self.literal, words.OPEN + self.literal + words.CLOSE)
        return marked if self.literal in text else None


class Regex:
    """A match lies within one passage, and is made on the text exactly as it was written."""

    def __init__(self, pattern: str) -> None:
        _check_not_empty(pattern)
        self._pattern = compile_regex(pattern, "text")

    def sections(self, passages: Iterable[Passage]) -> Iterator[Section]:
        for passage in passages:
            for window in windows(_slices(passage.pieces), limits.REGEX_MATCH_BYTES.value):
                yield partial(self._marked, window)

    def _marked(self, window: Window) -> str | None:
        found = self._pattern.search(window.data, window.own.start)
        if not found or found.start() >= window.own.stop:
            return None
        start, end = found.span()
        spans = ((max(start - _CONTEXT_BYTES, 0), start), (start, end), (end, end + _CONTEXT_BYTES))
        before, matched, after = (
            words.indexable(window.data[first:last].decode(errors="ignore"))
            for first, last in spans
        )
        return before + words.OPEN + matched + words.CLOSE + after


def _check_not_empty(text: str) -> None:
    if not text:
        raise errors.InvalidArgument("text: give something to search for.", field="text")


def _slices(pieces: Iterable[str]) -> Iterator[bytes]:
    for data in map(str.encode, pieces):
        yield from (data[at : at + _WINDOW_BYTES] for at in range(0, len(data), _WINDOW_BYTES))
