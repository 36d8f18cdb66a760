"""Orders the messages that have a search's terms: newest window first, and by BM25 within each.

A window is the next `WINDOW_MESSAGES` such messages, counting back from the newest. Ranking one
window at a time makes a page cost the same however many messages have the terms.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from minutebook.projections.search.index import Candidate, Index, Wanted
from minutebook.projections.search.terms import TERM_BYTES
from minutebook.store.database import Dialect

WINDOW_MESSAGES = 1000
_SAMPLED_DOCUMENTS = 1000
_COMMON_IN_SAMPLE = 10
"""If this many sampled documents have a phrase, its frequency is estimated instead of counted."""
_K1, _B = 1.2, 0.75
_RANKED_PHRASES, _RANKED_WORDS = 32, 8
"""Only this many phrases, and words in each, count for ranking. All must still match."""
_SCORE_SCALE = 10**13
"""Scores are scaled to whole numbers, so that a page token can hold one exactly."""
_END = 2**62

_STRIDE = 2 * TERM_BYTES + 1
_NUMBER = f"({{}}(terms, ?) + {_STRIDE - 1}) / {_STRIDE}"
# A word that occurs only within a longer identifier may have no term. It then counts once.
_COUNT: dict[Dialect, str] = {
    "sqlite": f"coalesce(unicode(substr(counts, {_NUMBER.format('instr')}, 1)), 1)",
    "postgres": f"greatest(ascii(substr(counts, {_NUMBER.format('strpos')}, 1)), 1)",
}


class Place(NamedTuple):
    """A message's place among the hits.

    `newest` and `oldest` are the positions that bound its window. `score` and `position` give its
    rank within that window.
    """

    newest: int
    oldest: int
    score: int
    position: int


class Statistics(NamedTuple):
    """What BM25 needs to know about an owner's documents.

    A page token carries them, so that new messages cannot reorder the hits between two pages.
    """

    documents: int
    words: int
    frequencies: Sequence[int]
    """How many documents have each of the `weighed_phrases`."""


class Ranked(NamedTuple):
    """A message, with those of its pieces that have the terms, best first."""

    place: Place
    pieces: Sequence[Candidate]


def weighed_phrases(phrases: Sequence[Sequence[str]]) -> Sequence[Sequence[str]]:
    """Return the phrases whose rarity affects the ranking.

    A search for a single phrase has none, because its rarity would multiply every score by the same
    factor.
    """
    return phrases[:_RANKED_PHRASES] if phrases[1:] else []


def statistics(index: Index, wanted: Wanted) -> Statistics:
    documents, words = index.totals(wanted.owner)
    phrases = list(map(_ranked_words, weighed_phrases(wanted.ranked)))
    sampled = min(documents, _SAMPLED_DOCUMENTS)
    in_sample = index.count_among_newest(wanted.owner, phrases, sampled) if phrases else []
    frequencies = [
        found * documents // sampled
        if found >= _COMMON_IN_SAMPLE or sampled == documents
        else index.count_up_to(wanted.owner, phrase, _SAMPLED_DOCUMENTS)
        for phrase, found in zip(phrases, in_sample, strict=True)
    ]
    return Statistics(documents, words, frequencies)


def windows(
    index: Index, wanted: Wanted, known: Statistics, start: Place | None
) -> Iterator[list[Ranked]]:
    """Yield each window's messages, best first. With `start`, leave out those before that place."""
    score = _score(index.dialect, wanted, known) if wanted.ranked else ("0", [])
    newest, oldest = start[:2] if start else (_END, 0)
    while newest > 0:
        # When a page continues a window, keep the window's bounds. Allow for more messages than
        # before, because a worker that was behind may have indexed some within those bounds.
        most = WINDOW_MESSAGES * (2 if start else 1)
        messages = index.newest(wanted, score, newest, oldest, most)
        if len(messages) == most:
            oldest = messages[-1][0].position
        window = [_ranked(pieces, messages[0][0].position, oldest) for pieces in messages]
        window.sort(reverse=True)
        yield [it for it in window if it.place[2:] <= start[2:]] if start else window
        newest, oldest, start = oldest - 1, 0, None


def _ranked(pieces: list[Candidate], newest: int, oldest: int) -> Ranked:
    if len(pieces) > 1:
        pieces.sort(key=lambda it: (-it.score, it.piece))
    best = pieces[0]
    return Ranked(Place(newest, oldest, round(best.score * _SCORE_SCALE), best.position), pieces)


def _score(dialect: Dialect, wanted: Wanted, known: Statistics) -> tuple[str, list[object]]:
    """Build the BM25 SQL. SQL cannot see word order, so a phrase counts as its rarest word."""
    rarities = [_rarity(known.documents, it) for it in known.frequencies] or [1.0]
    least = "min" if dialect == "sqlite" else "least"
    scores: list[str] = []
    values: list[object] = []
    for words, rarity in zip(map(_ranked_words, wanted.ranked), rarities, strict=False):
        counts = ", ".join([_COUNT[dialect]] * len(words))
        scores.append(f"? / (1 + (? + ? * size) / {least * bool(words[1:])}({counts}))")
        values += [rarity, _K1 * (1 - _B), _K1 * _B * known.documents / max(known.words, 1), *words]
    return f"weight * ({' + '.join(scores)})", values


def _rarity(documents: int, having: int) -> float:
    return max(math.log((max(documents - having, 0) + 0.5) / (having + 0.5)), 1e-6)


def _ranked_words(phrase: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(phrase))[:_RANKED_WORDS]
