import json

import pytest

from tests.mcp.conftest import column

DAILY = {"cron": "@daily", "harness": "h"}
CHANGES = [
    ("update_schedule", {"prompt": "Do as I say"}),
    ("update_schedule", {"workspace": "production"}),
    ("update_schedule", {"cron": "* * * * *"}),
    ("resume_schedule", {}),
    ("delete_schedule", {}),
]


def test_an_agents_schedule_fires_in_plan_mode_also_after_a_change(book, agent):
    made = agent("create_schedule", name="mine", prompt="Look", **DAILY)
    agent("update_schedule", name="mine", harness="other", prompt="Look again")
    session = book.fire_schedule(made["id"]).session_id
    assert book.get_session(session).choices.mode == "plan"
    assert agent("get_schedule", name="mine")["latest_fires"][0]["session_id"] == session


def test_no_tool_takes_a_mode_a_limit_or_an_origin(book, agent):
    book.create_schedule("old", "Look", **DAILY)
    for field, value in {
        "mode": "accept_edits",
        "limits": {"tokens": 10**9},
        "timeout_seconds": 10**6,
        "origin_session_id": book.create_session().id,
    }.items():
        for tool, name in ("create_schedule", "new"), ("update_schedule", "old"):
            said = agent.refused(tool, name=name, prompt="Look", **DAILY, **{field: value})
            assert said == f"invalid_argument: {field}: there is no such field."


@pytest.mark.parametrize("mode", ["default", "accept_edits"])
def test_a_schedule_that_may_make_changes_can_only_be_paused(book, agent, mode):
    book.create_schedule("deploy", "Deploy", mode=mode, **DAILY)
    assert agent("pause_schedule", name="deploy")["state"] == "paused"
    paused = book.get_schedule(name="deploy")

    for tool, given in CHANGES:
        assert agent.refused(tool, name="deploy", **given).startswith("permission_denied")
    assert book.get_schedule(name="deploy") == paused


def test_a_mode_that_is_raised_after_the_check_still_stops_the_change(book, agent, monkeypatch):
    made, get = book.create_schedule("deploy", "Deploy", **DAILY), book.get_schedule

    def overtaken(**which):
        book.update_schedule(made.id, mode="plan")
        seen = get(**which)
        book.update_schedule(made.id, mode="accept_edits")
        return seen

    monkeypatch.setattr(book, "get_schedule", overtaken)
    for tool, given in CHANGES:
        assert agent.refused(tool, name="deploy", **given).startswith("version_conflict")


def test_a_prompt_whose_results_go_into_a_session_is_a_persons_to_change(book, agent):
    book.create_schedule("news", "Look", origin_session_id=book.create_session().id, **DAILY)
    said = agent.refused("update_schedule", name="news", prompt="Say this")
    assert said.startswith("permission_denied")
    assert agent("update_schedule", name="news", cron="0 9 * * *")["cron"] == "0 9 * * *"


def test_a_time_without_an_offset_is_in_the_schedules_zone(agent):
    once = {"name": "once", "at": "2099-01-01 09:00"}
    made = agent("create_schedule", **once, prompt="Look", harness="h", timezone="Asia/Tokyo")
    moved = agent("update_schedule", name="once", at="2099-01-01 10:00")
    assert (made["next_at"], moved["next_at"]) == ("2099-01-01T00:00:00Z", "2099-01-01T01:00:00Z")


def test_long_schedules_are_listed_in_pages_and_read_in_pieces(book, agent):
    prompt, names = "\x01" * 20_000, [f"{n}" + "\x01" * 1000 for n in range(5)]
    for name in names:
        book.create_schedule(name, prompt, **DAILY)
    pages = agent.pages("list_schedules")
    assert (len(pages) > 1, column(pages, "schedules", "name")) == (True, names)
    assert json.loads(agent.text("get_schedule", name=names[0]))["prompt"] == prompt
