"""DuckDB, given only the exported files, arrives at what `minutebook usage` says."""

import json
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

from tests.counting.test_counted_once import RANDOM_CALL
from tests.counting.test_reparse import TALK, badly
from tests.importers.desk import Desk
from tests.processes import COMMAND
from tests.projections.entries import call, result, session_with
from tests.projections.spending import PRICED, ended, on, repeat_a_deleted_call, report, run, spend
from tools.fixtures import history

pytestmark = pytest.mark.interop

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE = [sys.executable, EXAMPLES / "usage_duckdb.py"]


def printed(*command):
    ran = subprocess.run([*command, "--json"], check=True, stdout=subprocess.PIPE)
    return [json.loads(line) for line in ran.stdout.splitlines()]


def usage(*arguments):
    rows = printed(*COMMAND, "usage", *arguments)
    return [(row.pop("total"), {it: row[it] for it in row if it not in PRICED}) for row in rows]


def test_the_example_reaches_the_same_totals(book, tmp_path):
    folder = tmp_path / "events"
    printed(*COMMAND, "import", EXAMPLES / "samples")
    sessions = spend(book, Random(1), 200)
    repeat_a_deleted_call(book)
    slow = [on(1, call("a", name="slow")), on(2, result("a", failed=True))]
    book.add_to_group("web", book.identity().principal.id, since=datetime(2026, 3, 2, tzinfo=UTC))
    late = session_with(book, on(1, run("small")), on(1, report("late", input_tokens=90)), *slow)
    assert len(printed(*COMMAND, "export", "--parquet", folder)) == 1
    book.append(late, [on(3, report("late", "large", input_tokens=9)), ended("failed")])
    book.append(book.fork_session(late).id, report(cost_usd=0.1))
    book.delete_session(sessions[0])
    assert len(printed(*COMMAND, "export", "--parquet", folder)) == 1

    answers = {}
    for row in printed(*EXAMPLE, folder):
        answers.setdefault(row.pop("query"), []).append(row)

    [(_, total)] = usage()
    assert all(total.values())
    assert answers["total"] == [total]
    for name, by in (("by_day_and_model", "day,model"), ("by_project", "project,harness")):
        groups = [row for is_total, row in usage("--by", by) if not is_total]
        assert sorted(answers[name], key=str) == sorted(groups, key=str)
    assert {"tool": "slow", "calls": 1, "failures": 1, "failure_rate": 1} in answers[
        "tool_failures"
    ]
    assert {"tool": "slow", "answered": 1, "median_seconds": 86_400} in answers["tool_latency"]
    assert {it["group"]: it["spend_usd"] for it in answers["spend_by_group"]} == pytest.approx(
        {it.group: it.spend_usd for it in book.usage(by=["group"])}
    )
    assert b"median_seconds" in subprocess.check_output([*EXAMPLE, folder])
    assert list(tmp_path.rglob("*.duckdb_extension")) == []


def test_the_example_follows_copies_and_a_reparse(book, tmp_path):
    desk, folder = Desk(book, tmp_path / "files"), tmp_path / "events"
    session_with(book, call(RANDOM_CALL))
    session_with(book, call(RANDOM_CALL, RANDOM_CALL[:-1] + "x"))
    history.a_reparse(SimpleNamespace(book=book))
    book.reparse_session(badly(desk, *TALK, model="wrong").session_id)
    printed(*COMMAND, "export", "--parquet", folder)

    rows = [row for row in printed(*EXAMPLE, folder) if row.pop("query") == "by_day_and_model"]

    groups = [row for is_total, row in usage("--by", "day,model") if not is_total]
    assert sum(row["tool_calls"] for row in rows) == 3
    assert sorted(rows, key=str) == sorted(groups, key=str)
