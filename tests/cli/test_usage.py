import csv
import io

import pytest

from tests.cli.test_stored_text import CONTROL, ESCAPES
from tests.projections.entries import call, session_with
from tests.projections.spending import on, repeat_a_deleted_call, report


def test_the_table_tells_a_zero_from_what_was_not_reported(cli, book):
    session_with(book, on(1, report(model="small", input_tokens=1200, output_tokens=0, cost_usd=2)))

    heading, row, total = map(str.split, cli("usage", "--by", "day,model").output.splitlines())

    figures = ["$2.0000", "1,200", "0", "-", "-", "-", "$2.0000", "0", "0", "0", "0"]
    assert heading[:3] == ["DAY", "MODEL", "SPEND"]
    assert (row, total) == (["2026-03-01", "small", *figures], ["TOTAL", *figures])


def test_json_has_every_page_and_then_the_total_over_grpc(cli, server, lower):
    lower(USAGE_PAGE_ROWS=200)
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
    [
        ("--by", "year"),
        ("--by", "label:"),
        ("--by", "owner,person"),
        ("--month", "2026-13"),
        ("--csv", "--json"),
        ("--by", "day,day"),
        ("--since", "2026-03-01T09:30"),
        ("--day", "soon"),
    ],
)
def test_a_bad_query_is_refused(cli, arguments):
    assert "invalid_argument" in cli("usage", *arguments, status=1).errors


def test_the_table_names_the_models_that_it_could_not_price(cli, book):
    session_with(book, report(model="house", input_tokens=1500), report(cost_usd=1))

    output, errors = cli("usage")

    assert output.decode().split()[:2] == ["SPEND", "UNPRICED"]
    assert "leaves out 1,500 tokens with no price, of: house." in errors


def test_csv_says_what_its_figures_lack(cli, book):
    repeat_a_deleted_call(book)
    session_with(book, report(model="house", input_tokens=5, unreported_responses=2))

    [row] = csv.DictReader(io.StringIO(cli("usage", "--csv").output))

    lacking = ("unpriced_tokens", "unreported_responses", "doubtful_copies")
    assert [row[name] for name in lacking] == ["5", "2", "1"]


def test_a_budget_says_that_its_group_is_unknown_or_its_spend_too_low(cli, book):
    session_with(book, report(cost_usd=1, unreported_responses=2), project="shop")

    assert "No group" in cli("budgets", "set", "--group", "plaform", "--usd", "5").errors
    assert not cli("budgets", "set", "--project", "shop", "--usd", "5").errors
    assert "too low for: shop." in cli("budgets", "list").errors


def test_csv_has_plain_numbers_and_no_formula(cli, book):
    texts = ['=HYPERLINK("x")', " +1", "-2", "@a", "a;=b", "a\n=b", 'Café, "b"', "\r=1"]
    for text in texts:
        session_with(book, on(1, report(cost_usd=1e-7)), labels={"=key": text})
    cached = report(model="claude-sonnet-4-5", cache_write_tokens=1000)
    session_with(book, on(1, cached), project="=1+1")

    output = cli("usage", "--by", "label:=key,project,person", "--month", "2026-03", "--csv").output

    unlabelled, *rows = csv.DictReader(io.StringIO(output))
    assert (unlabelled["project"], unlabelled["cache_saved_usd"]) == ("'=1+1", "-0.00075")
    assert {(row["spend_usd"], row["input_tokens"]) for row in rows} == {("0.0000001", "")}
    assert {row["label:=key"] for row in rows} == {
        *('\'=HYPERLINK("x")', "' +1", "'-2", "'@a", "a;'=b", "a\n'=b", 'Café, "b"', "\\r=1")
    }
