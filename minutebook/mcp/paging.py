"""Keeps a tool's answer small enough for a context window."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Annotated, TypeVar

from pydantic import Field

from minutebook.domain import limits
from minutebook.domain.values import Count
from minutebook.mcp.cursors import Paged, Place, cursor_of, place_of
from minutebook.mcp.server import Json, as_text

T = TypeVar("T")
Offset = Annotated[Count, Field(description="The last answer's next_offset, if it had one.")]
Fetch = Callable[[str, int], tuple[Sequence[Json], str]]
"""From a page token and a size, the rows and the next token."""

_ENVELOPE_CHARS = 500


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… [{len(text) - most:,} more characters]"


def filled(row: Json) -> Json:
    """Without what is absent, empty or false."""
    return {name: it for name, it in row.items() if it or type(it) is int}


def fitting(rows: Iterable[Json]) -> tuple[list[Json], bool]:
    """As many as fit and at least one, and whether there are more.

    So any one row has to fit, even if JSON takes six characters for each of its own.
    """
    taken: list[Json] = []
    room = _room()
    for row in rows:
        room -= len(as_text(row)) + 2
        if taken and room < 0:
            return taken, True
        taken.append(row)
    return taken, False


def by_token(
    name: str, asked: Paged, place: Place, fetch: Fetch, size: int = limits.DEFAULT_PAGE_SIZE
) -> Json:
    """A page of a list that the gateway pages. A late one costs what the first does.

    One that is too large is asked for again, shorter, for a token that stands exactly after it:
    a count of rows to skip would lose some when the list moves. Rows are counted only where the
    gateway will not part them, as with a tool call and its results.
    """
    while True:
        found, token = fetch(place.token, size)
        rows, more = fitting(found[place.skip :])
        if not more:
            after = Place(place.anchor, token) if token else None
            break
        if place.skip or len(rows) >= size:
            after = place._replace(skip=place.skip + len(rows))
            break
        size = len(rows)
    return {name: rows, "next_cursor": after and cursor_of(asked, after)}


def by_rank(
    name: str,
    asked: Paged,
    items: Iterable[T],
    rank: Callable[[T], int],
    row_of: Callable[[T], Json],
) -> Json:
    """A page of a list that the client reads only from its start, in the order of `rank`.

    It goes on from the last item's rank, so what is added or removed meanwhile shifts nothing.
    Items that can share a rank have an `id` in their rows.
    """
    place, ranks = place_of(asked), []

    def remaining() -> Iterator[Json]:
        for at, alike in groupby(items, rank):
            if place and at < place.anchor:
                continue
            rows = [*map(row_of, alike)]
            ids = [row.get("id", "") for row in rows]
            if place and at == place.anchor and place.token in ids:
                del rows[: ids.index(place.token) + 1]
            ranks.extend([at] * len(rows))
            yield from rows

    rows, more = fitting(remaining())
    after = Place(ranks[len(rows) - 1], rows[-1].get("id", "")) if more else None
    return {name: rows, "next_cursor": after and cursor_of(asked, after)}


def whole(answer: Json, offset: int) -> Json:
    """The answer if it fits, and otherwise a piece of its JSON."""
    text = as_text(answer)
    return window([text], offset) if offset or len(text) > limits.TOOL_CHARS.value else answer


def window(pieces: Iterable[str], offset: int) -> Json:
    """A part of a long text, of which nothing beyond that part is read."""
    text, passed = "", 0
    for piece in pieces:
        text += piece[max(offset - passed, 0) :]
        passed += len(piece)
        if len(text) > _room():
            break
    size = _room()
    while (escaped := len(as_text(text[:size]))) > _room():
        size = size * _room() // escaped
    return {"text": text[:size], "next_offset": offset + size if size < len(text) else None}


def _room() -> int:
    return limits.TOOL_CHARS.value - _ENVELOPE_CHARS
