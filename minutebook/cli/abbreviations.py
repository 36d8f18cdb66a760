"""Expands abbreviated ids to full ones. For session ids, see `common.resolve`."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook import Client

AnyId = Annotated[str, Argument(metavar="ID", help="An id, or a unique prefix of one.")]
_ID_LENGTH = 36


def completed(given: str, ids: Iterable[str], missing: type[errors.MinutebookError]) -> str:
    """Return the one id with this prefix. A full id skips the lookup; an empty one is refused."""
    prefix = given.strip().lower()
    if len(prefix) >= _ID_LENGTH:
        return prefix
    found = [id_ for id_ in ids if id_.startswith(prefix)] if prefix else []
    if len(found) > 1:
        raise errors.AmbiguousId(
            f"{len(found)} ids start this way; give more of it.", count=len(found)
        )
    if not found:
        raise missing
    return found[0]


def begun_with(book: "Client", event_type: str) -> Iterator[str]:
    """Yield the stream id of each event of this type that the caller can see."""
    owner = "*" if book.identity().role in ("admin", "auditor") else None
    cursor, more = None, True
    while more:
        page = book.read_log(owner=owner, types=[event_type], after=cursor, page_size=1000)
        yield from (event.stream_id for event in page.events)
        cursor, more = page.cursor, page.more
