from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from minutebook.cli.runs import run_options as c
from minutebook.domain import errors

if TYPE_CHECKING:
    from fractions import Fraction

    from minutebook.cases.model import CallPattern

_MOST_REPEATS = 1000


def run_cases(
    cases: Annotated[
        list[Path], Argument(metavar="FILE_OR_FOLDER...", help="Cases, or folders of cases.")
    ],
    harness: Annotated[
        list[str],
        Option(metavar="NAME[=MODEL]", help="The agent to test; repeat it to compare agents."),
    ],
    model: Annotated[
        list[str] | None, Option(metavar="NAME", help="The model; repeat it to compare models.")
    ] = None,
    junit: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the results as JUnit XML.")
    ] = None,
    repeat: Annotated[
        int, Option(metavar="N", min=1, max=_MOST_REPEATS, help="Try each case N times.")
    ] = 1,
    pass_rate: Annotated[
        str,
        Option(metavar="RATE", help="The share of a case's tries that must pass: 0.8, 80% or 4/5."),
    ] = "100%",
    allow: Annotated[
        list[str] | None,
        Option(metavar="TOOL", help="Also grant this tool's requests, or '*' for all; repeatable."),
    ] = None,
    workspace: Annotated[
        str | None,
        Option(
            metavar="NAME_OR_FOLDER",
            help="The repository with the cases' revisions; '' is an empty folder.",
        ),
    ] = None,
    mode: c.Mode = None,
    effort: c.Effort = None,
    limit: c.Limits = None,
) -> None:
    """Run cases against agents, each try in the sandbox and a new worktree. Exits 1 on a failure.

    The agents run on this machine. They are granted the tools that the case expects or recorded.
    """
    import asyncio

    from minutebook.api.options import request
    from minutebook.cli.trials import run_suite
    from minutebook.domain.runs.choices import Choices
    from minutebook.trials.suite import Suite

    with run_suite.junit_file(junit) as report:
        agents = [
            request(Choices, **c.choices(name, None, mode, its_model, effort, limit))
            for name, its_model in _agents(harness, model or [""])
        ]
        suite = Suite(
            run_suite.read_cases(cases),
            agents,
            repeat=repeat,
            pass_rate=_rate(pass_rate),
            workspace=workspace,
            allowed_tools=[*map(_allowed, allow or ())],
        )
        report.results = suite.results
        status = asyncio.run(run_suite.run(suite))
    raise Exit(status)


def _agents(harnesses: list[str], models: list[str]) -> list[tuple[str, str | None]]:
    """Pair each harness with its own model, or else with each of `models`."""
    typed = (it.partition("=") for it in harnesses)
    pairs = ((name, it or None) for name, _, own in typed for it in ([own] if own else models))
    return [*dict.fromkeys(pairs)]


def _allowed(tool: str) -> "CallPattern":
    from minutebook.cases.model import CallPattern

    try:
        return CallPattern(tool=tool)
    except ValueError:
        raise errors.InvalidArgument("--allow: give one tool's name, or '*' for all.") from None


def _rate(typed: str) -> "Fraction":
    import re
    from fractions import Fraction

    found = re.fullmatch(r"(\d{1,9}/[1-9]\d{0,8}|\d{0,9}\.?\d{1,20}) ?(%?)", typed.strip())
    if found and 0 < (rate := Fraction(found[1]) / (100 if found[2] else 1)) <= 1:
        return rate
    raise errors.InvalidArgument(
        "--pass-rate: give a share above 0 and up to 1, such as 0.8, 80% or 4/5."
    )
