"""Importing a file that `sessions resume` wrote."""

import shutil

import pytest

from minutebook import Client
from minutebook.importers.importer import Importer
from tests.importers import records as r
from tests.importers.desk import Desk
from tests.projections.conftest import book  # noqa: F401
from tests.projections.entries import assistant, session_with, user
from tests.resuming.files import HARNESSES, append, go_on, history, lines, shown

on_sqlite = pytest.mark.sqlite_only


def spent(book):  # noqa: F811
    [total] = book.usage()
    return total.input_tokens, total.tool_calls, len(list(book.actions()))


def context(desk, report):
    return shown(desk.messages(report, "context"))


@pytest.mark.parametrize("harness", HARNESSES)
def test_the_file_joins_as_a_fork_that_counts_only_what_is_new(shop, desk, harness):
    resumed, (tokens, calls, actions) = shop.resume("a4", harness), spent(desk.book)
    before = shown(desk.book.transcript(shop.id, at_version=resumed.version))

    [untouched] = desk.run(resumed.path)
    row = desk.row(untouched)
    assert (row.relation, row.parent_id, row.forked_at_version) == (
        "fork",
        shop.id,
        resumed.version,
    )
    assert (row.message_count, row.title, row.harness) == (0, "Fix the cart.", harness)
    assert spent(desk.book) == (tokens, calls, actions)

    go_on(resumed, "Test it.", "Tested.")
    grown, again = desk.run(resumed.path) + desk.run(resumed.path)
    assert (grown.status, again.status, grown.session_id) == ("updated", "unchanged", row.id)
    assert shown(desk.messages(grown)) == context(desk, grown) == [*before, "Test it.", "Tested."]
    assert (desk.row(grown).message_count, desk.row(grown).usage.input_tokens) == (2, 10)
    assert spent(desk.book) == (tokens + 10, calls, actions)
    assert desk.book.reparse_session(row.id).status == "unchanged"


@on_sqlite
def test_a_fork_is_resumed_again_in_another_agent(shop, desk):
    session, said = shop.id, []
    tokens, *others = spent(desk.book)

    for harness in HARNESSES:
        resumed = desk.book.resume_session(session, harness=harness)
        go_on(resumed, *(turn := [f"Ask {harness}", f"{harness} answers"]))
        [report] = desk.run(resumed.path)
        assert desk.row(report).parent_id == session
        session, said = report.session_id, said + turn

    assert context(desk, report)[-7:] == history(resumed)[-7:] == ["Shipped.", *said]
    assert spent(desk.book) == (tokens + 30, *others)


@on_sqlite
def test_at_every_version_the_forks_context_is_what_the_agent_was_given(desk):
    calls = [{"type": "tool_call", "call_id": it, "name": "Bash"} for it in "ab"]
    results = [{"type": "tool_result", "call_id": it, "text": "done"} for it in "ab"]
    session = session_with(
        desk.book,
        user("Go"),
        {"role": "assistant", "id": "calls", "text": "Two calls", "parts": calls},
        *({"role": "tool", "parts": [it]} for it in results),
        {"type": "compaction", "id": "summary", "text": "So far", "keep_from": "calls"},
        *(user("Abandoned"), {"type": "rewind", "to": "summary"}),
        user("Unseen") | {"visibility": "transcript"},
        {"type": "output_chunk", "message_id": "streamed", "text": "Half a"},
    )

    for version in range(2, desk.book.get_session(session).version + 1):
        resumed = desk.book.resume_session(session, at_version=version, harness="pi")
        go_on(resumed, "Next", "Done")
        [report] = desk.run(resumed.path)

        assert context(desk, report) == history(resumed), version
        assert desk.row(report).forked_at_version == version


@on_sqlite
@pytest.mark.parametrize("harness", HARNESSES)
def test_the_agent_can_rewind_into_the_history(desk, harness):
    session = session_with(desk.book, user("a"), assistant("b"), user("c"), assistant("d"))
    resumed = desk.book.resume_session(session, harness=harness)
    if harness == "codex":
        append(resumed, r.event("thread_rolled_back", num_turns=1))

    go_on(resumed, "e", "f", after=-3)
    [report] = desk.run(resumed.path)

    assert context(desk, report) == ["a", "b", "e", "f"]
    assert desk.book.reparse_session(report.session_id).status == "unchanged"


@on_sqlite
def test_a_compaction_can_keep_messages_of_the_history(shop, desk):
    resumed = shop.resume(harness="pi")
    *_, kept, last = lines(resumed)
    append(
        resumed, r.pi("compaction", "c", last["id"], summary="So far", firstKeptEntryId=kept["id"])
    )

    [report] = desk.run(resumed.path)

    assert context(desk, report) == ["So far", "Now ship it.", "Shipped."]


