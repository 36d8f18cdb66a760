"""Where a list goes on. All of it is in the cursor, so the server keeps nothing between calls."""

import hashlib
from typing import Annotated, NamedTuple

from pydantic import Field

from minutebook.domain import errors
from minutebook.domain.values import Model, Name


class Paged(Model):
    cursor: Annotated[
        Name | None,
        Field(description="The last answer's next_cursor. Keep the other arguments as they were."),
    ] = None


class Place(NamedTuple):
    """`anchor` is a number that the tool needs again, and `skip` counts rows after `token`."""

    anchor: int = 0
    token: str = ""
    skip: int = 0


def cursor_of(asked: Paged, place: Place) -> str:
    """It is bound to the tool and its arguments, so a miscopied one is refused, not misread."""
    text = "~".join(map(str, place))
    question = (type(asked).__name__, text, asked.model_dump(exclude={"cursor", "limit"}))
    return f"{text}~{hashlib.sha256(ascii(question).encode()).hexdigest()[:6]}"


def place_of(asked: Paged) -> Place | None:
    """None for the first page."""
    if not asked.cursor:
        return None
    try:
        anchor, token, skip, _ = asked.cursor.split("~")
        place = Place(int(anchor), token, int(skip))
    except ValueError:
        place = None
    if place is None or cursor_of(asked, place) != asked.cursor:
        raise errors.CursorMalformed(
            "Give next_cursor exactly, with the arguments that it came from, or leave it out."
        )
    return place
