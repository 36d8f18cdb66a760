"""Turns text into the keyed digests that the search index stores instead of words.

To search across an owner's sessions, a word needs the same digest in all of them, so digests use
the owner's key. That key outlives a session's erasure, so the digests are stored sorted, not in
text order. The word order, which phrases need, is sealed under the session's own key.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2s
from itertools import chain
from typing import NamedTuple

from minutebook.projections.search import tokenizer
from minutebook.store.keys.sealing import Key

TERM_BYTES = 4
"""Two words may share a digest this short, so every hit is checked against its text."""
_LONGEST_GRAM = 3


class Terms(NamedTuple):
    size: int
    """How many words the text has."""
    terms: str
    """The distinct digests, in hexadecimal, sorted, with a space between."""
    counts: str
    """One character for each digest in `terms`. Its code point is the number of occurrences."""
    sequence: bytes
    """The first byte of each word's digest, in text order. Seal it before storing it."""


class Digests(dict[str, str]):
    """Maps words to one owner's digests. It caches the words, so use one per batch or query."""

    def __init__(self, owners_key: Key) -> None:
        # A text has hundreds of words, and keyed BLAKE2 takes a fraction of an HMAC's time.
        subkey = bytes.fromhex(owners_key.digest("search", ""))
        self._keyed = blake2s(key=subkey, digest_size=TERM_BYTES)
        self._of_run: dict[str, list[str]] = {}

    def __missing__(self, word: str) -> str:
        digest = self._keyed.copy()
        digest.update(word.encode())
        self[word] = term = digest.hexdigest()
        return term

    def of_text(self, text: str) -> Terms:
        words = self.of_words(tokenizer.of(text))
        runs = tokenizer.symbol_runs(text)
        for run in runs.difference(self._of_run):
            self._of_run[run] = self._short_grams(run)
        symbols = chain.from_iterable(map(self._of_run.__getitem__, runs))
        counts = dict.fromkeys(symbols, 1) | Counter(words)
        distinct = sorted(counts)
        counted = "".join(map(chr, map(counts.__getitem__, distinct)))
        return Terms(len(words), " ".join(distinct), counted, sequence_of(words))

    def of_words(self, words: Iterable[str]) -> list[str]:
        return list(map(self.__getitem__, words))

    def of_symbols(self, literal: str) -> list[str]:
        """Return the n-gram terms that every text containing this literal is indexed under."""
        runs = sorted(tokenizer.symbol_runs(literal))
        return [term for run in runs for term in self._grams(run, min(len(run), _LONGEST_GRAM))]

    def _short_grams(self, run: str) -> list[str]:
        return [term for length in range(_LONGEST_GRAM) for term in self._grams(run, length + 1)]

    def _grams(self, run: str, length: int) -> set[str]:
        # Words contain no spaces, so the leading space keeps symbols distinct from words.
        return {self[" " + run[at : at + length]] for at in range(len(run) - length + 1)}


def sequence_of(words: Sequence[str]) -> bytes:
    """Return each digest's first byte. A phrase's bytes are a substring of its text's bytes."""
    return bytes.fromhex("".join(words))[::TERM_BYTES]
