import json
import subprocess

import pytest

from minutebook.domain import errors, limits
from minutebook.store.log.committer import Committer
from tests.access.conftest import audit_trail
from tests.api.calls import refused, texts, user
from tests.processes import COMMAND
from tests.projections.entries import session_with

ACCESS = ["access.privileged_read", "access.exported", "access.denied"]


def test_an_event_names_its_actor_apart_from_its_owner(tenant):
    ada, runner = tenant.client("ada"), tenant.client("ci", "runner")
    session = runner.create_session(owner=ada.id)
    runner.append(session.id, user("on her behalf"), idempotency_key="k")
    ada.append(session.id, user("her own"), idempotency_key="k")
    assert [(e.owner, e.actor) for e in ada.events(session.id)] == [
        (ada.id, runner.id),
        (ada.id, runner.id),
        (ada.id, ada.id),
    ]
    assert [row.owner for row in ada.sessions()] == [ada.id]
    assert runner.list_sessions().total == 0


def test_reading_anothers_session_is_recorded_and_reading_ones_own_is_not(tenant):
    ada, auditor = tenant.client("ada"), tenant.client("audrey", "auditor")
    session = session_with(ada, user("Hello"))
    for book in (ada, auditor, auditor):
        assert texts(book, session) == ["Hello"]
    list(ada.transcript(session, export=True))

    found = audit_trail(auditor, session_id=session, types=ACCESS[:2])
    assert [(e.type, e.actor, e.facts["method"], e.facts["of_owner"]) for e in found] == [
        ("access.privileged_read", auditor.id, "GetTranscript", ada.id),
        ("access.exported", ada.id, "GetTranscript", ada.id),
        ("access.privileged_read", auditor.id, "ReadLog", "*"),
    ]
    assert found[0].facts["credential"] == auditor.issued.token.id


def test_an_auditor_lists_searches_and_watches_the_tenant(tenant):
    ada, bob, auditor = tenant.client("ada"), tenant.client("bob"), tenant.client("x", "auditor")
    sessions = [book.create_session("marmot", labels={"a": "b"}).id for book in (ada, bob)]
    assert {row.id for row in auditor.sessions(owner="*")} == set(sessions)
    assert [row.id for row in auditor.sessions(owner=bob.id, labels={"a": "b"})] == sessions[1:]
    assert [hit.session_id for hit in auditor.search("marmot", owner=ada.id)] == sessions[:1]
    assert next(auditor.watch(owner=bob.id)).event.stream_id == sessions[1]
    assert {row.id for row in auditor.sessions(owner="*", labels={"a": "b"})} == set(sessions)
    assert {hit.session_id for hit in auditor.search("marmot", owner="*")} == set(sessions)


def test_a_flood_of_refusals_is_not_a_flood_of_events(tenant):
    mallory, auditor = tenant.client("mallory"), tenant.client("audrey", "auditor")
    for _ in range(40):
        with refused("permission_denied"):
            mallory.create_token("mallory", "admin")
    denials = audit_trail(auditor, types=["access.denied"], actor=mallory.id)
    assert limits.RECORDED_DENIALS.value <= len(denials) < 20
    assert denials[0].facts["method"] == "CreateToken"


def test_a_privileged_read_that_cannot_be_recorded_is_not_answered(book, monkeypatch):
    async def full(*_):
        raise errors.StorageFull

    book.create_session()
    monkeypatch.setattr(Committer, "commit", full)
    assert book.list_sessions().total == 1
    with refused("storage_full"):
        book.list_sessions(owner="*")


def test_filtered_pages_together_are_the_filtered_log(book, monkeypatch):
    monkeypatch.setattr(limits, "SCANNED_EVENTS", limits.Limit("scanned_events", 3, ""))
    sessions = [book.create_session().id for _ in range(3)]
    for session in sessions * 4:
        book.append(session, user("x"), trace_id="ab" * 16)
    book.get_session(sessions[1])
    whole = audit_trail(book)
    since, until = whole[5].recorded_at, whole[12].recorded_at

    assert [e.position for e in whole] == list(range(1, len(whole) + 1))
    for filters, keeps in (
        ({"types": ["session.created"]}, lambda e: e.type == "session.created"),
        ({"since": since, "until": until}, lambda e: since <= e.recorded_at < until),
        ({"after_position": 9, "page_size": 2}, lambda e: e.position > 9),
        ({"actor": sessions[0]}, lambda e: False),
    ):
        assert audit_trail(book, **filters) == list(filter(keeps, whole)), filters
    about = [e for e in audit_trail(book, session_id=sessions[1]) if e.type.startswith("session.")]
    assert about == [e for e in whole if e.stream_id == sessions[1]]


@pytest.fixture
def as_admin(tenant, gateway, monkeypatch):
    monkeypatch.setenv("MINUTEBOOK_SERVER", gateway[0])
    monkeypatch.setenv("MINUTEBOOK_TOKEN", tenant.client("root", "admin").issued.secret)


@pytest.mark.usefixtures("as_admin")
def test_the_commands_go_from_a_token_to_its_trail(cli, tenant):
    secret = cli("tokens", "create", "ci", "--role", "runner", "--expires", "2h").output
    assert "ci, runner, expires" in cli("tokens", "list").output
    assert "is revoked" in cli("tokens", "revoke", secret).output
    assert "30m, 12h" in cli("tokens", "create", "x", "--expires", "soon", status=1).errors
    assert cli("whoami", "--json").rows[0]["subject"] == "root"

    ada = tenant.client("ada")
    session = ada.create_session("Hers").id
    assert "Hers" in cli("sessions", "list", "--owner", "ada").output
    cli("sessions", "export", session[:8], "--format", "markdown")
    rows = cli("audit", "log", "--actor", "root", "--session", session[:8], "--json").rows
    assert "access.exported" in [row["type"] for row in rows]
    assert "token.revoked" in cli("audit", "log", "--type", "token.revoked").output
    assert "owner_not_found" in cli("audit", "log", "--actor", "nobody", status=1).errors


@pytest.mark.usefixtures("as_admin")
def test_following_prints_each_new_event_as_a_line_of_json(tenant):
    command = [*COMMAND, "audit", "log", "--follow", "--json", "--type", "session.created"]
    ada = tenant.client("ada")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as following:
        try:
            for _ in range(2):
                session = ada.create_session("secret")
                row = json.loads(following.stdout.readline())
                assert (row["stream_id"], row["actor"], row["content"]) == (
                    session.id,
                    ada.id,
                    None,
                )
        finally:
            following.terminate()
    assert following.returncode == 0


def test_reading_anothers_erasure_is_recorded(tenant):
    ada, auditor = tenant.client("ada"), tenant.client("audrey", "auditor")
    erasure = ada.erase_session(ada.create_session().id)

    assert ada.erasure(erasure.id).id == auditor.erasure(erasure.id).id
    with refused("erasure_not_found"):
        tenant.client("bob").erasure(erasure.id)

    reads = audit_trail(auditor, types=["access.privileged_read"])
    assert [(e.actor, e.facts["of_owner"]) for e in reads if e.facts["method"] == "GetErasure"] == [
        (auditor.id, ada.id)
    ]


def test_a_runner_reads_anothers_session_by_id_and_not_by_key(tenant):
    ada, runner = tenant.client("ada"), tenant.client("ci", "runner")
    session = ada.create_session(key="k").id

    assert runner.get_session(session).id == session
    with refused("session_not_found"):
        runner.get_session(key="k")
    with refused("invalid_argument"):
        runner.get_session(key="k", owner=ada.id)
