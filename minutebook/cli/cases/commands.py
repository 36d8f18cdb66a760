from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from minutebook.cli.common import Owners, client, group, resolve, resolve_owner, versioned
from minutebook.cli.scores import ScoredBy, ScoreFilters
from minutebook.domain import errors

app = group("Make regression tests from recorded sessions.")


@app.command()
def add(
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="A new YAML file, or a folder.")
    ],
    session: Annotated[
        str | None,
        Argument(metavar="[ID[@N]]", help="A session, from its start or from version N."),
    ] = None,
    forbid: Annotated[
        bool,
        Option("--forbid", help="Forbid what the run did; with @N, that call or that answer."),
    ] = False,
    turns: Annotated[
        int | None, Option(min=1, metavar="N", help="Take only this many prompts.")
    ] = None,
    folder: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="The folder that the agent worked in, if it is not recorded."),
    ] = None,
    score: ScoreFilters = None,
    scored_by: ScoredBy = "anyone",
    project: Annotated[str | None, Option(help="With --score, only this project.")] = None,
    owner: Owners = None,
) -> None:
    """Write a session as a case, or with --score, each matching session into a folder.

    Secrets are masked, and the export is audited. No file is ever overwritten.
    """
    from minutebook.cli.cases.writing import CaseWriter

    if (session is None) == (not score):
        raise errors.InvalidArgument("Give either a session's ID or --score FILTER.")
    if not score and (project is not None or owner is not None or scored_by != "anyone"):
        raise errors.InvalidArgument("--scored-by, --project and --owner need --score.")
    with client() as book:
        writer = CaseWriter(book, forbid, turns, folder or [])
        if session is not None:
            name, version = versioned(session)
            writer.one(resolve(book, name), version, output)
        else:
            writer.scored(score or [], scored_by, project, resolve_owner(book, owner), output)
