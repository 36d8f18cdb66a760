"""Resuming through a server, and whose sessions a resumed file can be linked to."""

from uuid import uuid4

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


def test_a_file_reaches_nothing_of_someone_elses_session(tenant, new_tenant, tmp_path):
    ada, bob = tenant.client("ada"), tenant.client("bob")
    session = session_with(ada, user("Private"), assistant("Shared"))
    path = ada.resume_session(session, harness="claude-code").path
    shared = path.read_text().splitlines(keepends=True)[-1]

    with refused("session_not_found"):
        bob.resume_session(session, harness="pi")
    for book in (bob, tenant.client("root", "admin"), new_tenant().client("ada")):
        for named in (session, str(uuid4())):
            desk = Desk(book, tmp_path)
            report = desk.load(shared.replace(session, named).encode(), name=f"{uuid4()}.jsonl")

            assert (desk.row(report).parent_id, report.reason) == (None, "")
            assert desk.texts(report) == ["Shared"]


def test_an_admins_file_does_not_bring_back_what_its_owner_erased(tenant, tmp_path):
    ada, desk = tenant.client("ada"), Desk(tenant.client("root", "admin"), tmp_path)
    session = session_with(ada, user("Private"))
    resumed = desk.book.resume_session(session, harness="codex")
    go_on(resumed, "More", "Done")
    ada.erase_session(session)

    [report] = desk.run(resumed.path)

    assert desk.texts(report) == ["More", "Done"]
    assert b"Private" not in desk.original(report)
