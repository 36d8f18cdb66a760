"""Turns text into the keyed digests that the search index stores instead of words.

To search across sessions, a word needs the same digest in all of them. Its key then outlives a
session's erasure, so the digests are stored sorted, not in text order. The word order, which
phrases need, is sealed under the session's own key.
"""

import re
import sys
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2s
from typing import NamedTuple

from minutebook.domain.owner_scope import OwnerScope
from minutebook.projections.query_support.owner_filter import owner_keys
from minutebook.projections.search import identifiers, tokenizer
from minutebook.store.keys.sealing import Key
from minutebook.store.keys.tenant_keys import tenant_key
from minutebook.store.log.event_log import Log

TERM_BYTES = 4
"""Two words may share a digest this short, so every hit is checked against its text."""
_LONGEST_GRAM = 3
_CACHED_CHUNKS = 50_000
_CACHED_CHUNK_BYTES = 256
_IDENTIFIER = bytes(TERM_BYTES)
"""Stands for an identifier in the order of words, since a phrase may have only a part of it."""


def key_for(log: Log, tenant: str, owner: str) -> Key | None:
    """The key of an owner's digests, or None if the owner is erased.

    PostgreSQL keeps deleted rows in its WAL and its backups, so there each owner has their own key,
    which their erasure destroys. SQLite's index is wiped by an erasure, so there a tenant's owners
    share a key. They must: FTS5 looks up each term in each of its segments, which grow in number.
    """
    return tenant_key(log, tenant) if log.database.dialect == "sqlite" else log.keys.get(owner)


def keys_for(log: Log, scope: OwnerScope, only_owner: str | None) -> list[Key]:
    """The distinct keys of the digests of one owner, or else of all the owners in the scope."""
    if only_owner or log.database.dialect == "sqlite":
        return [*filter(None, [key_for(log, scope.tenant, only_owner or "")])]
    return list(owner_keys(log, scope).values())


class Terms(NamedTuple):
    size: int
    """How many words the text has."""
    terms: str
    """The distinct digests, in hexadecimal, sorted, with a space between."""
    counts: str
    """One character for each digest in `terms`. Its code point is the number of occurrences."""
    sequence: bytes
    """The first byte of each word's digest, in text order. Seal it before storing it."""


class Digests:
    """Computes the digests of words under one key.

    It caches the words in clear, so create a new one for each batch or query.
    """

    def __init__(self, key: Key) -> None:
        # A text has hundreds of words, and keyed BLAKE2 takes a fraction of an HMAC's time.
        subkey = bytes.fromhex(key.digest("search", ""))
        self._words = _Words(blake2s(key=subkey, digest_size=TERM_BYTES))
        self._symbols = _Symbols(self._words)

    def of_text(self, text: str) -> Terms:
        caches = (self._words, self._words.identifiers, self._symbols)
        if max(map(len, caches)) > _CACHED_CHUNKS:
            for cached in caches:
                cached.clear()
        data = text.encode()
        chunks = tokenizer.word_chunks(data)
        in_order = b"".join(map(self._words.__getitem__, chunks))
        forms = b"".join(filter(None, map(self._words.identifiers.get, chunks)))
        symbols = b"".join(map(self._symbols.__getitem__, tokenizer.symbol_chunks(data)))
        counts = dict.fromkeys(_numbers(symbols), 1)
        counts.update(Counter(_numbers(in_order + forms)))
        if forms:
            del counts[int.from_bytes(_IDENTIFIER)]
        distinct = sorted(counts)
        return Terms(
            len(in_order) // TERM_BYTES,
            _big_endian(array("I", distinct)).tobytes().hex(" ", TERM_BYTES),
            "".join(map(chr, map(counts.__getitem__, distinct))),
            in_order[::TERM_BYTES],
        )

    def of_words(self, words: Iterable[str]) -> list[str]:
        return [self._words.digest(word).hex() for word in words]


class _Words(dict[bytes, bytes]):
    """Maps each of `tokenizer.word_chunks` to the digests of its words, end to end."""

    def __init__(self, keyed: blake2s) -> None:
        self._new_hash = keyed.copy
        self.identifiers: dict[bytes, bytes] = {}
        """For each chunk that has identifiers, the digests of all their forms."""

    def digest(self, word: str) -> bytes:
        hashed = self._new_hash()
        hashed.update(word.encode())
        return hashed.digest()

    def __missing__(self, chunk: bytes) -> bytes:
        folded = chunk.lower()
        if chunk.isascii() and folded[1:] == chunk[1:]:  # One plain word: the hottest path.
            hashed = self._new_hash()
            hashed.update(folded)
            digests = hashed.digest()
        else:
            words = tokenizer.divided(chunk.decode())
            digests = b"".join([_IDENTIFIER if it[1:] else self.digest(it[0]) for it in words])
            if forms := [form for it in words if it[1:] for form in identifiers.indexed_forms(it)]:
                self.identifiers[chunk] = b"".join(map(self.digest, forms))
        if len(chunk) <= _CACHED_CHUNK_BYTES:
            self[chunk] = digests
        return digests


class _Symbols(dict[bytes, bytes]):
    """Maps each of `tokenizer.symbol_chunks` to the digests of its n-grams, end to end."""

    def __init__(self, words: _Words) -> None:
        self._digest = words.digest

    def __missing__(self, chunk: bytes) -> bytes:
        runs, lengths = tokenizer.symbol_runs(chunk.decode()), range(1, _LONGEST_GRAM + 1)
        grams = {gram for run in runs for length in lengths for gram in _grams(run, length)}
        digests = b"".join(map(self._digest, grams))
        if len(chunk) <= _CACHED_CHUNK_BYTES:
            self[chunk] = digests
        return digests


def _grams(run: str, length: int) -> set[str]:
    # Words contain no spaces, so the leading space keeps symbols distinct from words.
    return {" " + run[at : at + length] for at in range(len(run) - length + 1)}


def grams_of(literal: str) -> list[str]:
    """Return the n-grams that every text containing this literal is indexed under."""
    runs = tokenizer.symbol_runs(literal)
    return sorted({gram for run in runs for gram in _grams(run, min(len(run), _LONGEST_GRAM))})


def order_of(phrase: Sequence[str]) -> re.Pattern[bytes]:
    """Given a phrase's digests, return a pattern for the `sequence` of every text that has it."""
    return re.compile("".join(rf"[\x00\x{digest[:2]}]" for digest in phrase).encode())


def _numbers(digests: bytes) -> "array[int]":
    """Read digests as numbers, which sort in the same order and are cheaper to count."""
    return _big_endian(array("I", digests))


def _big_endian(numbers: "array[int]") -> "array[int]":
    if sys.byteorder == "little":
        numbers.byteswap()
    return numbers