@on_sqlite
def test_a_file_is_followed_copied_and_rewritten_without_repeating_anything(shop, desk, tmp_path):
    resumed, following = shop.resume(), Importer(desk.book)
    (tmp_path / "old").mkdir()
    older = shutil.copy(resumed.path, tmp_path / "old")
    for turn in ("1", "2"):
        desk.run(resumed.path, importer=following)
        go_on(resumed, f"Ask {turn}", f"Answer {turn}")
    desk.run(resumed.path, importer=following)
    resumed.path.write_bytes(b"\xef\xbb\xbf" + resumed.path.read_bytes().replace(b"\n", b"\r\n"))
    [rewritten] = desk.run(resumed.path)
    resumed.path.unlink()
    [copy] = desk.run(older)

    assert (rewritten.status, copy.status) == ("rewritten", "unchanged")
    assert context(desk, copy)[-5:] == ["Shipped.", "Ask 1", "Answer 1", "Ask 2", "Answer 2"]
    assert desk.row(copy).message_count == 4


@on_sqlite
def test_a_subagent_is_resumed_as_a_session_of_its_own_and_can_have_subagents(shop, desk):
    about = {"isSidechain": True, "agentId": "x"}
    child = desk.load(r.user("s", None, "Search.", **about), name="agent-x.jsonl")
    resumed = desk.book.resume_session(child.session_id)
    spawned = r.user("t", None, "Look.", **about, sessionId=resumed.harness_session_id)

    fork, new_child = desk.run(resumed.path, desk.write(spawned, name="new/agent-x.jsonl"))

    assert [it["isSidechain"] for it in lines(resumed)] == [False]
    assert (desk.row(fork).kind, desk.row(fork).parent_id) == ("main", child.session_id)
    assert desk.row(new_child).parent_id == fork.session_id


@on_sqlite
@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize("removal", ["erase", "redact"])
def test_importing_does_not_undo_a_removal_from_the_parent(shop, desk, removal, order):
    resumed = shop.resume("a1")
    append(resumed, {"type": "last-prompt", "lastPrompt": "Fix the cart.", "sessionId": "s"})
    go_on(resumed, "Test it.", "Tested.", after=-2)
    append(resumed, {"type": "api-request-blob", "message": {"content": "Fix the cart. <more>"}})
    if order == "after":
        desk.run(resumed.path)
    if removal == "erase":
        desk.book.erase_session(shop.id)
    else:
        desk.book.redact(shop.id, shop.version["u1"])

    [report] = desk.run(resumed.path)

    assert desk.texts(report) == ["Test it.", "Tested."]
    assert b"Fix the cart" not in desk.original(report)
    assert "Fix the cart" not in str([*desk.book.events(report.session_id), desk.row(report)])
    assert not list(desk.book.search("Fix the cart"))
    assert ("has been removed" in report.reason) == ((removal, order) == ("erase", "before"))


@on_sqlite
def test_deleting_the_parent_leaves_the_fork_whole(shop, desk):
    [report] = desk.run(shop.resume().path)

    desk.book.delete_session(shop.id)

    assert history(desk.book.resume_session(report.session_id))[1] == "thinks Look first."


@on_sqlite
def test_another_store_gets_the_history_from_the_file_and_counts_none_of_it(shop, tmp_path):
    resumed = shop.resume()
    go_on(resumed, "Test it.", "Tested.")

    with Client(home=tmp_path / "elsewhere") as elsewhere:
        desk = Desk(elsewhere, tmp_path)
        [report] = desk.run(resumed.path)

        assert (desk.row(report).parent_id, desk.row(report).message_count) == (None, 2)
        assert context(desk, report) == history(resumed)
        assert desk.original(report) == resumed.path.read_bytes()
        assert spent(elsewhere)[:2] == (10, 0)
        assert {it.inherited for it in elsewhere.actions()} == {True}


@on_sqlite
def test_a_version_that_a_restore_gave_to_another_event_is_not_forked(shop, desk):
    resumed = shop.resume()
    resumed.path.write_text(
        resumed.path.read_text().replace('"recorded_at":"20', '"recorded_at":"19')
    )

    [report] = desk.run(resumed.path)

    assert (desk.row(report).relation, context(desk, report)) == (None, history(resumed))


@on_sqlite
def test_a_session_that_exists_already_is_linked_and_gets_no_copy_of_the_history(shop, desk):
    resumed = shop.resume()
    go_on(resumed, "Test it.", "Tested.")
    begun = desk.book.create_session(
        key=f"claude-code:{resumed.harness_session_id}", runtime="otlp"
    )

    [report] = desk.run(resumed.path)

    assert (report.session_id, desk.row(report).parent_id) == (begun.id, shop.id)
    assert desk.texts(report) == ["Test it.", "Tested."]


@on_sqlite
def test_an_export_of_the_original_says_that_it_lacks_the_history(cli, shop, desk):
    resumed = shop.resume()
    written = resumed.path.stat().st_size
    go_on(resumed, "Test it.", "Tested.")
    [report] = desk.run(resumed.path)

    whole, part = (
        cli("sessions", "export", it, "--format", "original") for it in (shop.id, report.session_id)
    )

    assert (whole.errors, part.data) == ("", resumed.path.read_bytes()[written:])
    assert f"lacks {written:,} bytes" in part.errors
