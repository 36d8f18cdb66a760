"""The collector against a real server that goes away, is restored, or refuses it."""

import asyncio
import json
import shutil
import signal
import stat
import subprocess

import pytest

from minutebook import Client, __version__
from minutebook.client import signing_in
from minutebook.connections.sign_in import Grant, Issuer
from minutebook.connections.sign_in import read as read_sign_in
from minutebook.connections.sign_in import save as save_sign_in
from minutebook.domain import errors
from minutebook.importers import importer
from minutebook.importers.collector import credential
from tests.identity.issuer import LocalIssuer
from tests.importers.records import OTHER_SESSION, chat, codex, event, said, user
from tests.processes import COMMAND

DAY = 86_400
LINES = chat("one", "two", "three", "four")
OTHER = {"name": f"{OTHER_SESSION}.jsonl"}


@pytest.fixture
def company(servers, tmp_path):
    return servers(home=tmp_path / "company")


@pytest.fixture
def ada(company, home):
    """A client with the token with which the laptop is signed in."""
    with Client(company.grpc, sign_in(company, home, "ada"), latest=True) as book:
        yield book


def sign_in(company, home, subject, role="member"):
    with company.client() as operator:
        token = operator.create_token(subject, role).secret
    settings = signing_in.settings_for(home, company.grpc, None)
    asyncio.run(signing_in.check_and_save(settings, Grant(token=token)))
    return token


def texts(book):
    return sorted([it.text for it in book.transcript(row.id)] for row in book.sessions())


def collector_tokens(company):
    with company.client() as operator:
        return [it for it in operator.tokens() if it.role == "collector"]


def test_it_imports_and_follows_with_a_token_that_reads_nothing(machine, ada, company, home):
    machine.write(*LINES[:2])
    machine.start().catch_up()
    machine.write(LINES[2])
    machine.run_until(lambda: texts(ada) == [["one", "two", "three"]], step_seconds=0)
    machine.catch_up()

    [row] = ada.fleet()
    assert (row.person, row.host, row.version, row.state) == ("ada", "mac", __version__, "idle")
    assert (row.files, row.backlog_files, bool(row.last_import_at)) == (1, 0, True)
    saved = home / "collector/credential.json"
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    with Client(company.grpc, json.loads(saved.read_text())["token"]) as book:
        assert book.identity().role == "collector"


def test_an_agents_folder_that_appears_later_is_followed(machine, ada):
    machine.start().catch_up()
    meta = codex("session_meta", id=OTHER_SESSION, cwd="/srv/shop")
    machine.write(meta, said("user", "hello"), name="rollout-1.jsonl", under=".codex/sessions/2026")

    machine.run_until(lambda: texts(ada) == [["hello"]])


def test_a_run_that_has_long_been_silent_is_ended(machine, ada):
    meta = codex("session_meta", id=OTHER_SESSION, cwd="/srv/shop")
    records = meta, event("task_started", turn_id="t1"), said("user", "hello")
    machine.write(*records, name="rollout-1.jsonl", under=".codex/sessions")

    machine.start().catch_up()

    assert [it.state for it in ada.sessions()] == ["cancelled"]


def test_a_session_that_its_owner_hides_is_still_collected(machine, ada, company):
    machine.write(*LINES[:2])
    machine.start().catch_up()
    ada.delete_session(session_id := next(ada.sessions()).id)

    machine.write(*LINES[2:])
    machine.catch_up()

    with company.client() as admin:
        assert [it.text for it in admin.transcript(session_id)] == ["one", "two", "three", "four"]
    assert (texts(ada), next(ada.fleet()).failed_files) == ([], 0)


def test_a_session_that_an_admin_deletes_stays_deleted_and_is_no_failure(machine, ada, company):
    machine.write(*LINES[:2])
    machine.start().catch_up()
    with company.client() as admin:
        admin.delete_session(next(ada.sessions()).id)

    machine.write(LINES[2])
    machine.catch_up()
    assert (machine.reports[-1].status, next(ada.fleet()).state) == ("skipped", "idle")
    machine.start().catch_up()
    assert machine.reports == []
    machine.write(LINES[3])
    machine.start().catch_up()

    assert texts(ada) == []


def test_two_machines_with_one_name_are_listed_apart(machine, ada, company, home):
    machine.start().catch_up()
    sign_in(company, home, "ada")
    machine.catch_up()
    assert len(list(ada.fleet())) == 1

    machine.stop()
    shutil.rmtree(home / "collector")
    machine.start().catch_up()

    assert [(it.host, it.version) for it in ada.fleet()] == [("mac", __version__)] * 2


