"""A tool's result in pi can sum up the usage of subagents that have files of their own."""

import pytest

from tests.importers.records import OTHER_SESSION, SESSION, pi_header, pi_said

NAME = f"2026-03-02T09-00-00-000Z_{SESSION}"
CHILD = [
    pi_header(id=OTHER_SESSION),
    pi_said("assistant", "counting", "1", None),
    pi_said("assistant", "forty-two", "2", "1"),
]


def write_parent(desk, tool="subagent", **more):
    summed = {"toolCallId": "c", "toolName": tool, "usage": {"input": 20, "output": 10}, **more}
    records = (
        pi_said("assistant", "asking", "1", None),
        pi_said("toolResult", "42", "2", "1", **summed),
    )
    return desk.write(pi_header(), *records, name=f"{NAME}.jsonl")


def write_child(desk):
    return desk.write(*CHILD, name=f"{NAME}/r1/run-0/session.jsonl")


@pytest.mark.parametrize("order", [1, -1])
def test_a_subagents_usage_counts_once_whichever_file_appears_first(desk, order):
    parent, child = [desk.run(write(desk))[0] for write in (write_parent, write_child)[::order]][
        ::order
    ]

    assert [desk.row(it).usage.input_tokens for it in (parent, child)] == [10, 20]
    assert desk.row(child).parent_id == parent.session_id


def test_naming_a_session_imports_its_subagents_but_not_their_copies(desk):
    write_child(desk)
    copy = {"recordType": "message", "role": "assistant", "message": CHILD[1]["message"]}
    desk.write(copy, name=f"{NAME}/subagent-artifacts/r1_worker_0_transcript.jsonl")

    reports = desk.run(write_parent(desk))

    assert sorted(it.status for it in reports) == ["imported", "imported", "skipped"]
    assert desk.totals()["input_tokens"] == 30


NAMES_A_FILE = {"details": {"results": [{"sessionFile": "/elsewhere/session.jsonl"}]}}


@pytest.mark.parametrize("more", [{}, NAMES_A_FILE])
def test_the_sum_counts_as_long_as_the_subagents_file_is_missing(desk, more):
    desk.run(write_parent(desk, **more))

    assert desk.totals()["input_tokens"] == 30


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("name", "more"),
    [(f"other/{NAME}/r1/run-0/session.jsonl", {}), ("elsewhere/session.jsonl", NAMES_A_FILE)],
)
def test_a_subagent_from_an_unrelated_folder_counts_once(desk, name, more, order):
    for path in [write_parent(desk, **more), desk.write(*CHILD, name=name)][::order]:
        desk.run(path)

    assert [it.input_tokens for it in desk.book.usage()] == [30]
    for row in desk.book.sessions():
        desk.book.reparse_session(row.id)
    assert sorted(row.usage.input_tokens for row in desk.book.sessions()) == [10, 20]


def test_an_unrelated_session_with_other_tokens_leaves_the_sum(desk):
    desk.run(write_parent(desk), desk.write(*CHILD[:2], name="elsewhere/session.jsonl"))

    assert desk.totals()["input_tokens"] == 40


def test_another_tools_usage_counts_beside_a_subagents(desk):
    write_child(desk)

    desk.run(write_parent(desk, "summarise_page"))

    assert desk.totals()["input_tokens"] == 50
