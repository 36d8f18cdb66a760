from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from minutebook.cli.common import (
    AtPosition,
    AtTime,
    Owner,
    SessionId,
    client,
    group,
    interrupt_on_sigterm,
    options,
    past,
    resolve,
    resolve_owner,
)
from minutebook.cli.memory import options as o
from minutebook.cli.memory import proposals, reflection
from minutebook.cli.output import tables, terminal
from minutebook.cli.privacy import erasure
from minutebook.cli.runs import run_options
from minutebook.domain import limits

if TYPE_CHECKING:
    from minutebook import Client
    from minutebook.api.memory import Revision

app = group("Read reviewed memory and its history, and archive, roll back or consolidate it.")

Seen = Annotated[int, Option(metavar="N", min=1, help="The latest revision that you saw.")]


@app.command("list")
def list_memory(
    project: o.Project = None,
    kind: o.Kind = None,
    everything: Annotated[bool, Option("--all", help="Include keys with no value.")] = False,
    at_position: AtPosition = None,
    at: AtTime = None,
    owner: Owner = None,
) -> None:
    """List facts and skills, newest first."""
    from minutebook.cli.memory import render

    with client() as book:
        where = _where(book, project, kind, owner)
        when = past(at, at_position)
        rows = list(book.memory(removed=everything, **when, **where))
        terminal.print_as_of(rows[0].as_of if rows else when["at_time"])
        tables.print_rows(rows, render.revision_cells, "No facts or skills match.")


@app.command()
def get(
    key: o.Key,
    revision: Annotated[
        int | None, Option("--revision", "--at-version", metavar="N", help="Default: the latest.")
    ] = None,
    project: o.Project = None,
    kind: o.Kind = None,
    at_position: AtPosition = None,
    at: AtTime = None,
    owner: Owner = None,
) -> None:
    """Print a fact or a skill."""
    with client() as book:
        asked = past(at, at_position) | _where(book, project, kind, owner)
        row = book.get_memory(key, revision=revision, **asked)
    terminal.print_as_of(row.as_of)
    _print(row)


@app.command()
def history(
    key: o.Key,
    project: o.Project = None,
    kind: o.Kind = None,
    owner: Owner = None,
) -> None:
    """List a key's revisions, newest first."""
    from minutebook.cli.memory import render

    with client() as book:
        rows = book.memory_history(key, **_where(book, project, kind, owner))
        tables.print_rows(rows, render.revision_cells)


@app.command()
def diff(
    key: o.Key,
    old: Annotated[int | None, Argument(help="Older revision; default: NEW minus 1.")] = None,
    new: Annotated[int | None, Argument(help="Newer revision; default: the latest.")] = None,
    project: o.Project = None,
    kind: o.Kind = None,
    owner: Owner = None,
) -> None:
    """Compare two revisions of a key."""
    with client() as book:
        text = book.memory_diff(key, old, new, **_where(book, project, kind, owner))
    if options.json:
        terminal.print_json({"key": key, "diff": text})
    elif text:
        terminal.say(text.removesuffix("\n"))


@app.command()
def why(
    key: o.Key,
    project: o.Project = None,
    kind: o.Kind = None,
    owner: Owner = None,
) -> None:
    """Show who approved each revision, on what evidence, and which sessions were given it."""
    from minutebook.cli.memory import render

    with client() as book:
        for row in book.explain_memory(key, **_where(book, project, kind, owner)):
            tables.print_one(row, render.explanation)


@app.command()
def changes(
    after: Annotated[int, Option(metavar="POSITION", help="Start after this log position.")] = 0,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep waiting for more.")] = False,
    project: o.Project = None,
    owner: Owner = None,
) -> None:
    """List every revision in the log's order."""
    from minutebook.cli.memory import render

    interrupt_on_sigterm()
    with client() as book:
        query: dict[str, Any] = {"project": project, "owner": resolve_owner(book, owner)}
        page = book.memory_changes(after_position=after, **query)
        while True:
            tables.print_rows(page.revisions, render.revision_cells)
            if not (page.more or follow):
                return
            seconds = limits.REPLY_SECONDS.value if follow else 0
            page = book.memory_changes(after=page.cursor, wait_seconds=seconds, **query)


@app.command()
def archive(
    key: o.Key,
    expected_revision: Seen,
    reason: o.Reason,
    project: o.Project = None,
    kind: o.Kind = None,
    owner: Owner = None,
) -> None:
    """Stop giving a fact or skill to sessions. Its revisions are kept."""
    with client() as book:
        where = _where(book, project, kind, owner)
        _print(
            book.archive_memory(key, expected_revision=expected_revision, reason=reason, **where)
        )


@app.command()
def rollback(
    key: o.Key,
    to: Annotated[int, Option(metavar="N", help="The revision whose value to restore.")],
    expected_revision: Seen,
    reason: o.Reason,
    project: o.Project = None,
    kind: o.Kind = None,
    owner: Owner = None,
) -> None:
    """Make an earlier approved value the active one, as a new revision."""
    with client() as book:
        asked = _where(book, project, kind, owner)
        asked |= {"expected_revision": expected_revision, "reason": reason}
        _print(book.roll_back_memory(key, to, **asked))


@app.command()
def consolidate(
    project: o.InProject = "",
    reflect: Annotated[
        bool, Option("--reflect", help="Also have an agent merge overlapping entries.")
    ] = False,
    harness: run_options.Harness = None,
    model: run_options.ModelName = None,
    detach: run_options.Detach = False,
    owner: Owner = None,
) -> None:
    """Propose removing exact duplicates. The proposal is reviewed like any other."""
    with client() as book:
        owner = resolve_owner(book, owner)
        if not (reflect or harness or model or detach):
            if plan := book.plan_consolidation(project, owner=owner):
                return proposals.print_proposal(plan)
            return terminal.complain("There are no exact duplicates; --reflect looks for overlaps.")
    reflection.run_attempt_and_print(
        lambda book: book.reflect_on_memory(project, owner=owner, harness=harness, model=model),
        harness,
        detach,
    )


@app.command()
def erase(
    key: o.Key,
    project: o.Project = None,
    kind: o.Kind = None,
    owner: Owner = None,
    reason: erasure.Reason = "",
    yes: erasure.Yes = False,
) -> None:
    """Permanently erase every value of a key, including proposed ones."""
    with client() as book:
        erasure.confirm(terminal.escape_controls(f"Erase every revision of {key} for good?"), yes)
        where = _where(book, project, kind, owner)
        erasure.print_erasure(book.erase_memory(key, reason=reason, **where))


def briefing(session: SessionId) -> None:
    """Print the briefing that a session's agents get first: instruction, memory and context."""
    with client() as book:
        told = book.briefing(resolve(book, session))
    if options.json:
        terminal.print_json(told)
    elif told.texts:
        terminal.say("\n\n".join(told.texts))
    else:
        terminal.complain("The session has no briefing: its agents get only its own history.")


def _where(
    book: "Client", project: str | None, kind: str | None, owner: str | None
) -> dict[str, Any]:
    return {"project": project, "kind": kind, "owner": resolve_owner(book, owner)}


def _print(row: "Revision") -> None:
    from minutebook.cli.memory import render

    tables.print_one(row, render.revision)
