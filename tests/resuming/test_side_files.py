"""A preview of a long tool result leads to the whole result on the agent's machine too."""

from pathlib import Path

import pytest

from minutebook import Client
from minutebook.domain.session.side_files import path_in
from minutebook.importers.importer import Importer
from tests.importers import records as r
from tests.importers.desk import Desk
from tests.resuming.files import HARNESSES, entries, go_on

WHOLE = b"a marmot" + b" and on" * 100_000


def session_with_side_file(desk, saved_to, **about):
    preview = f"<persisted-output>\nToo large. Full output saved to: {saved_to}\n\nPreview: a"
    turn = [r.user("u", None, "Look.", **about), r.assistant("a", "u", r.tool_use("ls"), **about)]
    turn += [r.tool_result("r", "a", "ls", preview, **about)]
    desk.write(WHOLE, name=f"{r.SESSION}/tool-results/long.txt")
    if about:
        desk.write(*turn, name=f"{r.SESSION}/subagents/agent-x.jsonl")
    reports = desk.run(desk.write(*([r.user("p", None, "Delegate.")] if about else turn)))
    return [it.session_id for it in reports if it.path.suffix == ".jsonl"][-1]


def previewed(resumed):
    [result] = (it for each in entries(resumed.path) for it in each.parts if each.role == "tool")
    return Path(path_in(result))


@pytest.mark.parametrize("harness", HARNESSES)
def test_it_is_written_again_and_is_not_stored_with_the_fork(desk, harness):
    parent, following = session_with_side_file(desk, "C:\\gone\\long.txt"), Importer(desk.book)
    resumed = desk.book.resume_session(parent, harness=harness)
    for turn in "12":
        go_on(resumed, f"Ask {turn}", f"Answer {turn}")
        [fork] = desk.run(resumed.path, importer=following)

    assert previewed(resumed).read_bytes() == WHOLE
    assert previewed(desk.book.resume_session(fork.session_id)).read_bytes() == WHOLE
    assert not any(it.side_file for it in desk.book.sources(fork.session_id))


def test_a_subagents_comes_from_its_parent(desk):
    child = session_with_side_file(desk, "/gone/long.txt", isSidechain=True, agentId="x")
    assert previewed(desk.book.resume_session(child)).read_bytes() == WHOLE


def test_a_preview_whose_file_is_here_stays_as_it_is(desk):
    here = desk.folder / r.SESSION / "tool-results/long.txt"
    assert previewed(desk.book.resume_session(session_with_side_file(desk, here))) == here


def test_another_store_gets_it_with_the_history(desk, tmp_path):
    resumed = desk.book.resume_session(session_with_side_file(desk, "/gone/long.txt"))
    with Client(home=tmp_path / "elsewhere") as elsewhere:
        report, _ = Desk(elsewhere, tmp_path).run(resumed.path)
        assert previewed(elsewhere.resume_session(report.session_id)) == previewed(resumed)
        previewed(resumed).unlink()
        assert previewed(elsewhere.resume_session(report.session_id)).read_bytes() == WHOLE
