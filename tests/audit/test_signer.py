import asyncio
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kafka import KafkaConsumer, TopicPartition

from minutebook import Client
from minutebook.domain import limits
from minutebook.host.settings import Settings
from minutebook.host.startup import signing
from minutebook.host.startup.stack import running
from minutebook.host.store import open_log
from minutebook.store.owner_directory import caller_for
from minutebook.store.proofs.checkpoints import Folder
from minutebook.wire.notes import PublicKey
from tests.api.calls import outcome, refused, user
from tests.audit.test_tampering import another_actor
from tests.http.web import Web
from tests.operating.conftest import run_sql
from tests.processes import wait_until


@pytest.fixture
def new_signer(history):
    log = open_log(settings := Settings.load())
    with closing(log.database):
        yield lambda: signing.signer(settings, log)


def test_a_server_for_the_home_signs_everything_committed_on_request(server, cli):
    with Client() as book:
        book.create_session()
    assert cli("audit", "checkpoint").output.splitlines()[1] == "2"
    assert cli("audit", "verify", "--json").rows[0]["unsigned_events"] == 0


def test_signers_take_turns_and_agree(history, new_signer):
    with Client() as book:
        book.append(history.session, [user("More")] * 100)
    with ThreadPoolExecutor(3) as threads:
        assert len(set(threads.map(lambda _: new_signer().sign().note, range(3)))) == 1


def test_what_the_signer_stores_is_rebuilt_if_damaged_and_never_believed(cli, history, admin):
    for damage in (
        ["DELETE FROM tree_nodes"],
        ["UPDATE tree_nodes SET hash = ?", bytes(32)],
        ["UPDATE signer SET checkpoint = 'spoiled'"],
    ):
        admin.sql(*damage)
        cli("audit", "verify")
        with Client() as book:
            signed = book.checkpoint()
            assert signed.note == history.checkpoint.read_text()
            proof = book.inclusion_proof(history.session, 3)
        proof.event.verify(signed.verified([PublicKey.parse(history.key)]))


def test_a_long_log_is_rechecked_in_stretches_and_a_refusal_lasts_until_it_is_mended(
    admin, new_signer, monkeypatch
):
    monkeypatch.setattr(limits, "RECHECK_EVENTS", limits.Limit("recheck_events", 8, ""))
    signer = new_signer()
    [signed] = {signer.sign().note for _ in range(5)}
    admin.change("events", "envelope", 20, another_actor)
    admin.recompute_leaves()

    assert [outcome(signer.sign) for _ in range(5)][-1] == "signing_refused"
    assert {outcome(new_signer().sign) for _ in range(3)} == {"signing_refused"}

    admin.change("events", "envelope", 20, lambda text: text.replace(b'"actor":"x', b'"actor":"'))
    admin.recompute_leaves()
    assert (signer.sign().note, signer.failure) == (signed, None)


def test_a_second_identity_is_never_made_or_accepted(cli, admin):
    (admin.home / "signing.key").unlink()
    shutil.rmtree(admin.home / "checkpoints")
    assert "signing_key_unavailable" in cli("audit", "checkpoint", status=1).errors
    assert not (admin.home / "signing.key").exists()

    (admin.home / "signing.key").write_text("ab" * 32)
    assert "signing_key_unavailable" in cli("audit", "checkpoint", status=1).errors


def test_the_folder_keeps_the_recent_checkpoints_and_ever_fewer_old_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "RECENT_CHECKPOINTS", limits.Limit("recent_checkpoints", 3, ""))
    folder = Folder(tmp_path / "checkpoints")
    for size in range(1024, 1200, 8):
        folder.add(size, "note", "key")

    assert [int(file.stem) for file in folder.files()] == [1024, 1088, 1152, 1176, 1184, 1192]


@pytest.mark.sqlite_only
def test_a_copied_store_goes_on_from_the_same_checkpoint(cli, history, database_url, monkeypatch):
    cli("store", "copy", "--to", database_url)
    monkeypatch.setenv("MINUTEBOOK_DATABASE_URL", database_url)
    with Client() as book:
        proof = book.inclusion_proof(history.session, 3)
        proof.event.verify(proof.checkpoint.verified([PublicKey.parse(history.key)]))
        assert book.checkpoint().note == history.checkpoint.read_text()


async def test_signing_goes_on_while_kafka_is_down(monkeypatch, caplog, exits):
    monkeypatch.setattr("minutebook.kafka.settings.BOOTSTRAP_MS", 200)
    silent = exits.enter_context(socket.socket())
    silent.bind(("127.0.0.1", 0))
    down = {"kafka_bootstrap": f"127.0.0.1:{silent.getsockname()[1]}", "checkpoint_seconds": 0.05}
    async with running(Settings.load(roles=["jobs"], **down)) as stack:
        await asyncio.to_thread(wait_until, lambda: "checkpoints_unpublished" in caplog.messages)
        await asyncio.to_thread(caller_for, stack.store.log, "default", "home", "second")
        await asyncio.to_thread(wait_until, lambda: "\n2\n" in stack.signer.latest)
        assert stack.problems() == []


def test_in_a_cluster_jobs_signs_and_publishes_and_a_gateway_with_no_key_serves(
    on_postgres, cli, database_url, kafka, topic, cluster_of, new_role, tmp_path
):
    role = new_role()
    cli("migrate", "--grant", role.name)
    cluster = cluster_of(database_url=role.at(database_url), kafka_topic=topic)
    book = cluster.client(cluster.start("gateway", signing_key_file=tmp_path / "absent"))
    book.create_session("Refund")
    with refused("not_signed_yet"):
        book.checkpoint()

    jobs = cluster.start("jobs", checkpoint_seconds=0.1, kafka_bootstrap=kafka.bootstrap)
    wait_until(lambda: outcome(book.checkpoint) != "not_signed_yet")
    signed = book.checkpoint()
    with closing(KafkaConsumer(bootstrap_servers=kafka.bootstrap)) as consumer:
        wait_until(lambda: f"{topic}.checkpoints" in consumer.topics())
        consumer.assign([TopicPartition(f"{topic}.checkpoints", 0)])
        consumer.seek_to_beginning()
        [[record]] = wait_until(lambda: consumer.poll(200)).values()
    assert record.value.decode() == signed.note

    run_sql(database_url, "DELETE FROM minutebook.contents")
    wait_until(lambda: outcome(book.checkpoint) == "signing_refused")
    assert wait_until(lambda: jobs.logged("signing_refused"))
    assert "minutebook_signer_failing 1.0" in Web(jobs).get("/metrics").text
    assert "signer: signing_refused" in Web(jobs).get("/readyz").text

    assert book.checkpoint(stored=True).note == signed.note
    assert not (tmp_path / "absent").exists()
