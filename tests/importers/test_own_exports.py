"""What `sessions export` writes as `jsonl` or `atif` can be imported, here or in another home."""

import json

import pytest

from minutebook import Client
from minutebook.formats.exported_session import EVENT_TYPES, ExportedSession
from tests.fuzz.samples import TRANSCRIPTS
from tests.importers import agents
from tests.importers.desk import BUNDLED, Desk
from tests.importers.records import assistant, chat, tool_result, tool_use, user
from tests.projections.entries import assistant as assistant_says
from tests.projections.entries import call, result, session_with

RESPONSE = "msg_01Hd3kWq8ZrT5yNvB2mXcL7p"
FILES = {
    f"{harness}-{number}": data
    for harness in ("claude-code", "codex", "pi")
    for number, data in enumerate(TRANSCRIPTS[harness])
}
PLACE = {"session_id", "version", "position", "run_id", "parent_id"}
DESCRIPTION = {"title", "project", "harness", "harness_session_id", "labels", "meta", "created_at"}
COUNTS = {"message_count", "tool_call_count", "tool_result_count", "usage"}


@pytest.fixture
def elsewhere(tmp_path):
    with Client(home=tmp_path / "other home") as book:
        yield Desk(book, tmp_path / "exports")


def export(cli, session_id, *options):
    return cli("sessions", "export", session_id, *options).data


def shown(book, session_id, view="transcript"):
    return [it.model_dump(exclude=PLACE) for it in book.transcript(session_id, view=view)]


def described(book, session_id):
    return book.get_session(session_id).model_dump(include=DESCRIPTION | COUNTS)


@pytest.mark.parametrize("name", FILES)
def test_another_home_gets_the_same_messages_views_and_usage(cli, desk, elsewhere, name):
    ours = desk.load(FILES[name]).session_id
    desk.book.update_session(ours, labels={"team": "ovens"})

    report = elsewhere.load(data := export(cli, ours))

    assert (report.status, report.problems) == ("imported", [])
    for view in ("transcript", "branch", "context"):
        assert shown(elsewhere.book, report.session_id, view) == shown(desk.book, ours, view)
    assert described(elsewhere.book, report.session_id) == described(desk.book, ours)
    assert elsewhere.original(report) == data


@pytest.mark.parametrize("form", ["jsonl", "atif"])
def test_an_export_is_not_imported_beside_its_session_nor_after_its_erasure(cli, desk, form):
    ours = desk.load(*chat("one", "two")).session_id
    data = export(cli, ours, "--format", form)

    report = desk.load(data, name="export.json")
    assert (report.status, report.session_id) == ("unchanged", ours)
    desk.book.erase_session(ours)

    assert desk.load(data, name="export.json").status == "skipped"
    assert [it.id for it in desk.book.sessions()] == [ours]


@pytest.mark.parametrize("form", ["jsonl", "atif"])
def test_an_export_brings_a_deleted_session_back_without_counting_it_twice(cli, desk, form):
    ours = desk.load(*chat("one", "two")).session_id
    data = export(cli, ours, "--format", form)
    desk.book.delete_session(ours)

    report = desk.load(data, name="export.json")

    assert desk.texts(report) == ["one", "two"]
    assert [it.input_tokens for it in desk.book.usage()] == [10]


def test_a_later_export_adds_only_what_is_new(cli, desk, elsewhere):
    ours = desk.load(*chat("one", "two")).session_id
    first = elsewhere.load(export(cli, ours))
    desk.load(*chat("one", "two", "three", "four"))

    second = elsewhere.load(export(cli, ours), name="later.jsonl")

    assert second.session_id == first.session_id
    assert elsewhere.texts(first, "branch") == ["one", "two", "three", "four"]
    assert elsewhere.row(first).usage.input_tokens == 20


