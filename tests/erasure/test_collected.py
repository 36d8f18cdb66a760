"""Retention, a restore and the command line keep a collected session on record too."""

import json
import shutil
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from minutebook import Client
from tests.api.calls import outcome, texts
from tests.erasure.conftest import in_home
from tests.importers import records
from tests.importers.desk import BUNDLED, Desk
from tests.processes import wait_until
from tests.projections.entries import session_with, user


@pytest.fixture
def serve(store, servers):
    """Starts a server, and returns it with clients for its admin, for Ada and for her collector."""
    with ExitStack() as exits:

        def start():
            server = servers(home=in_home())
            admin = exits.enter_context(server.client(latest=True))
            secrets = [admin.create_token("ada", role).secret for role in ("member", "collector")]
            own = [exits.enter_context(Client(server.grpc, it, latest=True)) for it in secrets]
            return server, admin, *own

        yield start


def test_retention_reaches_a_hidden_session_but_its_owner_cannot_hasten_it(serve, monkeypatch):
    monkeypatch.setenv("MINUTEBOOK_RETENTION", json.dumps({"main": {"max_count": 1}}))
    _, admin, ada, laptop = serve()
    older, newer = (session_with(laptop, user("marmot"), key=key) for key in "ab")
    ada.delete_session(older)
    own = ada.create_session().id

    cleanup = admin.start_cleanup(admin.plan_cleanup().plan_token)
    wait_until(lambda: admin.cleanup(cleanup.id).ended_at)

    assert {it.id for it in admin.sessions(owner="*")} == {newer, own}
    destroyed = admin.read_log(owner="*", types=["session.key_destroyed"]).events
    assert [it.stream_id for it in destroyed] == [older]


def test_what_retention_expired_comes_back_only_if_the_conversation_goes_on(
    serve, monkeypatch, tmp_path
):
    monkeypatch.setenv("MINUTEBOOK_RETENTION", json.dumps({"main": {"max_age_days": 1}}))
    _, admin, _, laptop = serve()
    desk, lines = Desk(laptop, tmp_path), records.chat("one", "two")
    document = tmp_path / "session-1.json"

    def collect(*later):
        said = [("one", records.TIME), *(("three", it) for it in later)]
        messages = [{"id": it, "type": "user", "content": it, "timestamp": at} for it, at in said]
        chat = {"sessionId": "g", "projectHash": "p", "startTime": records.TIME}
        document.write_text(json.dumps(chat | {"messages": messages}))
        more = (records.user("m2", "m1", "three", timestamp=it) for it in later)
        return desk.run(desk.write(*lines, *more), document)

    collect()
    desk.run(*BUNDLED.values())
    cleanup = admin.start_cleanup(admin.plan_cleanup().plan_token)
    wait_until(lambda: admin.cleanup(cleanup.id).ended_at)
    left = {it.id for it in admin.sessions(owner="*")}

    assert [it.reason for it in collect()] == ["its session was deleted"] * 2
    desk.run(*BUNDLED.values())
    assert {it.id for it in admin.sessions(owner="*")} == left
    resumed = collect(datetime.now(UTC).isoformat())
    assert sorted(texts(admin, it.session_id) for it in resumed) == [
        ["one", "three"],
        ["one", "two", "three"],
    ]


def test_a_restore_hides_again_and_destroys_only_what_an_admin_did(
    serve, cli, backup, lose_the_store, tmp_path
):
    server, admin, ada, laptop = serve()
    hidden, deleted, erased = (session_with(laptop, user(key), key=key) for key in "abc")
    adopted = Desk(ada, tmp_path).load(*records.chat("d")).session_id
    cli("audit", "checkpoint")
    cli("store", "backup", backup)
    Desk(laptop, tmp_path).load(*records.chat("d"))
    for session in (hidden, deleted, erased, adopted):
        ada.delete_session(session)
    admin.delete_session(deleted)
    admin.delete_session(session_with(laptop, user("newer than the backup"), key="f"))
    admin.erase_session(erased)
    ada.erase_session(ada.create_session(key="e").id)
    server.stop()

    lose_the_store()
    cli("store", "restore", backup)

    _, admin, ada, laptop = serve()
    assert {it.id: texts(admin, it.id) for it in admin.sessions(owner="*")} == {
        hidden: ["a"],
        adopted: ["d"],
    }
    assert list(ada.sessions()) == []
    assert laptop.create_session(key="a").id == hidden
    assert [outcome(laptop.create_session, key=key) == "session_erased" for key in "fbce"] == [
        True,
        True,
        True,
        False,
    ]


@pytest.mark.sqlite_only
def test_the_command_imports_with_a_collectors_token_and_says_what_is_hidden(
    serve, cli, monkeypatch, tmp_path
):
    _, admin, ada, _ = serve()
    shutil.copy(BUNDLED["pi"], tmp_path)
    Desk(ada, tmp_path).write(*records.chat("A run that never ends"))
    with monkeypatch.context() as patch:
        patch.setenv("MINUTEBOOK_TOKEN", admin.create_token("ada", "collector").secret)
        for _ in range(2):
            cli("import", *tmp_path.glob("*.jsonl"), "--label", "job=7")

    rows = list(ada.sessions())
    assert [(it.labels, it.state == "running") for it in rows] == [({"job": "7"}, False)] * 2
    ada.delete_session(rows[0].id)
    monkeypatch.setenv("COLUMNS", "200")
    assert cli("sessions", "list", "--owner", "*").output.count("(hidden by its owner)") == 1
