"""Once the signer has refused, everything that verifies says so until the log is mended."""

import shutil

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from minutebook import Client
from minutebook.domain.errors import VerificationFailed
from minutebook.store.proofs import checkpoints, refusals
from tests.api.calls import outcome, refused, user
from tests.audit.test_tampering import another_actor, flipped, rewriting, verify
from tests.console.conftest import Browser
from tests.processes import wait_until


def flip(admin, position=9):
    """Changes an event's content, or mends it if it was changed."""
    admin.change("contents", "sealed", position, flipped)


@pytest.fixture
def refusing(cli, admin):
    flip(admin)
    assert "At position 9" in cli("audit", "checkpoint", status=1).errors


def verification_calls(book, history, folder):
    return [
        book.checkpoint,
        book.verify_log,
        lambda: book.inclusion_proof(history.session, 2),
        lambda: book.inclusion_proof(history.session, 2, tree_size=40),
        lambda: book.consistency_proof(3, tree_size=40),
        lambda: book.export_bundle(history.session, folder / "bundle"),
        lambda: book.sign_matter("ab" * 32),
    ]


def test_every_call_names_the_position_until_the_row_is_put_back(
    cli, history, admin, refusing, tmp_path
):
    with Client() as book:
        for call in verification_calls(book, history, tmp_path):
            with refused("signing_refused", first="9", last="9"):
                call()
        assert "At position 9" in book.checkpoint(stored=True).refusal
        assert "At position 9" in book.server_info().signing_refusal
        book.append(history.session, [user("Still recorded")])
    assert "At position 9" in cli("audit", "key").errors
    assert "At position 9" in cli("info").output
    assert "At position 9" in cli("doctor", status=1).output
    assert "signing_refused" in cli("audit", "rotate-key", "--yes", status=1).errors

    flip(admin)

    assert "The signer had refused" in verify(cli, history).rows[0]["caveats"][-1]
    with Client() as book:
        for call in reversed(verification_calls(book, history, tmp_path)):
            call()
        assert book.checkpoint(stored=True).refusal is None
        [resumed] = book.read_log(types=["signing.resumed"]).events
    assert resumed.facts == {"first": 9, "last": 9}
    [caveat] = verify(cli, history).rows[0]["caveats"]
    assert "refused this log 1 time, most recently at position 9" in caveat


@pytest.mark.sqlite_only
def test_a_round_does_not_clear_a_refusal_that_was_made_while_it_ran(history, monkeypatch):
    post = checkpoints.post

    def after_a_refusal(database, state):
        refusals.keep(database, None, refusals.because_of(VerificationFailed.at(9, "it changed")))
        post(database, state)

    monkeypatch.setattr(checkpoints, "post", after_a_refusal)
    with Client() as book:
        book.append(history.session, [user("More")])

        assert "At position 9" in book.checkpoint().refusal


@pytest.mark.sqlite_only
def test_an_erasure_goes_ahead_and_says_why_it_has_no_proof(cli, history, admin, monkeypatch):
    admin.change("events", "leaf_hash", 9, flipped)
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")
    with Client() as book:
        erasure = book.erase_session(history.fork)

    assert (erasure.sessions, erasure.checkpoint) == (1, None)
    assert "At position 9" in cli("audit", "receipt", erasure.id).errors


@pytest.mark.parametrize("wiped", ["UPDATE signer SET refusal = NULL", "DELETE FROM signer", None])
def test_the_refusal_outlasts_the_loss_of_either_copy(history, admin, refusing, lower, wiped):
    lower(RECHECK_EVENTS=1)  # A round that began afresh would almost surely miss the change.
    if wiped:
        admin.sql(wiped)
    else:
        shutil.rmtree(admin.home / "checkpoints")

    with Client() as book, refused("signing_refused", first="9"):
        book.inclusion_proof(history.session, 2)

    [(refusal,)] = admin.sql("SELECT refusal FROM signer")
    assert "At position 9" in refusal


@pytest.mark.sqlite_only
def test_verifying_against_a_checkpoint_from_before_the_change_does_not_pass(cli, history, admin):
    with Client() as book:
        book.append(history.session, [user("Later")] * 5)
        book.checkpoint()
    rewriting(lambda it: it.change("events", "envelope", 43, another_actor))(admin)
    cli("audit", "checkpoint", status=1)

    [failure] = verify(cli, history, status=1).rows

    assert failure["code"] == "signing_refused"
    assert failure["first"] <= 43 <= failure["last"]


def test_a_gateway_with_no_key_is_loud_and_stays_in_service(
    history, admin, servers, cli, tmp_path, monkeypatch
):
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")
    server = servers("--roles", "gateway,projector", home=admin.home)
    web = Browser(server, server.token)
    assert web.get("/readyz").json() == {"status": "ok"}
    flip(admin)
    cli("audit", "rotate-key", "--yes", status=1)  # A signer in another process.

    wait_until(lambda: web.get("/readyz").json()["status"] == "degraded")

    for probe in map(web.get, ("/readyz", "/healthz")):
        assert probe.status_code == 200
        assert probe.json()["alarms"] == [{"code": "signing_refused", "first": 9, "last": 9}]
    with grpc.insecure_channel(server.grpc) as channel:

        def serves(name):
            request = health_pb2.HealthCheckRequest(service=name and f"minutebook.v1.{name}")
            answer = health_pb2_grpc.HealthStub(channel).Check(request)
            return answer.status == answer.SERVING

        wait_until(lambda: not serves("AuditService"))
        assert (serves(""), serves("SessionService")) == (True, True)
    assert 'role="alert">The signer refuses this log. At position 9' in web.get("/audit").text
    assert "minutebook_signing_refused 1.0" in web.get("/metrics").text
    with server.client() as book:
        book.append(history.session, [user("Still recorded")])
        outcomes = map(outcome, verification_calls(book, history, tmp_path))
        assert set(outcomes) == {"signing_refused"}


@pytest.mark.sqlite_only
def test_a_round_says_which_part_it_rehashed_and_a_whole_check_raises_the_alarm(
    cli, history, admin, lower, monkeypatch
):
    lower(RECHECK_EVENTS=10)
    monkeypatch.setattr("random.SystemRandom.getrandbits", lambda *_: -1)
    flip(admin, 35)

    with Client() as book:
        book.append(history.session, [user("New")])
        rounds = [[(it.first, it.last) for it in book.checkpoint().rehashed] for _ in range(3)]
        assert book.checkpoint(stored=True).rehashed == []
    assert rounds == [[(1, 10), (41, 41)], [(11, 20)], [(21, 30)]]
    assert "Only positions 1 to 10 were rehashed" in cli("audit", "checkpoint").errors

    with Client() as book:
        with refused("verification_failed", first="35"):
            book.verify_log()
        with refused("signing_refused", first="35"):
            book.checkpoint()


@pytest.mark.sqlite_only
def test_a_round_that_rehashed_everything_adds_no_caveat(cli, history):
    ran = cli("audit", "checkpoint", "--json")

    assert ran.rows[0]["rehashed"] == [{"first": 1, "last": 40}]
    assert cli("audit", "checkpoint").errors == ""


@pytest.mark.sqlite_only
def test_a_restore_ends_the_refusal(cli, history, admin, tmp_path):
    cli("store", "backup", tmp_path / "backup")
    with Client() as book:
        book.append(history.session, [user("Later")])
    flip(admin, 41)
    cli("audit", "checkpoint", status=1)
    admin.close()
    for file in admin.home.glob("log.db*"):
        file.unlink()

    cli("store", "restore", tmp_path / "backup")

    assert verify(cli, history).rows[0]["ok"]
    cli("doctor")
