"""The options that the proposal and memory commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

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
