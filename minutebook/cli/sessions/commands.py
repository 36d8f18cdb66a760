from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from minutebook.cli.common import (
    AtPosition,
    AtTime,
    AtVersion,
    Owners,
    SessionAt,
    SessionId,
    client,
    group,
    labels,
    moment,
    options,
    past,
    resolve,
    resolve_if_given,
    resolve_owner,
    versioned,
)
from minutebook.cli.output import tables, terminal
from minutebook.cli.privacy import erasure
from minutebook.cli.scores import ScoredBy, ScoreFilters
from minutebook.cli.services.options import service_id
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.api.sessions import SessionRow

app = group("List, read, fork, export and tidy sessions.")

_TOP_LEVEL_KINDS = ["main", "scheduled", "service", "replay", "debug"]
_BY_RECORDING = (
    " --at uses the time of recording or import; --until uses the session's own timestamps."
)
View = Annotated[
    Literal["transcript", "branch", "context"],
    Option(help="The whole transcript, the active branch, or the model's context."),
]


@app.command("list")
def list_sessions(
    everything: Annotated[
        bool, Option("--all", help="List all sessions, including subagents and archived ones.")
    ] = False,
    kind: Annotated[list[str] | None, Option(help="main, subagent, ...; may be repeated.")] = None,
    state: Annotated[list[str] | None, Option(help="idle, running, ...; may be repeated.")] = None,
    harness: Annotated[str | None, Option(help="claude-code, codex, pi, or your own.")] = None,
    model: Annotated[str | None, Option(help="Only sessions that ever used this model.")] = None,
    project: Annotated[
        str | None,
        Option(help="Only this project. For an import, it is the repository's name."),
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="KEY[=VALUE]", help="Only sessions with this label; may be repeated."),
    ] = None,
    score: ScoreFilters = None,
    scored_by: ScoredBy = "anyone",
    parent: Annotated[
        str | None,
        Option(metavar="ID", help="Only this session's forks, successors and subagents."),
    ] = None,
    service: Annotated[str | None, Option(metavar="NAME", help="Made by this service.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Last active then or later.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Last active before then.")] = None,
    active_since: Annotated[
        str | None, Option(metavar="TIME", help="With a message then or later.")
    ] = None,
    active_until: Annotated[
        str | None,
        Option(metavar="TIME", help="With a message before then (and after --active-since)."),
    ] = None,
    archived: Annotated[bool, Option("--archived", help="Only archived sessions.")] = False,
    tool: Annotated[str | None, Option(help="Only sessions that called this tool.")] = None,
    failed_tool: Annotated[
        str | None, Option(help="Only sessions in which this tool failed; '*' for any tool.")
    ] = None,
    stop_reason: Annotated[
        str | None, Option(help="Only sessions in which a run or response stopped for this reason.")
    ] = None,
    at_position: AtPosition = None,
    at: AtTime = None,
    owner: Owners = None,
    trace_id: Annotated[str | None, Option(help="Only sessions with this W3C trace id.")] = None,
    limit: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Maximum number of sessions (default 50; all with --all)."),
    ] = None,
) -> None:
    """List sessions, newest activity first."""
    from minutebook.cli.output import render

    with client() as book:
        filters: dict[str, Any] = {
            "kinds": kind or (None if everything or parent else _TOP_LEVEL_KINDS),
            "owner": resolve_owner(book, owner),
            "states": state,
            "harness": harness,
            "model": model,
            "project": project,
            "labels": labels(label),
            "scores": score,
            "scored_by": scored_by,
            "parent_id": resolve_if_given(book, parent),
            "service_id": None if service is None else service_id(book, service),
            "since": moment(since),
            "until": moment(until),
            "active_since": moment(active_since),
            "active_until": moment(active_until),
            "archived": "only" if archived else "include" if everything else "exclude",
            "tool": tool,
            "failed_tool": failed_tool,
            "stop_reason": stop_reason,
            "trace_id": trace_id,
            **past(at, at_position),
        }
        rows = islice(book.sessions(**filters), limit or (None if everything else 50))
        if options.json:
            for row in rows:
                terminal.print_json(row)
            return
        shown = 0
        while some := list(islice(rows, tables.TABLE_ROWS)):
            terminal.say(render.sessions(some, with_owner=owner is not None))
            shown += len(some)
        filters["kinds"] = kind
        total = (page := book.list_sessions(page_size=1, **filters)).total
        terminal.print_as_of(page.as_of)
        if total > shown:
            terminal.complain(f"{shown} of {total} shown; --all lists the rest, subagents too.")
        elif not total and book.list_sessions(page_size=1, archived="include").total:
            terminal.complain("No sessions match." + _BY_RECORDING * bool(at))
        elif not total:
            terminal.complain(
                "You have no sessions yet. 'minutebook import' brings in your history. "
                "An admin lists everyone's with --owner '*'."
            )


