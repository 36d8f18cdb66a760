"""`minutebook sessions resume`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from minutebook.cli.common import AtVersion, SessionAt, client, options, resolve, versioned
from minutebook.cli.output import terminal


def resume(
    session: SessionAt,
    at_version: AtVersion = None,
    harness: Annotated[
        Literal["claude-code", "codex", "pi"] | None,
        Option(help="The agent to resume in; by default the session's own."),
    ] = None,
    cwd: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The folder to work in; by default the session's own, or else the current one.",
        ),
    ] = None,
) -> None:
    """Write a session for Claude Code, Codex or pi, and print the command that opens it.

    Importing the new file later records it as a fork.
    """
    session, at_version = versioned(session, at_version)
    with client() as book:
        resumed = book.resume_session(
            resolve(book, session), at_version=at_version, harness=harness, cwd=cwd
        )
    if not options.json:
        short = resumed.session_id[: terminal.SHORT_ID]
        terminal.complain(f"Wrote {short}@{resumed.version} to {resumed.path}. To open it, run:")
    terminal.report(resumed._asdict(), resumed.command)