def test_joined_exports_of_a_session_its_fork_and_its_subagent_stay_apart(cli, desk, elsewhere):
    parent = desk.load(*chat("one", "two"), user("s", None, "Look", isSidechain=True)).session_id
    [child] = desk.book.sessions(parent_id=parent)
    fork = desk.book.fork_session(parent).id
    desk.book.append(fork, {"role": "user", "text": "three"})

    path = elsewhere.write(*(export(cli, it) for it in (parent, fork, child.id)))
    reports = elsewhere.run(path)

    assert list(map(elsewhere.texts, reports)) == [
        ["one", "two"],
        ["one", "two", "three"],
        ["Look"],
    ]
    assert elsewhere.row(reports[2]).parent_id == reports[0].session_id
    assert elsewhere.totals() == desk.totals()


def test_lines_with_only_a_messages_own_fields_are_imported_with_no_usage(cli, desk, elsewhere):
    ours = desk.load(*chat("one", "two")).session_id

    report = elsewhere.load(cli("sessions", "show", ours, "--json").data)

    assert shown(elsewhere.book, ours) == shown(desk.book, ours)
    assert "input_tokens" in elsewhere.row(report).usage.unreported


def test_fields_that_a_later_release_adds_are_ignored(cli, desk, elsewhere):
    line = json.loads(export(cli, desk.load(*chat("one")).session_id))
    line["parts"][0]["tone"] = line["mood"] = "calm"

    assert elsewhere.texts(elsewhere.load(line)) == ["one"]


def test_a_response_and_the_results_of_its_calls_are_one_atif_step(cli, desk):
    ours = desk.load(
        user("u", None, "Go"),
        assistant("a1", "u", {"type": "thinking", "thinking": "Hm"}, response="r"),
        assistant("a2", "a1", tool_use("c1", "Task", prompt="Look"), response="r", tokens=7),
        user("s", None, "Look", isSidechain=True),
        tool_result("r1", "a2", "c1", "Seen"),
        assistant("a3", "r1", "Done"),
    ).session_id

    document = json.loads(export(cli, ours, "--format", "atif"))

    _, step, last = document["steps"]
    [child] = document["subagent_trajectories"]
    assert (step["reasoning_content"], last["message"]) == ("Hm", "Done")
    assert step["tool_calls"] == [
        {"tool_call_id": "c1", "function_name": "Task", "arguments": {"prompt": "Look"}}
    ]
    assert step["observation"]["results"] == [
        {
            "source_call_id": "c1",
            "content": "Seen",
            "subagent_trajectory_ref": [{"trajectory_id": child["trajectory_id"]}],
        }
    ]
    assert (step["metrics"]["prompt_tokens"], step["metrics"]["completion_tokens"]) == (10, 7)
    assert document["final_metrics"]["total_prompt_tokens"] == 20


@pytest.mark.parametrize("name", FILES)
def test_an_atif_export_has_the_sessions_calls_and_tokens(cli, desk, elsewhere, name):
    ours = desk.load(FILES[name]).session_id

    elsewhere.load(export(cli, ours, "--format", "atif"), name="trajectory.json")

    unpaired = {"tool_result_count": None}
    assert elsewhere.totals() | unpaired == desk.totals() | unpaired


def totals(book):
    return [it.model_dump() for it in book.usage()]


@pytest.mark.parametrize("form", ["jsonl", "atif"])
@pytest.mark.parametrize("export_is_first", [False, True], ids=["file first", "export first"])
@pytest.mark.parametrize("name", ["claude-code", "codex", "pi", "gemini-lines"])
def test_a_home_that_gets_an_export_and_the_agents_own_file_counts_once(
    cli, desk, elsewhere, name, export_is_first, form
):
    turns = [agents.Turn("Count", "Twelve", "wc", "12", tokens=7)]
    own = BUNDLED[name].read_bytes() if name in BUNDLED else agents.FILES[name]("one", turns)
    exported = export(cli, desk.load(own).session_id, "--format", form)

    for number, data in enumerate([own, exported][:: -1 if export_is_first else 1]):
        assert elsewhere.load(data, name=f"{number}.jsonl").status == "imported"

    assert totals(elsewhere.book) == totals(desk.book)


def live_session(book):
    """It has nothing with a random id, but for its last response."""
    spent = {"type": "usage", "usage": {"input_tokens": 5}}
    turn = [{"type": "run_start"}, assistant_says("Looking"), call("call_1"), spent]
    turn += [result("call_1", failed=True), {"type": "run_end", "outcome": "failed"}]
    plain, random = ({"response_id": it} for it in ("chatcmpl-1", RESPONSE))
    return session_with(book, *turn, *turn, spent | plain, spent | random)


