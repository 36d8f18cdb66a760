"""`minutebook scores`, and the options with which other commands filter sessions by score."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from minutebook.cli.common import (
    Owners,
    SessionAt,
    client,
    group,
    options,
    resolve,
    resolve_owner,
    versioned,
)
from minutebook.cli.hints import note_own_sessions
from minutebook.cli.output import tables, terminal
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.api.scores import Score, ScoreSummary

app = group("Score sessions, and report the scores.")

ScoreFilters = Annotated[
    list[str] | None,
    Option(
        "--score",
        metavar="FILTER",
        help="Only sessions with such a score: NAME, NAME=VALUE, 'NAME<3', ...; may be repeated.",
    ),
]
ScoredBy = Annotated[
    Literal["anyone", "person", "model"], Option(help="Whose scores --score looks at.")
]
_Name = Annotated[str, Argument(metavar="NAME", help="What is measured, such as correctness.")]
_ModelLabelled = Annotated[
    bool, Option("--model-labelled", help="The score is a model's, not a person's.")
]
_USUAL_DIMENSIONS = ("model", "harness", "week")
_FIGURES = ("count", "mean", "min", "max", "share")


# Without this setting, a negative number would be taken for an option.
@app.command(context_settings={"ignore_unknown_options": True})
def add(
    session: SessionAt,
    name: _Name,
    value: Annotated[str, Argument(metavar="VALUE", help="A number, true, false or a category.")],
    note: Annotated[str, Option(metavar="TEXT", help="The reason for the score.")] = "",
    model_labelled: _ModelLabelled = False,
) -> None:
    """Score a session, or its event at version N. It replaces your earlier score of that name."""
    if mistyped := next((it for it in (name, value) if it.startswith("--")), None):
        raise errors.InvalidArgument(f"There is no option {mistyped.partition('=')[0]}.")
    session, at_version = versioned(session)
    with client() as book:
        score = book.add_score(
            resolve(book, session),
            name,
            value,
            note=note,
            at_version=at_version,
            model_labelled=model_labelled,
        )
    if options.json:
        terminal.print_json(score)
    else:
        tables.print_rows([score], _cells)


@app.command("list")
def list_scores(session: SessionAt) -> None:
    """List a session's scores, oldest first. With @N, list only those of that event."""
    session, at_version = versioned(session)
    with client() as book:
        scores = book.scores(resolve(book, session))
        wanted = (it for it in scores if at_version in (None, it.at_version))
        tables.print_rows(wanted, _cells, "There are no scores.")


@app.command()
def withdraw(
    session: SessionAt,
    name: _Name,
    model_labelled: _ModelLabelled = False,
    author: Annotated[
        str | None, Option(metavar="PERSON", help="Whose score it is; for admins.")
    ] = None,
) -> None:
    """Withdraw a score that you gave. An admin can withdraw anyone's."""
    session, at_version = versioned(session)
    with client() as book:
        session_id = resolve(book, session)
        book.withdraw_score(
            session_id,
            name,
            at_version=at_version,
            model_labelled=model_labelled,
            author=resolve_owner(book, author),
        )
    done = {"session_id": session_id, "name": name, "at_version": at_version, "withdrawn": True}
    terminal.report(done, f"Withdrew {name}.")


@app.command()
def report(
    by: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES",
            help="Group by any of model, harness, project, day, week and month, separated by "
            "commas, or by '' for totals (default model,harness,week).",
        ),
    ] = None,
    name: Annotated[str | None, Option(help="Only the scores of this name.")] = None,
    since: Annotated[str | None, Option(metavar="DATE", help="Activity this day or later.")] = None,
    until: Annotated[str | None, Option(metavar="DATE", help="Activity before this day.")] = None,
    timezone: Annotated[
        str | None,
        Option(metavar="ZONE", help="The time zone of days, such as Asia/Kolkata (default UTC)."),
    ] = None,
    model: Annotated[str | None, Option(help="Only this model.")] = None,
    harness: Annotated[str | None, Option(help="Only this harness.")] = None,
    project: Annotated[str | None, Option(help="Only this project.")] = None,
    owner: Owners = None,
    csv: Annotated[bool, Option("--csv", help="Print the rows for a spreadsheet.")] = False,
) -> None:
    """Summarise scores by model, harness and week."""
    if csv and options.json:
        raise errors.InvalidArgument("Give either --csv or --json, not both.")
    typed = (it.strip() for given in by or _USUAL_DIMENSIONS for it in given.split(","))
    dimensions: list[Any] = [*dict.fromkeys(filter(None, typed))]
    with client() as book:
        rows = list(
            book.score_report(
                by=dimensions,
                name=name,
                since=since,
                until=until,
                timezone=timezone,
                model=model,
                harness=harness,
                project=project,
                owner=resolve_owner(book, owner),
            )
        )
        columns = ["name", "kind", "model_labelled", *dimensions, "category", *_FIGURES]
        if options.json:
            terminal.write(terminal.json_line(it.model_dump(include={*columns})) for it in rows)
        elif csv:
            terminal.write(_csv_lines(columns, rows))
        elif rows:
            _print_report(dimensions, rows)
        else:
            terminal.complain("There are no such scores.")
        note_own_sessions(book, owner)


def _cells(score: "Score") -> dict[str, object]:
    author = terminal.person(score.author, score.author_name)
    return {
        "name": f"v{score.at_version}: {score.name}" if score.at_version else score.name,
        "value": _typed(score.value),
        "author": f"model of {author}" if score.model_labelled else author,
        "time": terminal.local(score.created_at),
        "note": score.note,
    }


def _print_report(dimensions: Sequence[str], rows: Sequence["ScoreSummary"]) -> None:
    from minutebook.cli.output import reports

    names = ["name", "by", *dimensions, "value"]
    figures = [it for it in _FIGURES if any(vars(row)[it] is not None for row in rows)]

    def line(row: "ScoreSummary") -> list[str]:
        fields: dict[str, Any] = vars(row) | {"by": "model" if row.model_labelled else "person"}
        fields["value"] = row.category or f"({row.kind})"
        shown = [reports.name_cell(fields[it]) for it in names]
        return shown + [_figure(fields[it]) or reports.ABSENT for it in figures]

    heading = [it.upper() for it in (*names, *figures)]
    terminal.say(reports.aligned([heading, *map(line, rows)], len(names)))


def _csv_lines(columns: Sequence[str], rows: Sequence["ScoreSummary"]) -> Iterator[bytes]:
    from minutebook.cli.output.reports import csv_line

    yield csv_line(columns)
    for row in rows:
        fields = vars(row) | {"model_labelled": _typed(row.model_labelled)}
        yield csv_line(fields[it] for it in columns)


def _typed(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _figure(number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"