@app.command()
def show(
    session: SessionAt,
    at_version: AtVersion = None,
    at_position: AtPosition = None,
    at: AtTime = None,
    view: View = "transcript",
    last: Annotated[
        int | None, Option(min=1, metavar="N", help="Only the last N messages.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Show all tool output and reasoning.")] = False,
) -> None:
    """Print a session's messages, and why a run failed."""
    from minutebook.cli.output import render

    session, at_version = versioned(session, at_version)
    with client() as book:
        row = book.get_session(
            resolve(book, session), at_version=at_version, **past(at, at_position)
        )
        terminal.print_as_of(row.as_of)
        messages = book.transcript(row.id, at_version=row.version, view=view, last=last)
        if options.json:
            for message in messages:
                if row.as_of:
                    as_of = row.as_of.isoformat()
                    terminal.print_json({**message.model_dump(mode="json"), "as_of": as_of})
                else:
                    terminal.print_json(message)
            return
        terminal.say(render.heading(row))
        ends = book.events(row.id, types=["session.run_ended"])
        failures = [
            it for it in ends if it.version <= row.version and it.facts["outcome"] == "failed"
        ]
        for text in render.with_failures(row, messages, failures, full=full):
            terminal.say(text)


@app.command()
def fork(
    session: SessionAt,
    at_version: AtVersion = None,
    title: Annotated[str | None, Option(help="A title to use instead of the parent's.")] = None,
) -> None:
    """Start a new session from this one's history, and print the new session."""
    session, at_version = versioned(session, at_version)
    with client() as book:
        _print_row(book.fork_session(resolve(book, session), at_version=at_version, title=title))


@app.command()
def export(
    session: SessionId,
    form: Annotated[
        Literal["original", "jsonl", "atif", "markdown"],
        Option("--format", help="The imported bytes, a JSON message per line, ATIF or Markdown."),
    ] = "jsonl",
    output: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write into this folder. Originals include their side files."),
    ] = None,
    view: View = "transcript",
) -> None:
    """Export a session to standard output or a folder."""
    from minutebook.cli.sessions import export as session_export

    with client() as book:
        row = book.get_session(resolve(book, session))
        if form == "original":
            session_export.originals(book, row, output)
        else:
            session_export.messages(book, row, form, view, output)


@app.command()
def rename(
    session: SessionId,
    title: Annotated[str, typer.Argument(help="The new title; '' reverts to the first prompt.")],
) -> None:
    """Give a session a title."""
    with client() as book:
        _print_row(book.update_session(resolve(book, session), title=title))


@app.command()
def label(
    session: SessionId,
    new: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY[=VALUE]]...", help="The new labels; give none to clear them."),
    ] = None,
    add: Annotated[
        list[str] | None,
        Option(metavar="KEY[=VALUE]", help="Add this label and keep the others; may be repeated."),
    ] = None,
    remove: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="Remove this label and keep the others; may be repeated."),
    ] = None,
) -> None:
    """Add or remove some of a session's labels, or replace them all."""
    if any("=" in key for key in remove or ()):
        raise errors.InvalidArgument("--remove takes a label's key, without the = and its value.")
    every = labels(new) if new or not (add or remove) else None
    with client() as book:
        row = book.update_session(
            resolve(book, session), labels=every, add_labels=labels(add), remove_labels=remove
        )
    _print_row(row)


@app.command()
def archive(session: SessionId) -> None:
    """Hide a session from the default list, without deleting anything."""
    with client() as book:
        _print_row(book.update_session(resolve(book, session), archived=True))


@app.command()
def unarchive(session: SessionId) -> None:
    """Put an archived session back in the list."""
    with client() as book:
        _print_row(book.update_session(resolve(book, session), archived=False))


@app.command()
def clear(session: SessionId) -> None:
    """Continue in a new, empty session with the same settings, and print that session."""
    with client() as book:
        _print_row(book.clear_session(resolve(book, session)))


@app.command()
def delete(session: SessionId, yes: erasure.YesOnTerminal = False) -> None:
    """Delete a session and its subagents. This cannot be undone."""
    with client() as book:
        session_id = resolve(book, session)
        erasure.confirm_on_terminal(f"Delete {session_id} for good?", yes)
        done = f"Deleted {session_id}."
        if book.minimum_retention().days:
            done += " Auditors and admins still see it until the minimum retention has passed."
        with suppress(errors.SessionNotFound):  # Deleting a second time is not an error.
            if book.get_session(session_id).collected and book.identity().role != "admin":
                done = f"Hid {session_id}. It was collected, so auditors and admins still see it."
        book.delete_session(session_id)
    terminal.report({"id": session_id, "deleted": True}, done)


def _print_row(row: "SessionRow") -> None:
    from minutebook.cli.output import render

    tables.print_one(row, lambda it: render.sessions([it]))
