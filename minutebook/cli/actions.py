"""The commands that list what agents did, and blame a commit or a file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from minutebook.cli.common import (
    InSession,
    Owners,
    client,
    moment,
    options,
    resolve_if_given,
    resolve_owner,
)
from minutebook.cli.hints import note_own_sessions
from minutebook.cli.output import tables, terminal
from minutebook.domain import errors, limits

if TYPE_CHECKING:
    from minutebook import Client
    from minutebook.api.actions import ActionPage, AgentAction

_TABLE_LIMIT = 50
_Project = Annotated[str | None, Option(metavar="NAME", help="Only in this project.")]
_Since = Annotated[
    str | None, Option(metavar="TIME", help="From this date or ISO time, or '2h ago'.")
]
_Until = Annotated[str | None, Option(metavar="TIME", help="Before this time.")]
_Limit = Annotated[
    int | None,
    Option(min=1, metavar="N", help="The most to show: by default 50, or all with --json."),
]


def actions(
    file: Annotated[
        str | None, Option(metavar="GLOB", help="Only on these files, such as '.env' or 'src/**'.")
    ] = None,
    command: Annotated[
        str | None, Option(metavar="REGEX", help="Only commands that match this RE2 expression.")
    ] = None,
    kinds: Annotated[
        list[str] | None,
        Option(
            "--kind",
            metavar="KIND",
            help="read, write, delete, command, fetch, mcp, commit or other; repeatable.",
        ),
    ] = None,
    outcome: Annotated[
        str | None, Option(metavar="WHAT", help="succeeded, failed, denied or unknown.")
    ] = None,
    allowed_by: Annotated[
        str | None, Option(metavar="WHO", help="person, editor, policy, mode or unknown.")
    ] = None,
    session: InSession = None,
    project: _Project = None,
    since: _Since = None,
    until: _Until = None,
    owner: Owners = None,
    limit: _Limit = None,
) -> None:
    """List what agents did to files, commands, addresses, MCP tools and commits."""
    for name, given in (("file", file), ("command", command)):
        if given == "":  # An unset shell variable must not widen the question.
            raise errors.InvalidArgument(f"--{name} is empty; give a pattern or leave it out.")
    wanted: dict[str, Any] = {"outcome": outcome, "allowed_by": allowed_by}
    wanted["kinds"] = [kind for given in kinds or () for kind in given.split(",")]
    with client() as book:
        wanted |= _narrowing(book, owner, project, since, until)
        session_id = resolve_if_given(book, session)
        ask = partial(
            book.actions_page, file=file, command=command, session_id=session_id, **wanted
        )
        _print(ask, limit, _action_line, "No action matches.")
        note_own_sessions(book, owner, session)


def blame(
    target: Annotated[
        str,
        Argument(
            metavar="SHA|FILE",
            help="A commit's short or full id, or a file's path from its repository's root.",
        ),
    ],
    project: _Project = None,
    since: _Since = None,
    until: _Until = None,
    owner: Owners = None,
    limit: _Limit = None,
) -> None:
    """Name the sessions and messages behind a commit or a file."""
    with client() as book:
        ask = partial(book.blame_page, target, **_narrowing(book, owner, project, since, until))
        _print(ask, limit, _blame_lines, "No recorded call made this commit or file.")
        note_own_sessions(book, owner)


def _narrowing(
    book: Client, owner: str | None, project: str | None, since: str | None, until: str | None
) -> dict[str, Any]:
    whose = resolve_owner(book, owner)
    return {"owner": whose, "project": project, "since": moment(since), "until": moment(until)}


def _print(
    ask: Callable[..., ActionPage],
    limit: int | None,
    shown: Callable[[AgentAction], str],
    if_none: str,
) -> None:
    limit = limit or (None if options.json else _TABLE_LIMIT)
    most = limits.PAGE_ROWS.value
    found = _every_action(ask, min((limit or most) + 1, most))
    count = 0
    for action in islice(found, limit):
        count += 1
        tables.print_one(action, shown)
    if not (count or options.json):
        terminal.complain(if_none)
    elif count == limit and next(found, None):
        terminal.complain("There are more actions; raise --limit.")


def _every_action(ask: Callable[..., ActionPage], page_size: int) -> Iterator[AgentAction]:
    """Follows the pages. A terminal is told how far a scan that finds nothing has come."""
    token = None
    while token != "":
        page = ask(page_size=page_size, page_token=token)
        yield from page.actions
        if page.scanned_to and not page.actions and terminal.console(stderr=True).is_terminal:
            terminal.complain(f"Scanned back to {terminal.local(page.scanned_to)}.")
        token = page.next_page_token


def _action_line(action: AgentAction) -> str:
    return f"{_place(action)}  {_what(action)}  [{_decision(action)}]"


def _blame_lines(action: AgentAction) -> str:
    about = ", ".join(filter(None, (action.harness, action.project, action.title)))
    lines = [_action_line(action), f"    session: {about}" if about else ""]
    if action.prompt:
        lines.append(f"    prompt v{action.prompt_version}: {action.prompt}")
    return "\n".join(filter(None, lines))


def _place(action: AgentAction) -> str:
    message = f"{action.session_id[: terminal.SHORT_ID]}@{action.version}"
    owner = action.owner_name or action.owner[: terminal.SHORT_ID]
    return f"{terminal.local(action.occurred_at)}  {owner}  {message:<12}  {action.kind:<7}"


def _what(action: AgentAction) -> str:
    """The action on one line. It is never cut, since the end of a command may be what matters."""
    if action.kind == "commit":
        words = [action.commit or "(no id)", action.detail]
    elif action.kind in ("mcp", "other"):
        words = [action.tool, action.detail]
    else:
        words = [action.path or action.url or action.command or action.tool]
    return " ".join(filter(None, words)).replace("\n", "\\n")


def _decision(action: AgentAction) -> str:
    who = action.actor_name or action.actor
    if action.denied_by:
        said = [
            "denied" if action.denied_by == "unknown" else f"denied by {who or action.denied_by}"
        ]
    else:
        known = action.allowed_by != "unknown"
        said = [action.outcome, f"allowed by {who or action.allowed_by}" if known else ""]
    said += ["deleted session" * action.deleted, "since edited out" * action.former]
    if action.inherited_by:
        said.append(f"inherited by {action.inherited_by[: terminal.SHORT_ID]}")
    return ", ".join(filter(None, said))
