"""A question that was probably mistyped must not get an answer that reads as all clear."""

import pytest

from minutebook import Client

OWN = "only your own sessions"
QUESTIONS = [("usage",), ("search", "refund"), ("actions", "--file", ".env"), ("blame", "a.py")]


@pytest.fixture
def sign_in(server, cli, monkeypatch):
    def sign_in(role):
        token = cli("tokens", "create", role, "--role", role).output.strip()
        monkeypatch.setenv("MINUTEBOOK_TOKEN", token)

    return sign_in


def test_an_auditor_who_names_nobody_is_told_whose_sessions_were_read(cli, sign_in):
    assert OWN not in cli("usage").errors
    sign_in("auditor")

    for question in QUESTIONS:
        assert OWN in cli(*question).errors
        assert OWN not in cli(*question, "--owner", "*").errors
    refusal = cli("holds", "place", "--label", "a=b", "--reason", "Case 7", status=1).errors
    assert refusal.endswith("needs the role admin.\n")


def test_a_label_that_no_session_has_is_pointed_out(cli, home, tmp_path):
    with Client() as book:
        book.create_session(title="Refund 4411", labels={"customer": "acme"})

    for label, mistyped in (("customer=Acme", True), ("customer=acme", False)):
        export = cli("export", "--matter", tmp_path / str(mistyped), "--label", label)
        assert ("No session meets" in export.output) == mistyped
        hold = cli("holds", "place", "--label", label, "--reason", "Case 7")
        assert ("covers no session" in hold.errors) == mistyped
        cli("holds", "release", hold.output.split()[0])
        assert ("No session was left" in cli("erase-label", label, "--yes").errors) == mistyped


def test_a_label_with_a_colon_for_its_equals_sign_is_pointed_out(cli, home, tmp_path):
    (empty := tmp_path / "empty").mkdir()

    assert "KEY=VALUE" in cli("import", empty, "--label", "customer:acme").errors
    assert "KEY=VALUE" not in cli("import", empty, "--label", "job=ci:4411").errors
