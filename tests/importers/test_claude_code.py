import pytest

from tests.importers.records import (
    OTHER_SESSION,
    SESSION,
    assistant,
    chat,
    claude,
    tool_result,
    tool_use,
    user,
)

CHILD = {"isSidechain": True, "agentId": "a1"}
CHILD_FILE = f"{SESSION}/subagents/agent-a1.jsonl"


def test_a_rewind_abandons_a_branch_whose_usage_still_counts(desk):
    report = desk.load(
        *chat("one", "two", "wrong", "undone"),
        user("u", "m1", "right"),
        assistant("a", "u", "done"),
    )

    assert [m.text for m in desk.messages(report) if m.abandoned] == ["wrong", "undone"]
    assert desk.texts(report, "branch") == ["one", "two", "right", "done"]
    assert desk.row(report).usage.output_tokens == 3


def test_parallel_calls_are_no_rewind(desk):
    report = desk.load(
        user("u", None, "go"),
        assistant("a1", "u", tool_use("c1"), response="r"),
        assistant("a2", "a1", tool_use("c2"), response="r"),
        tool_result("r2", "a2", "c2", "second"),
        tool_result("r1", "a1", "c1", "first"),
        assistant("a3", "r2", "done"),
    )

    assert desk.texts(report, "context") == ["go", "second", "first", "done"]
    assert not any(message.abandoned for message in desk.messages(report))


def test_a_response_on_several_lines_counts_once_at_its_largest(desk):
    report = desk.load(
        user("u", None, "go"),
        assistant("a1", "u", "first", response="r", tokens=2),
        assistant("a2", "a1", "second", response="r", tokens=90),
        assistant("a3", "a2", "third", response="r", tokens=3),
    )

    usage = desk.row(report).usage
    assert (usage.input_tokens, usage.output_tokens) == (10, 90)


def test_a_synthetic_message_has_no_model_and_no_usage(desk):
    report = desk.load(*chat("go"), assistant("a", "m0", "API error", model="<synthetic>"))

    assert (desk.row(report).model, desk.row(report).usage.output_tokens) == (None, 0)


def test_records_that_are_no_messages_still_link_the_chain(desk):
    report = desk.load(*chat("one"), claude("progress", "p", "m0"), assistant("a", "p", "two"))

    assert (desk.texts(report, "branch"), report.problems) == (["one", "two"], [])


def test_a_missing_parent_is_reported_and_hides_nothing(desk):
    one, two, _, four = chat("one", "two", "three", "four")

    report = desk.load(one, two, four)

    assert desk.texts(report, "branch") == ["one", "two", "four"]
    assert [(problem.line, problem.damaged) for problem in report.problems] == [(3, False)]


def test_file_order_wins_over_timestamps(desk):
    report = desk.load(*chat("one"), assistant("a", "m0", "two", timestamp="2020-01-01T00:00:00Z"))

    assert desk.texts(report) == ["one", "two"]


def test_compaction_shortens_the_context_and_not_the_transcript(desk):
    report = desk.load(
        *chat("one", "two"),
        claude("system", "b", None, subtype="compact_boundary", logicalParentUuid="m1"),
        user("s", "b", "summary", isCompactSummary=True),
        user("u", "s", "three"),
    )

    assert desk.texts(report, "branch") == ["one", "two", "summary", "three"]
    assert desk.texts(report, "context") == ["summary", "three"]


def test_compaction_keeps_its_preserved_segment(desk):
    kept = {"compactMetadata": {"preservedSegment": {"headUuid": "m1"}}}
    report = desk.load(
        *chat("one", "two"),
        claude("system", "b", None, subtype="compact_boundary", logicalParentUuid="m1", **kept),
        user("s", "b", "summary", isCompactSummary=True),
    )

    assert desk.texts(report, "context") == ["summary", "two"]


def test_interleaved_inline_sidechains_become_a_child_each(desk):
    report = desk.load(
        user("u", None, "go"),
        assistant("a1", "u", tool_use("c1", "Task", prompt="left"), response="r"),
        assistant("a2", "a1", tool_use("c2", "Task", prompt="right"), response="r"),
        user("l", None, "left", isSidechain=True),
        user("r", None, "right", isSidechain=True),
        assistant("ra", "r", "right done", isSidechain=True),
        assistant("la", "l", "left done", isSidechain=True),
    )

    children = {
        child.spawn_call_id: [message.text for message in desk.book.transcript(child.id)]
        for child in desk.book.sessions(parent_id=report.session_id)
    }
    assert children == {"c1": ["left", "left done"], "c2": ["right", "right done"]}
    assert desk.texts(report) == ["go"]


