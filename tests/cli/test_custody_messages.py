"""What the audit, erasure and retention commands accept and say."""

import json

import pytest

from minutebook import Client
from minutebook.cli.operations import status
from tests.projections.entries import session_with, user

SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "whitespace": lambda text: f"\n  {text} \n\n".encode(),
    "no last newline": lambda text: text.strip().encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_checkpoint_and_a_key_verify_however_they_were_saved(cli, tmp_path, how):
    for flags in ([], ["--json"]):
        for name in ("checkpoint", "key"):
            (tmp_path / name).write_bytes(SAVED[how](cli("audit", name, *flags).output))
        cli("audit", "verify", "--checkpoint", tmp_path / "checkpoint", "--key", tmp_path / "key")


def test_a_bundle_verifies_however_its_lines_end(cli, book, session, tmp_path):
    book.export_bundle(session, file := tmp_path / "bundle")
    text, key = file.read_text(), book.checkpoint().public_key
    pretty = "\n\n".join(json.dumps(json.loads(line), indent=2) for line in text.splitlines())
    for data in (
        (text + "\n \r\n").encode(),
        *(SAVED[how](it) for how in ("CRLF", "BOM") for it in (text, pretty)),
    ):
        file.write_bytes(data)
        cli("audit", "verify-bundle", file, "--key", key)
    file.write_text(text + "\n\nmore")
    assert "data follows" in cli("audit", "verify-bundle", file, "--key", key, status=1).errors


def test_a_bundle_is_said_to_hold_only_the_content_that_it_does(cli, book, session, tmp_path):
    fork = book.fork_session(session).id
    book.erase_session(session)

    erased, forked = (cli("audit", "bundle", s, "-o", tmp_path / s).output for s in (session, fork))

    assert ("holds the session's content" in erased, "is erased" in erased) == (False, True)
    assert ("holds the session's content" in forked, "ancestor" in forked) == (True, False)


def test_the_beginning_of_an_id_is_enough(cli, monkeypatch):
    monkeypatch.setenv("MINUTEBOOK_RETENTION", json.dumps({"main": {"max_count": 9}}))
    with Client() as book:
        token = book.create_token("ada").token
        erasure = book.erase_session(book.create_session(owner=token.principal.id).id)
        hold = book.place_hold("Matter 7", owner=token.principal.id)
        cleanup = book.start_cleanup(book.plan_cleanup().plan_token)

    for command, id_, missing in (
        ("tokens revoke", token.id, "token_not_found"),
        ("holds release", hold.id, "hold_not_found"),
        ("audit receipt", erasure.id, "erasure_not_found"),
        ("cleanup status", cleanup.id, "cleanup_not_found"),
        ("cleanup cancel", cleanup.id, "cleanup_not_found"),
    ):
        for wrong in ("", "zz"):
            assert missing in cli(*command.split(), wrong, status=1).errors
        assert id_ in cli(*command.split(), id_[:8].upper()).output


def test_a_beginning_that_two_ids_share_is_refused(cli, book):
    firsts = [book.create_token("ada").token.id[0] for _ in range(17)]
    said = cli("tokens", "revoke", max(firsts, key=firsts.count), status=1).errors
    assert ("ambiguous_id" in said, len(list(book.tokens()))) == (True, 17)


def test_a_person_who_is_only_partly_erased_is_said_to_be(cli, book):
    ada = book.create_token("ada").token.principal.id
    held, _ = (session_with(book, user("marmot"), owner=ada) for _ in range(2))
    hold = book.place_hold("Matter 7", session_id=held)

    first, *rest = cli("erase-person", "ada", "--yes").output.splitlines()

    assert ("is partial" in first, "complete" in first) == (True, False)
    assert {line.strip() for line in rest} == {
        f"{held} is under a legal hold",
        f"{hold.id} is a legal hold, and keeps its reason",
        f"{ada} is the person, who stays in the directory while any of their data is kept",
        "To finish, erase again once the holds are released; see 'minutebook holds list'.",
    }


def test_a_plan_with_no_policy_says_how_to_set_one(cli, monkeypatch):
    said = cli("cleanup", "plan").output
    assert ("no retention policy" in said, "restart" in said) == (True, True)
    monkeypatch.setenv("MINUTEBOOK_RETENTION", json.dumps({"main": {"max_count": 9}}))
    assert "0 sessions would be deleted" in cli("cleanup", "plan").output


def test_a_mistyped_event_type_is_refused(cli):
    for typed, meant in (("access.deined", "access.denied"), ("revoked", "token.revoked")):
        assert meant in cli("audit", "log", "--type", typed, status=1).errors


def test_a_key_file_that_is_missing_or_wrong_is_named(cli, tmp_path):
    cli("audit", "checkpoint")
    verify = ("audit", "verify", "--key", file := tmp_path / "log.pub")
    assert f"{file} is neither a file" in cli(*verify, status=1).errors
    file.write_text("something else")
    assert f"{file} does not hold" in cli(*verify, status=1).errors


def test_an_expiry_in_the_past_is_called_that(cli):
    said = cli("tokens", "create", "ada", "--expires", "2020-01-01", status=1).errors
    assert ("is in the past" in said, "never_expires" in said) == (True, False)


@pytest.mark.usefixtures("session")
def test_without_a_terminal_only_long_work_reports_progress(cli, tmp_path, monkeypatch):
    assert cli("store", "backup", tmp_path / "quick").errors == ""
    monkeypatch.setattr(status, "_QUIET_SECONDS", 0)
    assert "rows: " in cli("store", "backup", tmp_path / "slow").errors
