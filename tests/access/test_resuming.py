"""Resuming through a server, and whose sessions a resumed file can be linked to."""

from uuid import uuid4

import pytest

from tests.access.conftest import audit_trail
from tests.api.calls import refused, texts
from tests.importers.desk import Desk
from tests.projections.entries import assistant, session_with, user
from tests.resuming.files import go_on


def test_the_export_is_audited_and_a_collector_brings_the_file_back_as_a_fork(tenant, tmp_path):
    ada, auditor = tenant.client("ada"), tenant.client("aud", "auditor")
    session = session_with(ada, user("Hi"), assistant("Hello"), user("Later"))
    resumed = ada.resume_session(session, at_version=3, harness="claude-code")
    go_on(resumed, "More", "Done")

    [report] = Desk(tenant.client("ada", "collector"), tmp_path).run(resumed.path)

    fork = ada.get_session(report.session_id)
    assert (fork.collected, fork.parent_id, fork.forked_at_version) == (True, session, 3)
    assert texts(ada, fork.id) == ["Hi", "Hello", "More", "Done"]
    [export] = audit_trail(auditor, types=["access.exported"])
    assert (export.facts["method"], export.facts["session_id"]) == ("ExportContext", session)


def test_a_collector_adopts_the_fork_that_its_person_imported(tenant, tmp_path):
    ada = tenant.client("ada")
    resumed = ada.resume_session(session_with(ada, user("Hi")), harness="pi")
    [own] = Desk(ada, tmp_path).run(resumed.path)
    go_on(resumed, "More", "Done")

    [collected] = Desk(tenant.client("ada", "collector"), tmp_path).run(resumed.path)

    assert collected.session_id == own.session_id
    assert texts(ada, own.session_id) == ["Hi", "More", "Done"]


@pytest.mark.parametrize("removal", [None, "redact", "erase_session", "delete_session"])
def test_someone_elses_session_is_like_a_missing_one(tenant, new_tenant, tmp_path, removal):
    ada, bob, stranger = tenant.client("ada"), tenant.client("bob"), new_tenant().client("ada")
    session = session_with(ada, user("Private"), assistant("Shared"))
    path = ada.resume_session(session, harness="claude-code").path
    shared = path.read_text().splitlines(keepends=True)[-1]
    if removal:
        getattr(ada, removal)(session, *[2] * (removal == "redact"))

    def imported(book, line):
        desk = Desk(book, tmp_path)
        report = desk.load(line.encode(), name=f"{uuid4()}.jsonl")
        return desk.row(report).parent_id, desk.texts(report), "someone else's" in report.reason

    with refused("session_not_found"):
        bob.resume_session(session, harness="pi")
    for line in (shared, shared.replace(session, str(uuid4()))):
        assert imported(bob, line) == (None, [], True)
        assert imported(stranger, line) == (None, ["Shared"], False)
        assert imported(bob, line.replace(ada.id, session)) == (None, ["Shared"], False)


@pytest.mark.parametrize("order", ["before", "after"])
def test_an_admins_file_keeps_nothing_that_its_owner_erases(tenant, tmp_path, order):
    ada, root = tenant.client("ada"), tenant.client("root", "admin")
    session = session_with(ada, user("Private"))
    resumed = root.resume_session(session, harness="codex")
    go_on(resumed, "More", "Done")
    if order == "before":
        Desk(tenant.client("root", "collector"), tmp_path).run(resumed.path)
    ada.erase_session(session)

    [report] = Desk(tenant.client("root", "collector"), tmp_path).run(resumed.path)

    assert Desk(root, tmp_path).texts(report) == ["More", "Done"]
    assert b"Private" not in Desk(root, tmp_path).original(report)


def test_telemetry_cannot_fork_someone_elses_session(tenant):
    ada = tenant.client("ada")
    resumed = ada.resume_session(session_with(ada, user("Private")), harness="codex")
    new = {"runtime": "otlp", "harness": "codex", "harness_session_id": resumed.harness_session_id}

    parents = [it.create_session(**new).parent_id for it in (ada, tenant.client("root", "admin"))]

    assert parents == [resumed.session_id, None]
