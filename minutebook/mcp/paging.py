"""Keeps a tool's answer small enough for a context window."""

import json
from collections.abc import Iterable

from minutebook.domain import limits
from minutebook.mcp.server import Json

_ENVELOPE_CHARS = 500


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… [{len(text) - most:,} more characters]"


def fitting(rows: Iterable[Json]) -> tuple[list[Json], bool]:
    """As many as fit and at least one, and whether there are more."""
    taken: list[Json] = []
    room = limits.TOOL_CHARS.value - _ENVELOPE_CHARS
    for row in rows:
        room -= len(json.dumps(row, ensure_ascii=False, default=str)) + 2
        if taken and room < 0:
            return taken, True
        taken.append(row)
    return taken, False


def window(text: str, offset: int) -> Json:
    """A piece of a long text. Half the room is left for what JSON has to escape."""
    size = limits.TOOL_CHARS.value // 2
    while len(json.dumps(text[offset : offset + size], ensure_ascii=False)) > (
        limits.TOOL_CHARS.value - _ENVELOPE_CHARS
    ):
        size //= 2
    end = offset + size
    return {"text": text[offset:end], "next_offset": end if end < len(text) else None}
