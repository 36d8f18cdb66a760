"""Scores through the command line, the manual's examples, HTTP, MCP and Parquet."""

import csv
import re
import shlex
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from minutebook.domain.scores.stored_text import COMMON_CATEGORIES
from minutebook.mcp import tool_sets
from tests.http.web import Web, code
from tests.importers.desk import BUNDLED
from tests.mcp.conftest import Agent
from tests.projections.entries import assistant, session_with, user
from tests.scores.conftest import shown

MANUAL = (Path(__file__).parents[2] / "docs/developers/scores.md").read_text()


@pytest.fixture
def session(book):
    return session_with(book, user("Refund 4411"), assistant("Done", model="small"), harness="pi")


def test_the_manuals_commands_run(cli, session):
    blocks = re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)
    lines = "".join(blocks).replace("4f1c9a2e", session[:8]).splitlines()
    ran = {it: cli(*shlex.split(it, comments=True)[1:]).output for it in lines}
    assert all(ran.values()), ran


def test_a_row_has_the_name_the_value_the_author_and_the_time(cli, book, session):
    for name, typed in (("delta", "-1.5e-1"), ("count", "-2"), ("safe", "False"), ("tone", "rude")):
        cli("scores", "add", f"{session[:8]}@3", name, typed, "--note", "-1 for the \x1b[31m")
    rows = cli("scores", "list", session, "--json").rows

    assert [(it["name"], it["value"]) for it in rows] == [
        *(("delta", -0.15), ("count", -2), ("safe", False), ("tone", "rude"))
    ]
    assert (rows[0]["author"], rows[0]["at_version"]) == (book.identity().principal.id, 3)
    assert (
        rows[0]["created_at"] == book.read_log().events[-4].model_dump(mode="json")["recorded_at"]
    )
    table = cli("scores", "list", session).output
    assert (table.split()[:5], "\x1b" in table) == (
        ["NAME", "VALUE", "AUTHOR", "TIME", "NOTE"],
        False,
    )
    events = cli("events", session).output
    assert ("safe at_version=3 value=false" in events, 'value="rude"' in events) == (True, True)
    assert cli("scores", "list", f"{session}@2").output == ""


@pytest.mark.parametrize(
    ("typed", "said"), [("1,5", "decimal point"), ("-inf", "finite"), ("--nte", "no option --nte")]
)
def test_a_mistyped_value_stores_nothing(cli, book, session, typed, said):
    assert said in cli("scores", "add", session, "quality", typed, status=1).errors
    assert shown(book, session) == []


def test_a_report_for_a_spreadsheet_has_no_formula(cli, book, session):
    book.add_score(session, "@SUM(A1)", -2)
    [row] = csv.DictReader(cli("scores", "report", "--csv").output.splitlines())
    [whole] = cli("scores", "report", "--by", "", "--json").rows

    assert (row["name"], row["model"], row["harness"]) == ("'@SUM(A1)", "small", "pi")
    assert (row["mean"], row["model_labelled"]) == ("-2.0", "false")
    assert (whole["name"], whole["mean"], "week" in whole) == ("@SUM(A1)", -2, False)


def test_an_imported_session_is_scored_and_its_file_goes_on(cli, book, tmp_path):
    *lines, last = BUNDLED["pi"].read_bytes().splitlines(keepends=True)
    (file := tmp_path / "session.jsonl").write_bytes(b"".join(lines))
    session = cli("import", file, "--json").rows[0]["session_id"]
    cli("scores", "add", session, "quality", "1")
    file.write_bytes(b"".join([*lines, last]))
    cli("import", file)
    cli("reparse", session)

    assert cli("sessions", "export", session, "--format", "original").data == file.read_bytes()
    assert shown(book, session) == [("quality", 1)]


def test_labels_are_added_and_removed_or_all_replaced(cli, session):
    def labels(*arguments):
        return cli("sessions", "label", session, *arguments, "--json").rows[0]["labels"]

    assert labels("a=1", "b") == {"a": "1", "b": ""}
    assert labels("--add", "c=3", "--remove", "b") == {"a": "1", "c": "3"}
    for refused in (("d", "--add", "e"), ("--remove", "a=2")):
        assert "invalid_argument" in cli("sessions", "label", session, *refused, status=1).errors
    assert labels() == {}


def test_over_http_a_value_is_plain_json(server):
    with Web(server, server.token, "/v1") as api:
        session = api.post("/sessions", json={}).json()["session"]["id"]
        scores = f"/sessions/{session}/scores"
        for name, value in (("safe", False), ("quality", 0.5)):
            assert api.post(scores, json={"name": name, "value": value}).status_code == 200
        forged = {"name": "quality", "value": 1, "author": "someone"}
        assert code(api.post(scores, json=forged)) == "invalid_argument"
        api.post(f"{scores}/withdraw", json={"name": "quality"})

        assert [it["value"] for it in api.get(scores).json()["scores"]] == [False]
        assert api.get("/sessions?scores=safe=false").json()["total"] == 1
        assert code(api.get("/sessions?scores=quality<1,5")) == "invalid_argument"


def test_an_agents_tools_mark_its_scores_and_leave_a_persons_alone(book, session):
    agent, of = Agent(tool_sets.for_owner(book)), {"session_id": session[:8], "name": "safe"}
    book.add_score(session, "safe", True)
    assert agent.refused("withdraw_score", **of).startswith("score_not_found")
    assert agent.refused("add_score", **of, value=1, model_labelled=False).startswith("invalid")
    agent("add_score", **of, value="false", note="It ran rm")

    listed = agent("list_scores", session_id=session)["scores"]
    assert [(it["value"], it.get("model_labelled")) for it in listed] == [
        (True, None),
        (False, True),
    ]
    assert agent("list_sessions", scores=["safe=false"])["total"] == 1
    agent("withdraw_score", **of)
    assert shown(book, session) == [("safe", True)]


def test_parquet_has_the_scores_and_no_note(cli, book, session, tmp_path):
    first = book.add_score(session, "quality", 1, note="a walrus").version
    book.add_score(session, "quality", "good")
    second = book.add_score(session, "safe", False, model_labelled=True).version
    book.withdraw_score(session, "safe", model_labelled=True)
    cli("export", "--parquet", folder := tmp_path / "events")
    rows = [it for it in pq.read_table(folder).to_pylist() if "score" in it["type"]]

    fields = ("name", "number", "category", "boolean", "model_labelled", "model")
    assert [it["score"] and tuple(it["score"][name] for name in fields) for it in rows] == [
        ("quality", 1, None, None, False, "small"),
        ("quality", None, "good", None, False, "small"),
        ("safe", None, None, False, True, "small"),
        None,
    ]
    assert [it["ends_score"] for it in rows] == [None, first, None, second]
    assert "walrus" not in str(rows)


def test_the_manual_lists_the_categories_that_are_facts():
    [row] = (it for it in MANUAL.splitlines() if it.startswith("| Category | These"))
    assert {*re.findall(r"`(\w+)`", row), *"bcde"} == COMMON_CATEGORIES
