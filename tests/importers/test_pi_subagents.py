"""A tool's result in pi can sum up the usage of subagents that have files of their own."""

import pytest

from minutebook.commands.counting import subagent_sums
from minutebook.importers.importer import Importer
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


def at(time, record):
    return record | {"timestamp": f"2026-03-0{time}:00Z"}


def delegating(**header):
    """The call is open from just before midnight until just after it."""
    call = [{"type": "toolCall", "id": "c", "name": "subagent", "arguments": {}}]
    asking = pi_said("assistant", "", "a1b2c3d4", None)
    asking["message"]["content"] = call
    summed = {"toolCallId": "c", "toolName": "subagent", "usage": {"input": 20, "output": 10}}
    result = pi_said("toolResult", "42", "e5f6a7b8", "a1b2c3d4", **summed)
    return [pi_header(**header), at("2T23:50", asking), at("3T00:10", result)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_collector_that_follows_a_subagent_elsewhere_counts_it_once(desk, order):
    child = [CHILD[0], at("2T23:55", CHILD[1]), at("3T00:05", CHILD[2])]
    resumed = at("3T08:00", pi_said("assistant", "again", "3", "2"))
    writes = [
        [(delegating()[:2], f"{NAME}.jsonl"), (delegating(), f"{NAME}.jsonl")],
        [(child[:2], "elsewhere/a.jsonl"), ([*child, resumed], "elsewhere/a.jsonl")],
    ]
    importer = Importer(desk.book, as_collector=True)

    for records, name in (it for file in writes[::order] for it in file):
        desk.load(*records, name=name, importer=importer)

    assert [it.input_tokens for it in desk.book.usage()] == [10 + 20 + 10]


@pytest.mark.parametrize("order", [1, -1])
def test_a_forks_copy_of_a_sum_does_not_count(desk, order):
    child = [CHILD[0], at("2T23:55", CHILD[1]), at("3T00:05", CHILD[2])]
    parent = desk.write(*delegating(), name=f"{NAME}.jsonl")
    desk.write(*child, name=f"{NAME}/r1/run-0/session.jsonl")
    header = {"id": "33333333-3333-4333-8333-333333333333", "parentSession": str(parent)}
    fork = desk.write(*delegating(**header, timestamp="2026-03-04T09:00:00Z"), name="fork.jsonl")

    desk.run(*[parent, fork][::order])

    assert [it.input_tokens for it in desk.book.usage()] == [30]


def test_a_sum_stays_withdrawn_when_its_file_is_imported_again_after_a_delete(desk):
    [parent, _] = desk.run(write_parent(desk), desk.write(*CHILD, name="elsewhere/a.jsonl"))
    desk.book.delete_session(parent.session_id)

    desk.run(write_parent(desk))

    assert [it.input_tokens for it in desk.book.usage()] == [30]


def test_a_reparse_matches_a_sum_and_a_subagent_that_were_imported_unmatched(desk, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(subagent_sums, "Pi", type("Other", (), {"harness": "other"}))
        reports = desk.run(write_parent(desk), desk.write(*CHILD, name="elsewhere/a.jsonl"))
    assert [it.input_tokens for it in desk.book.usage()] == [50]

    done = [desk.book.reparse_session(it.session_id) for it in reports * 2]

    assert [it.input_tokens for it in done] == [0, -20, 0, 0]
    assert [it.status for it in done] == ["unchanged", "corrected", "unchanged", "unchanged"]
    assert [it.input_tokens for it in desk.book.usage()] == [30]