def test_a_machine_that_the_fleet_has_no_room_for_still_collects(machine, servers, home, tmp_path):
    company = servers(home=tmp_path / "company", limits={"PERSON_COLLECTORS": 0})
    sign_in(company, home, "ada", "collector")
    machine.write(LINES[0])

    machine.start().catch_up()

    assert [it.status for it in machine.reports] == ["imported"]


def test_signing_in_to_another_server_sends_it_nothing(machine, ada, servers, home, tmp_path):
    machine.write(LINES[0])
    machine.start().catch_up()
    other = servers(home=tmp_path / "other")

    sign_in(other, home, "ada")
    machine.run(400, 400, 400)

    with other.client(latest=True) as admin:
        assert [*admin.sessions(owner="*"), *admin.fleet()] == []


def test_only_the_collectors_own_token_is_offered_for_otlp(machine, ada, company, cli, home):
    path = home / f"collector/otlp-{company.grpc}.json"
    credential.keep_given_token(ada.settings)
    assert not path.exists()

    machine.start().catch_up()

    token = json.loads(path.read_text())["Authorization"].removeprefix("Bearer ")
    with Client(company.grpc, token) as book:
        assert (book.identity().role, stat.S_IMODE(path.stat().st_mode)) == ("collector", 0o600)
    cli("logout")
    assert not path.exists()


@pytest.mark.parametrize("from_the_start", [True, False])
def test_it_outlasts_a_server_that_is_away_for_days(machine, ada, company, from_the_start, caplog):
    machine.write(*LINES[:2])
    machine.patience = 0.5
    if not from_the_start:
        machine.start().catch_up()
    company.stop(signal.SIGKILL)
    if from_the_start:
        machine.start()
    machine.write(*LINES[2:])
    machine.run(DAY, DAY)
    company.start()
    machine.catch_up()

    assert texts(ada) == [["one", "two", "three", "four"]]
    assert caplog.text.count("Trying again") == 1
    assert len(collector_tokens(company)) == 1


def test_a_restart_reads_only_the_files_that_changed(machine, ada):
    machine.write(*LINES[:2])
    grown = machine.write(user("a", None, "first"), **OTHER)
    machine.start().catch_up()
    machine.stop()
    machine.write(user("b", "a", "second"), **OTHER)

    machine.start().catch_up()

    assert [(it.path, it.status) for it in machine.reports] == [(grown, "updated")]


@pytest.mark.parametrize("is_restarted", [True, False])
@pytest.mark.parametrize("knows_the_token", [True, False])
def test_what_a_restored_server_lost_is_sent_again(
    machine, ada, company, tmp_path, is_restarted, knows_the_token
):
    machine.write(*LINES[:2])
    machine.start()
    if knows_the_token:
        machine.catch_up()
    company.stop()
    shutil.copytree(company.home, tmp_path / "snapshot")
    company.start()
    machine.write(*LINES[2:])
    machine.write(user("a", None, "other"), **OTHER)
    machine.catch_up()
    company.stop()
    shutil.rmtree(company.home)
    (tmp_path / "snapshot").rename(company.home)
    company.start()
    for _ in range(20):  # The log passes its old length, so its length tells nothing.
        ada.delete_session(ada.create_session().id)

    (machine.start() if is_restarted else machine).catch_up()

    assert texts(ada) == [["one", "two", "three", "four"], ["other"]]


def test_a_file_that_fails_is_reported_and_tried_again_and_holds_up_no_other(
    machine, ada, monkeypatch
):
    bad, read = machine.write(*LINES[:1]), importer.read_small_file
    machine.write(user("a", None, "other"), **OTHER)

    def crashing(found, *arguments):
        if found.path == bad:
            raise KeyError("the file's own text")
        return read(found, *arguments)

    monkeypatch.setattr(importer, "read_small_file", crashing)
    machine.start().catch_up()
    machine.run(3600, 3600)

    [row] = ada.fleet()
    assert (texts(ada), row.state, row.failures[0].path) == ([["other"]], "failing", str(bad))
    assert "own text" not in row.failures[0].reason
    assert [it.status for it in machine.reports].count("failed") == 1

    monkeypatch.setattr(importer, "read_small_file", read)
    machine.run(3600, 6)
    assert (texts(ada), next(ada.fleet()).state) == ([["one"], ["other"]], "idle")


def test_a_failed_file_that_is_removed_leaves_the_list(machine, ada):
    bad = machine.write(b"not zstd", name="a.jsonl.zst")
    machine.start().catch_up()
    assert next(ada.fleet()).failed_files == 1

    bad.unlink()
    machine.catch_up()

    assert next(ada.fleet()).failed_files == 0


