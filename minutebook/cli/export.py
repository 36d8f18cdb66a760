"""`minutebook export`, which writes either Parquet files or a legal matter."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from minutebook.cli.analytics import commands as analytics
from minutebook.cli.common import Owners
from minutebook.cli.privacy import matters
from minutebook.cli.privacy.matters import MatterOptions
from minutebook.cli.shared_options import with_options
from minutebook.domain import errors


@with_options(MatterOptions)
def export(
    context: Context,
    parquet: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Add the events since the last export to this folder."),
    ] = None,
    owner: Owners = None,
) -> None:
    """Export Parquet tables for analytics, or sessions as a signed legal matter.

    --parquet writes events without their content, and tables of spend, people and groups. --matter
    writes pages, JSON lines and bundles, with their content in clear.
    """
    given = MatterOptions(**{it.name: context.params[it.name] for it in fields(MatterOptions)})
    if given.matter and not parquet:
        return matters.export(Path(given.matter), given, owner)
    if not parquet or given.matter:
        raise errors.InvalidArgument("Give either --parquet FOLDER or --matter FOLDER.")
    if misplaced := [name for name, value in vars(given).items() if value or value == ""]:
        option = misplaced[0].replace("_", "-")
        raise errors.InvalidArgument(f"--{option} selects a matter, so it needs --matter.")
    return analytics.export(parquet, owner)
