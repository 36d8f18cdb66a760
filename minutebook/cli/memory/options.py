"""The options and abbreviations that the commands of proposals, memory and services share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal, Protocol

from typer import Argument, Option

from minutebook.cli.abbreviations import completed
from minutebook.cli.common import client
from minutebook.cli.output import principal_names
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook import Client

Key = Annotated[str, Argument(help="A fact's key, or a skill's name.")]
Project = Annotated[
    str | None, Option(metavar="NAME", help="Only this project's memory; '' means personal memory.")
]
InProject = Annotated[
    str, Option(metavar="NAME", help="Use this project's memory instead of personal memory.")
]
Kind = Annotated[Literal["fact", "skill"] | None, Option(help="Only this kind.")]
Reason = Annotated[str, Option(metavar="TEXT", help="Your reason, which is recorded.")]
Expected = Annotated[int, Option(metavar="N", min=1, help="The latest version that you saw.")]
Detach = Annotated[bool, Option("--detach", help="Queue the run, and return.")]


class _Row(Protocol):
    @property
    def id(self) -> str: ...


@contextmanager
def client_with_names() -> Iterator["Client"]:
    """Open a client and load principals' names, for a command that prints them."""
    with client() as book:
        principal_names.learn(book)
        yield book


def whole_id(
    book: "Client",
    given: str,
    listing: Callable[..., Iterable[_Row]],
    missing: type[errors.MinutebookError],
    *,
    reviewers: bool = False,
) -> str:
    """Expand an id prefix among the caller's own rows or, failing that, all that they may see."""

    def ids() -> Iterable[str]:
        prefix = given.strip().lower()
        found = list(islice(listing(id_prefix=prefix), 2))
        if not found:
            who = book.identity()
            reviews = reviewers and who.principal.id in book.review_policy().reviewers
            if reviews or who.role in ("admin", "auditor"):
                found = list(islice(listing(id_prefix=prefix, owner="*"), 2))
        yield from (row.id for row in found)

    return completed(given, ids(), missing)
