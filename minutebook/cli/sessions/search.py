"""`minutebook search`."""

from collections.abc import Callable, Generator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from minutebook.cli.common import (
    InSession,
    Owners,
    client,
    labels,
    moment,
    options,
    resolve_if_given,
    resolve_owner,
)
from minutebook.cli.hints import note_own_sessions
from minutebook.cli.operations.status import show_progress
from minutebook.cli.output import tables, terminal

if TYPE_CHECKING:
    from minutebook.api.search import SearchPage

_PAGE_HITS = 200


def search(
    text: Annotated[
        list[str], Argument(metavar="TEXT", help="Plain words, all of which must occur.")
    ],
    session: InSession = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="Maximum number of hits.")] = 50,
    owner: Owners = None,
    everything: Annotated[bool, Option("--all", help="Show every hit, with no limit.")] = False,
    within: Annotated[
        list[str] | None,
        Option(
            "--in",
            metavar="PART",
            help="prompt, answer, reasoning, tool_input, tool_result or original; may be repeated.",
        ),
    ] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Said then or later.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Said before then.")] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="KEY[=VALUE]", help="Only sessions with this label; may be repeated."),
    ] = None,
    regex: Annotated[
        bool, Option("--regex", help="Take TEXT as a regular expression, in RE2's syntax.")
    ] = False,
) -> None:
    """Search messages, tool calls and titles, or the bytes that they were imported from."""
    parts: list[Any] = [part for typed in within or () for part in typed.split(",")]
    with client() as book:
        whose = resolve_owner(book, owner)
        ask = partial(
            book.search_page,
            " ".join(text),
            session_id=resolve_if_given(book, session),
            owner=whose,
            within=parts,
            since=moment(since),
            until=moment(until),
            labels=labels(label),
            regex=regex,
        )
        steps = _print_hits(ask, None if everything else limit, with_owner=whose == "*")
        if regex or "original" in parts:
            show_progress("Percent searched", steps)
        else:
            list(steps)
        note_own_sessions(book, owner, session)


def _print_hits(
    ask: Callable[..., "SearchPage"], limit: int | None, *, with_owner: bool
) -> Generator[tuple[int, int], None, None]:
    """Prints each page's hits as it arrives, and yields the progress."""
    from minutebook.cli.output import render

    shown, token = 0, ""
    while True:
        size = min(limit - shown, _PAGE_HITS) if limit else _PAGE_HITS
        page = ask(page_size=size, page_token=token)
        for hit in page.hits:
            tables.print_one(hit, partial(render.hit, with_owner=with_owner))
        shown, token = shown + len(page.hits), page.next_page_token
        yield int(100 * (page.progress or 0)), 100
        if not token or shown == limit:
            break
    # Say this with --json too: a script must not take the first hits for all of them.
    if token:
        there = "There are" if page.progress is None else "There may be"
        terminal.complain(f"{there} more hits; raise --limit, or give --all.")
    elif not (shown or options.json):
        terminal.complain("Nothing matches.")
