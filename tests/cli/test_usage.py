import pytest

from tests.cli.test_stored_text import CONTROL, ESCAPES
from tests.projections.entries import call, session_with
from tests.projections.spending import on, report


def test_the_table_tells_a_zero_from_what_was_not_reported(cli, book):
    session_with(book, on(1, report(model="small", input_tokens=1200, output_tokens=0, cost_usd=2)))

    heading, row, total = map(str.split, cli("usage", "--by", "day,model").output.splitlines())

    figures = ["1,200", "0", "-", "-", "-", "$2.0000", "0", "0", "0", "0"]
    assert heading[:3] == ["DAY", "MODEL", "INPUT"]
    assert (row, total) == (["2026-03-01", "small", *figures], ["TOTAL", *figures])


def test_json_has_every_page_and_then_the_total_over_grpc(cli, server):
    with server.client() as book:
        session_with(book, *(report(model=f"m{n:03}", input_tokens=1) for n in range(450)))

    *rows, total = cli("usage", "--by", "model", "--json").rows

    assert [(row["total"], row["model"]) for row in rows] == [
        (False, f"m{n:03}") for n in range(450)
    ]
    assert (total["total"], total["input_tokens"], total["cost_usd"]) == (True, 450, None)
    assert cli("usage", "--json").rows == [total]
    assert "raise --limit" in cli("usage", "--by", "model", "--limit", 2).errors


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_stored_names_stay_text(cli, book, form):
    session_with(book, call("a", name=ESCAPES), project="[bold]two\nlines", model=ESCAPES)

    output = cli("usage", "--by", "project,model,tool", *form).output

    assert (output.count("needle"), output.count("[bold]two")) == (2, 1)
    assert CONTROL.findall(output) == []
    assert len(output.splitlines()) == (2 if form else 3)


@pytest.mark.parametrize(
    "arguments",
    [("--by", "week"), ("--by", "day,day"), ("--since", "2026-03-01T09:30"), ("--day", "soon")],
)
def test_a_bad_query_is_refused(cli, arguments):
    assert "invalid_argument" in cli("usage", *arguments, status=1).errors