@pytest.mark.parametrize("name", [CHILD_FILE, "agent-a1.jsonl"])
@pytest.mark.parametrize("child_first", [True, False])
def test_a_subagent_file_finds_its_parent_in_either_order(desk, name, child_first):
    if not child_first:
        desk.load(*chat("go"))
    child = desk.load(user("c", None, "look", **CHILD), name=name)
    parent = desk.run(desk.write(*chat("go")))[0]

    assert (desk.row(child).kind, desk.row(child).parent_id) == ("subagent", parent.session_id)
    assert desk.texts(parent) == ["go"]


def test_a_subagents_meta_file_names_the_call_that_spawned_it(desk):
    desk.write({"toolUseId": "c9"}, name=CHILD_FILE.replace(".jsonl", ".meta.json"))

    child, _ = desk.run(desk.write(user("c", None, "look", **CHILD), name=CHILD_FILE))

    assert desk.row(child).spawn_call_id == "c9"


def test_usage_copied_into_a_resumed_file_counts_once(desk):
    first = desk.load(*chat("one", "two"))
    resumed = desk.load(
        *chat("one", "two"),
        user("u", "m1", "three", sessionId=OTHER_SESSION),
        assistant("a", "u", "four", tokens=50, sessionId=OTHER_SESSION),
        name=f"{OTHER_SESSION}.jsonl",
    )

    assert desk.texts(resumed) == ["one", "two", "three", "four"]
    assert [desk.row(report).usage.output_tokens for report in (first, resumed)] == [1, 50]


CUSTOM = {"type": "custom-title", "customTitle": "Chosen"}
GENERATED = {"type": "ai-title", "aiTitle": "Generated"}
SUMMARY = {"type": "summary", "summary": "Summarised", "leafUuid": "m1"}


@pytest.mark.parametrize(
    ("records", "title"),
    [
        ([CUSTOM, GENERATED, SUMMARY], "Chosen"),
        ([CUSTOM, CUSTOM | {"customTitle": "Chosen again"}], "Chosen again"),
        ([GENERATED, SUMMARY], "Generated"),
        ([SUMMARY], "Summarised"),
        ([SUMMARY | {"leafUuid": "in-another-file"}], "one"),
    ],
)
def test_a_title_is_chosen_else_generated_else_summarised_else_the_prompt(desk, records, title):
    assert desk.row(desk.load(*chat("one", "two"), *records)).title == title


@pytest.mark.parametrize(
    ("first", "title"),
    [
        ("<system-reminder>Be brief.</system-reminder>\nFix   it", "Fix it"),
        ("<ide_opened_file>a.py</ide_opened_file>Fix it", "Fix it"),
        ("<command-name>/review</command-name><command-args>12</command-args>", "/review 12"),
        ("<command-message>init</command-message><command-name>/init</command-name>", "/init"),
        ("<command-name>/clear</command-name>", "later"),
        ("<local-command-stdout>ok</local-command-stdout>", "later"),
        ("<bash-input>ls</bash-input>", "later"),
        ("[Request interrupted by user]", "later"),
    ],
)
def test_the_title_is_what_a_person_first_typed(desk, first, title):
    report = desk.load(
        user("m", None, "expansion", isMeta=True), user("u", "m", first), user("v", "u", "later")
    )

    assert desk.row(report).title == title
    assert first in desk.texts(report)


def test_a_todo_list_becomes_the_plan(desk):
    todos = tool_use("c", "TodoWrite", todos=[{"content": "Test", "status": "in_progress"}])

    [step] = desk.row(desk.load(*chat("go", todos))).plan

    assert (step.text, step.status) == ("Test", "in_progress")


def test_a_rewind_to_before_the_first_prompt_starts_the_branch_again(desk):
    report = desk.load(*chat("wrong", "undone"), user("u", None, "right"))

    assert desk.texts(report) == ["wrong", "undone", "right"]
    assert desk.texts(report, "branch") == ["right"]
