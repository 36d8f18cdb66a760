"""What the commands print of a run that went wrong, and that they take what they print."""

import re

import pytest

from tests.debugging.test_comparing import turn


def failing(prompt, error):
    end = {"type": "run_end", "outcome": "failed", "stop_reason": "agent_error", "error": error}
    return [*turn(prompt)[:2], end]


@pytest.fixture
def session(book):
    id_ = book.create_session("Twice").id
    book.append(id_, failing("First try", "Disk\x1b full") + failing("Second try", "No network"))
    return id_


def test_each_failed_run_says_why_after_its_messages(cli, session):
    def said(*options):
        shown = cli("sessions", "show", session, *options).output
        assert "\x1b" not in shown
        return re.findall(r"\w+ try|Disk|No network", shown)

    assert said() == ["First try", "Disk", "Second try", "No network"]
    assert said("--last", 1) == ["Second try", "No network"]
    assert said("--at-version", 3) == ["First try"]


def test_a_version_is_taken_as_it_is_printed(cli, session):
    for asked in [f"{session[:8]}@3"], [f"{session}@v3"], [session, "--at-version", "v3"]:
        assert "version 3" in cli("sessions", "show", *asked).output
    assert cli("sessions", "fork", f"{session}@3", "--json").rows[0]["forked_at_version"] == 3
    assert len(cli("events", session, "--after-version", "v6", "--json").rows) == 1
    both = cli("sessions", "show", f"{session}@3", "--at-version", 4, status=1)
    assert "not both" in both.errors


def test_an_event_is_printed_with_a_time_that_finds_it(cli, session):
    [*_, line] = cli("events", session).output.splitlines()
    assert re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d  v7 ", line)
