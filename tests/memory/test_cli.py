import io
import sys

import pytest

from tests.cli.conftest import session  # noqa: F401
from tests.runner.rig import AGENT, configure


def decide(cli, decision, row, status=0):
    asked = ["--expected-version", row["version"], "--reason", "Sure", "--json"]
    return cli("proposals", decision, row["id"][:8], *asked, status=status)


@pytest.fixture
def stage(cli, session):  # noqa: F811
    def stage(*options):
        return cli("proposals", "stage", "--evidence", session[:8], *options, "--json").rows[0]

    return stage


def test_a_fact_from_its_proposal_to_its_undoing(cli, stage):
    friday, monday = (stage("--key", "day", "--value", day) for day in ("Friday", "Monday"))
    assert "memory_not_found" in cli("memory", "get", "day", status=1).errors
    [promoted] = decide(cli, "approve", friday).rows
    assert "proposal_conflict" in decide(cli, "reject", friday, status=1).errors
    conflicted = decide(cli, "approve", monday, status=1)
    assert (conflicted.rows[0]["state"], "proposal_conflict" in conflicted.errors) == (
        "conflicted",
        True,
    )
    assert cli("memory", "get", "day", "--json").rows[0]["value"] == "Friday"
    assert "user: Thanks" in (why := cli("memory", "why", "day").output)
    assert "by owner: Sure" in why
    assert "has changed since" in cli("proposals", "show", monday["id"]).output
    assert "+Friday" in cli("memory", "diff", "day").output

    decide(cli, "undo", promoted)

    assert cli("memory", "list", "--json").rows == []
    assert [it["cause"] for it in cli("memory", "changes", "--json").rows] == ["promoted", "undone"]
    listed = cli("proposals", "list").output.splitlines()
    assert [line.split()[2] for line in listed] == ["STATE", "conflicted", "undone"]


def test_a_skill_is_read_from_standard_input_however_it_was_saved(cli, stage, monkeypatch):
    ids = set()
    for saved in b"1. Test\n2. Push", b"\xef\xbb\xbf1. Test\r\n2. Push\r\n":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(saved)))
        ids.add((row := stage("--skill", "deploy", "--title", "Deploying", "--body", "-"))["id"])
    assert (len(ids), row["kind"], row["value"]) == (1, "skill", "1. Test\n2. Push")
    decide(cli, "approve", row)
    cli("memory", "archive", "deploy", "--expected-revision", 1, "--reason", "Out")
    back = cli(
        "memory", "rollback", "deploy", "--to", 1, "--expected-revision", 2, "--reason", "In"
    )
    assert "│ 2. Push" in back.output


def test_stored_text_cannot_control_the_terminal_or_pass_for_a_field(cli, stage):
    row = stage("--key", "day", "--value", "\x1b[2J[bold]x\nstate        promoted")
    shown = cli("proposals", "show", row["id"]).output + cli("proposals", "list").output
    assert "\x1b" not in shown
    assert "[bold]x\n  + state" in shown


def test_exact_duplicates_are_consolidated_with_no_agent(cli, stage):
    decide(cli, "approve", stage("--key", "a", "--value", "Tabs", "--key", "b", "--value", "Tabs"))
    decide(cli, "approve", cli("memory", "consolidate", "--json").rows[0])
    assert [it["key"] for it in cli("memory", "list", "--json").rows] == ["a"]
    assert "no exact duplicates" in cli("memory", "consolidate").errors


def test_with_no_server_this_process_runs_the_agent(cli, book, home, session):  # noqa: F811
    assert "harness_unavailable" in cli("reflect", session, status=1).errors
    configure(home, harnesses={"it": {"command": AGENT}})
    book.append(session, {"role": "user", "text": "Remember magic-hazel"})

    assert "magic-hazel" in cli("reflect", session).output
    created = cli("services", "create", "desk", "--from-session", session[:8])
    assert "of 100,000 characters" in created.output
    assert cli("services", "send", "desk", "recall").output == "magic-hazel\n"

    updated = cli("services", "update", "desk", "--summary", "--routing", "single")
    assert (
        updated.errors
        == "Takes effect at the next request: routing. Takes effect at the next session: context.\n"
    )
    assert "summary, of" in updated.output
    assert [it["state"] for it in cli("attempts", "list", "--json").rows] == ["proposed"]
    assert len(cli("sessions", "list", "--service", "desk", "--json").rows) == 1