@pytest.mark.parametrize("form", ["jsonl", "atif"])
def test_an_export_of_a_live_session_counts_nothing_again_in_its_tenant(cli, desk, elsewhere, form):
    ours = live_session(desk.book)
    before, data = totals(desk.book), export(cli, ours, "--format", form)
    desk.book.delete_session(ours)

    again = desk.load(data, name="export.json")
    assert (desk.row(again).tool_call_count, desk.row(again).usage.input_tokens) == (2, 20)
    export_of_export = export(cli, again.session_id)
    desk.book.delete_session(again.session_id)
    desk.load(export_of_export, name="second.jsonl")

    assert totals(desk.book) == before


def test_another_home_counts_both_exports_of_a_live_session_and_its_file_once(cli, desk, elsewhere):
    ours = live_session(desk.book)
    for form in ("atif", "jsonl"):
        elsewhere.load(export(cli, ours, "--format", form), name=f"{form}.json")
    own = assistant("a", None, "Looking", response=RESPONSE)
    own["message"]["usage"] = {"input_tokens": 5}
    elsewhere.load(own)

    assert totals(elsewhere.book) == totals(desk.book)


def test_an_export_keeps_the_usage_of_messages_that_were_superseded(desk):
    ours = desk.load(*chat("one", "two", "three")).session_id
    row, events = desk.book.get_session(ours), [*desk.book.events(ours, types=EVENT_TYPES)]
    _, answer, last = desk.book.transcript(ours)
    gone = {"type": "session.messages_superseded", "facts": {"first": answer.version}}
    events.insert(-1, events[-1].changed(gone))

    exported = ExportedSession(row, events)

    assert exported.responses_of(answer) == exported.responses_of(last) == []
    [response] = exported.responses_of(next(iter(desk.book.transcript(ours))))
    assert response.usage.input_tokens == 10


@pytest.mark.parametrize("form", ["jsonl", "atif"])
def test_an_untrusted_message_is_still_untrusted(cli, desk, elsewhere, form):
    ours = desk.book.create_session().id
    desk.book.append(
        ours, [{"role": "user", "text": "Hi", "untrusted": it} for it in (True, False)]
    )

    report = elsewhere.load(export(cli, ours, "--format", form))

    assert [it.untrusted for it in elsewhere.messages(report)] == [True, False]


def test_runs_keep_their_messages_models_times_and_outcomes(cli, desk, elsewhere):
    def history(book, session_id):
        kinds = ["session.run_started", "session.run_ended", "session.message_appended"]
        return [
            (
                *(it.type, it.occurred_at, bool(it.run_id), (it.content or {}).get("text")),
                *map(it.facts.get, ("outcome", "model", "provider")),
            )
            for it in book.events(session_id, types=kinds)
        ]

    start, said = {"type": "run_start", "model": "m", "provider": "p"}, {"role": "user"}
    ours = desk.book.create_session().id
    desk.book.append(ours, [start, {"type": "run_end"}, said | {"text": "Between"}, start])
    desk.book.append(ours, said | {"text": "Within"})
    first = elsewhere.load(export(cli, ours))
    assert elsewhere.row(first).state == "running"
    desk.book.append(ours, {"type": "run_end", "outcome": "failed", "error": "No oven"})
    desk.book.append(ours, [start, {"type": "run_end", "outcome": "cancelled"}])

    elsewhere.load(export(cli, ours))

    assert sorted(history(elsewhere.book, first.session_id), key=repr) == sorted(
        history(desk.book, ours), key=repr
    )
    assert elsewhere.row(first).state == "cancelled"
    assert totals(elsewhere.book) == totals(desk.book)


def test_of_two_exports_of_a_session_in_one_file_the_later_is_read(cli, desk, elsewhere):
    earlier = export(cli, desk.load(*chat("one")).session_id)
    later = export(cli, desk.load(*chat("one", "two")).session_id)

    assert elsewhere.texts(elsewhere.load(earlier, later)) == ["one", "two"]
