"""`minutebook cases add`, and the examples of its page."""

import re
import shlex
from pathlib import Path

import pytest

from minutebook.cases.files import find_cases, parse_case, read_case
from tests.cases.test_from_session import TWO_TURNS
from tests.projections.entries import session_with

MANUAL = (Path(__file__).parents[2] / "docs/developers/regression-tests.md").read_text()


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prompts_in(folder):
    return {it.stem: [p.text for p in read_case(it).prompts] for it in find_cases(Path(folder))}


def test_the_manuals_examples_work(book, cli):
    book.add_score(session := session_with(book, *TWO_TURNS), "quality", 5)

    said = [
        cli(*shlex.split(line.replace(" ID", f" {session[:8]}"), comments=True)).output
        for line in re.findall(r"^minutebook (cases .*)", MANUAL, re.MULTILINE)
    ]
    exec(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)[-1], {})
    example = parse_case(re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[0].encode(), "a")

    assert said[0] == "Wrote cases/rounding.yaml, with 2 prompts.\n  Expects Read, Edit\n"
    assert said[1].endswith('with 1 prompt.\n  Forbids Edit {"path": "a.py"}\n')
    assert prompts_in("cases/good") == {session: ["Look", "Change it"]}
    assert example.expect.max_spend_usd == 0.25


def test_the_export_is_audited_and_overwrites_nothing(store, book, cli):
    session = session_with(book, *TWO_TURNS)

    [row] = cli("cases", "add", session, "--output", "a.yaml", "--json").rows
    exports = book.read_log(session_id=session, types=["access.exported"]).events
    refused = cli("cases", "add", f"{session}@6", "--output", "a.yaml", status=1)

    assert (row["path"], row["session_id"], row["status"]) == ("a.yaml", session, "written")
    assert len(exports) == 1
    assert "a.yaml exists" in refused.errors
    assert prompts_in("a.yaml") == {"a": ["Look", "Change it"]}


def test_a_score_filter_writes_a_dataset_that_a_later_call_only_adds_to(book, cli):
    whole, partly, good = (session_with(book, *TWO_TURNS) for _ in range(3))
    empty = session_with(book)
    for session, value in ((whole, 1), (good, 5), (empty, 1)):
        book.add_score(session, "quality", value)
    book.add_score(partly, "quality", 2, at_version=5)
    book.add_score(partly, "quality", 4, at_version=9)

    first = cli("cases", "add", "--score", "quality<3", "--output", "bad")
    assert prompts_in("bad") == {whole: ["Look", "Change it"], f"{partly}-v5": ["Look"]}
    assert f"Skipped {empty}: The session has no prompt" in first.errors

    book.add_score(good, "quality", 0)
    rows = cli("cases", "add", "--score", "quality<3", "--output", "bad", "--json").rows
    statuses = {it["session_id"]: it["status"] for it in rows}
    assert statuses == {whole: "kept", partly: "kept", good: "written", empty: "skipped"}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--output a.yaml", "Give either"),
        ("4f1c --score ok --output a", "Give either"),
        ("4f1c --project shop --output a", "need --score"),
        ("--score ok --output a.yaml", "name a folder"),
        ("--score ok --output a", "No session has such a score"),
    ],
)
def test_a_request_that_can_write_nothing_is_refused(cli, words, said):
    assert said in cli("cases", "add", *words.split(), status=1).errors
    assert not [*Path().glob("a*")]