def test_a_revoked_collector_stays_out_until_the_person_signs_in_again(machine, ada, company, home):
    machine.start().catch_up()
    with company.client() as operator:
        operator.revoke_token(collector_tokens(company)[0].id)
    company.stop()
    company.start()  # Now no gateway remembers the token.
    machine.write(LINES[0])
    machine.run(DAY, DAY, DAY)
    assert (texts(ada), collector_tokens(company)) == ([], [])

    sign_in(company, home, "ada")
    machine.catch_up()

    assert texts(ada) == [["one"]]


def test_after_a_logout_nothing_is_collected_anywhere(machine, ada, cli, home):
    machine.start().catch_up()
    cli("logout")
    machine.write(LINES[0])
    machine.run(400, 400, 400)

    assert texts(ada) == []
    assert not (home / "log.db").exists()
    assert not (home / "collector/credential.json").exists()


def test_a_collectors_token_from_an_admin_is_used_as_it_is(machine, company, home):
    machine.write(LINES[0])
    machine.start(needs_server=True).run(0, 400)
    sign_in(company, home, "ada", "collector")
    machine.catch_up()

    assert [it.status for it in machine.reports] == ["imported"]
    assert len(collector_tokens(company)) == 1


def test_without_a_server_it_collects_into_the_home(machine, book):
    machine.write(*LINES[:2])
    machine.start().catch_up()

    assert texts(book) == [["one", "two"]]


def test_one_runs_at_a_time_and_a_kill_loses_nothing(machine, ada):
    machine.write(*LINES[:2])
    with subprocess.Popen([*COMMAND, "collect", "--json"], stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["status"] == "imported"
            with pytest.raises(errors.Misconfigured, match="already running"):
                machine.start()
            machine.write(LINES[2])
        finally:
            process.kill()
    machine.write(LINES[3])

    machine.start().catch_up()

    assert texts(ada) == [["one", "two", "three", "four"]]


def test_import_follow_waits_for_a_server_for_as_long_as_it_takes(machine, ada, company):
    path = machine.write(*LINES[:2])
    company.stop()
    impatient = (
        "from minutebook import Client; from minutebook.cli.main import main\n"
        "Client.__init__.__kwdefaults__['timeout_seconds'] = 0.5; main()"
    )
    command = [COMMAND[0], "-c", impatient, "import", "--follow", "--json", path.parent]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert any(b"Trying again" in line for line in process.stderr)
            company.start()
            assert json.loads(process.stdout.readline())["status"] == "imported"
        finally:
            process.terminate()

    assert (process.returncode, texts(ada)) == (0, [["one", "two"]])


def test_it_says_at_once_that_the_server_is_away(machine, ada, company):
    company.stop()

    with subprocess.Popen([*COMMAND, "collect"], stderr=subprocess.PIPE, text=True) as process:
        try:
            said = [process.stderr.readline() for _ in range(2)]
        finally:
            process.kill()

    assert said[1] == f"Waiting for the server at {company.grpc} (nothing listens there).\n"


def test_it_renews_with_the_oidc_sign_in_and_warns_once_the_issuer_refuses(
    machine, servers, home, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(credential, "_RENEWAL_PAUSE_SECONDS", 0)
    with LocalIssuer() as issuer:
        monkeypatch.setenv("MINUTEBOOK_OIDC", json.dumps([issuer.settings(tenant="default")]))
        company = servers(home=tmp_path / "company", limits={"OIDC_COLLECTOR_DAYS": 10 / DAY})
        renewing = Issuer(client_id="cli", token_url=f"{issuer.url}/token")
        grant = Grant(token=issuer.token(), issuer=renewing, refresh_token="first")
        issuer.refresh_tokens.add("first")
        settings = signing_in.settings_for(home, company.grpc, None)
        asyncio.run(signing_in.check_and_save(settings, grant))
        machine.start().catch_up()
        [first] = collector_tokens(company)

        machine.run_until(
            lambda: collector_tokens(company)[0].expires_at > first.expires_at, step_seconds=61
        )
        issuer.refresh_tokens.clear()
        saved = read_sign_in(home)
        save_sign_in(home, saved.changed({"grant": saved.grant.changed({"renew_at": 0})}))
        machine.run_until(lambda: "Your sign-in has ended" in caplog.text, step_seconds=61)

    assert "Collecting stops at" in caplog.text
    assert [it.id for it in collector_tokens(company)] == [first.id]
