"""A long tool result is in a side file, which goes when its message does."""

from contextlib import closing

import pytest

from minutebook import Client
from tests.audit.conftest import Administrator
from tests.importers import records as r
from tests.importers.desk import Desk

NAMES = {"own", "childs", "by-call", "unclaimed"}
LONG = b" and on" * 100_000  # So each file is stored as a blob.


def result(name, **more):
    preview = f"<persisted-output>\nToo large. Full output saved to: /out/{name}.txt\n"
    return r.tool_result(name, None, f"call-{name}", preview, **more)


def imported(book, folder):
    """Imports the files, and returns the parent's id, the subagent's, and the files' statuses."""
    desk, child = Desk(book, folder), {"isSidechain": True, "agentId": "a1"}
    for name in NAMES:
        data = f"marmot {name}".encode() + LONG * (name == "childs")
        desk.write(data, name=f"{r.SESSION}/tool-results/{name}.txt")
    lines = result("childs", **child), r.tool_result("t", None, "by-call", "Cut short", **child)
    desk.write(*lines, name=f"{r.SESSION}/subagents/agent-a1.jsonl")
    reports = {it.path.stem: it for it in desk.run(desk.write(result("own")))}
    statuses = {name: reports[name].status for name in NAMES}
    return reports[r.SESSION].session_id, reports["agent-a1"].session_id, statuses


def kept(book, parent):
    files = [it for it in book.sources(parent) if it.side_file]
    names = {b"".join(book.read_source(parent, it)).split()[1].decode() for it in files}
    assert len(list(book.search("marmot"))) == len(names)
    return names


def first_result(book, session):
    return next(iter(book.transcript(session))).version


REMOVALS = {
    "erase the subagent": (lambda book, _, child: book.erase_session(child), {"childs", "by-call"}),
    "redact its result": (
        lambda book, _, child: book.redact(child, first_result(book, child)),
        {"childs"},
    ),
    "redact the parent's result": (
        lambda book, parent, _: book.redact(parent, first_result(book, parent)),
        {"own"},
    ),
    "redact a file": (
        lambda book, parent, _: book.redact(
            parent, next(it.version for it in book.sources(parent) if "unclaimed" in it.name)
        ),
        {"unclaimed"},
    ),
}


@pytest.mark.parametrize("how", REMOVALS)
def test_a_side_file_goes_with_its_message_and_no_import_brings_it_back(book, tmp_path, how):
    remove, gone = REMOVALS[how]
    parent, child, _ = imported(book, tmp_path)

    assert remove(book, parent, child).survivors == []

    assert kept(book, parent) == NAMES - gone
    statuses = imported(book, tmp_path)[2]
    assert statuses == {name: "skipped" if name in gone else "unchanged" for name in NAMES}
    assert kept(book, parent) == NAMES - gone


@pytest.mark.parametrize("how", ["erase the subagent", "redact its result"])
def test_a_restore_removes_a_subagents_side_files_again(cli, backup, lose_the_store, tmp_path, how):
    remove, gone = REMOVALS[how]
    with Client() as book:
        parent, child, _ = imported(book, tmp_path)
        cli("store", "backup", backup)
        remove(book, parent, child)
    lose_the_store()

    cli("store", "restore", backup)

    with Client() as book:
        assert kept(book, parent) == NAMES - gone
    cli("audit", "verify")


def test_the_upload_of_a_redacted_file_is_not_kept(book, tmp_path):
    parent, child, _ = imported(book, tmp_path)
    book.redact(child, first_result(book, child))

    imported(book, tmp_path)

    with closing(Administrator()) as admin:
        assert admin.sql("SELECT blob_id FROM blob_chunks WHERE stream_id = ?", parent) == []


def test_the_receipt_says_that_a_deleted_subagents_files_cannot_be_told(book, tmp_path):
    parent, child, _ = imported(book, tmp_path)
    book.delete_session(child)

    survivors = book.erase_session(child).survivors

    assert [(it.stream_id, it.reason) for it in survivors] == [(parent, "side_files")]
    assert kept(book, parent) == NAMES - {"by-call"}


def test_a_side_file_that_arrives_after_the_redaction_is_not_stored(book, tmp_path):
    desk = Desk(book, tmp_path)
    parent = desk.run(path := desk.write(result("own")))[0].session_id
    book.redact(parent, first_result(book, parent))
    desk.write(b"marmot own", name=f"{r.SESSION}/tool-results/own.txt")

    assert desk.run(path)[-1].status == "skipped"
    assert kept(book, parent) == set()


def test_redacting_a_file_spares_those_of_the_same_name_in_other_folders(book, tmp_path):
    desk = Desk(book, tmp_path)
    for name in ("one", "two"):
        desk.write(f"marmot {name}".encode(), name=f"{r.SESSION}/tool-results/{name}/page-1.txt")
    parent = desk.run(desk.write(result("own")))[0].session_id

    book.redact(parent, next(it.version for it in book.sources(parent) if "one/" in it.name))

    assert kept(book, parent) == {"two"}


@pytest.mark.parametrize("how", ["erase the subagent", "redact its result"])
def test_a_subagents_side_file_that_comes_after_the_erasure_is_kept_out(book, tmp_path, how):
    desk, line = Desk(book, tmp_path), result("childs", isSidechain=True, agentId="a1")
    desk.write(line, name=f"{r.SESSION}/subagents/agent-a1.jsonl")
    ids = {it.path.stem: it.session_id for it in desk.run(desk.write(result("own")))}

    assert REMOVALS[how][0](book, ids[r.SESSION], ids["agent-a1"]).survivors == []

    for name in ("own", "childs"):
        desk.write(f"marmot {name}".encode(), name=f"{r.SESSION}/tool-results/{name}.txt")
    statuses = {it.path.stem: it.status for it in desk.run(tmp_path / f"{r.SESSION}.jsonl")}
    assert (statuses["own"], statuses["childs"]) == ("imported", "skipped")
    assert kept(book, ids[r.SESSION]) == {"own"}
