"""Checkpoints, the ledger and backups in MinIO, and timestamps from Sigstore's authority."""

# ruff: noqa: F811, SIM118

import json
import os
import shutil
import socket
from base64 import b64decode
from contextlib import closing
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from unittest.mock import patch

import pytest

from minutebook import Client
from minutebook.wire.notes import SigningKey
from tests.anchors.authority import openssl
from tests.anchors.test_timestamps import run_manual
from tests.api.calls import user
from tests.audit.conftest import Administrator
from tests.audit.test_tampering import another_actor
from tests.interop.anchor_servers import Bucket, bucket, minio, timestamp_server  # noqa: F401
from tests.processes import wait_until

pytestmark = pytest.mark.interop


@pytest.fixture(autouse=True)
def _no_read_models(monkeypatch):
    monkeypatch.setenv("MINUTEBOOK_WRITE_ONLY", "true")


def anchored(*messages, erase=None):
    """Records a session, perhaps erases another, and has a checkpoint written to the bucket."""
    # An erasure waits for the read models to confirm it.
    with_models = {"MINUTEBOOK_WRITE_ONLY": "false"} if erase else {}
    with patch.dict(os.environ, with_models), Client() as book:
        session = book.create_session("Refund").id
        book.append(session, [user(text) for text in messages])
        if erase:
            book.erase_session(erase)
        wait_until(lambda: not book.checkpoint().missing_anchors)
        return session, book.checkpoint()


def state():
    with Client() as book:
        wait_until(lambda: book.checkpoint() and "time" not in book.anchors().anchors[0].problem)
        return book.anchors().anchors[0]


def lose_the_machine(home):
    """Only the two keys survive."""
    shutil.rmtree(home / "checkpoints")
    for file in home.glob("log.db*"):
        file.unlink()


def given_up(cli):
    """The positions that `verify` fails on, and still names once the restore is accepted."""
    [refused] = cli("--json", "audit", "verify", status=1).rows
    key = refused["problem"].partition("accept it with --key ")[2].split()[0]
    [row] = cli("--json", "audit", "verify", "--key", key).rows
    assert row["bucket"]["given_up"] == {"first": refused["first"], "last": refused["last"]}
    return refused["first"], refused["last"], row


def is_erased(session):
    with Client() as book:
        return "session.key_destroyed" in [it.type for it in book.events(session)]


def days_locked(bucket, key):
    about = bucket.s3.head_object(Bucket=bucket.name, Key=key)
    assert about["ObjectLockMode"] == "COMPLIANCE"
    return round((about["ObjectLockRetainUntilDate"] - datetime.now(UTC)) / timedelta(days=1))


def lock_by_default(bucket, days):
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": days}}
    lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
    bucket.s3.put_object_lock_configuration(Bucket=bucket.name, ObjectLockConfiguration=lock)


def test_sigstores_timestamps_reach_the_bucket_and_verify(
    timestamp_server, bucket, cli, home, tmp_path
):
    session, signed = anchored("Hello")
    trust = ["--key", signed.public_key, "--timestamp-roots", timestamp_server.roots]
    cli("audit", "bundle", session, "-o", tmp_path / "bundle")
    assert "existed by" in cli("audit", "verify-bundle", tmp_path / "bundle", *trust).output

    key = next(it for it in bucket.keys() if it.endswith(".tsr"))
    bucket.s3.download_file(bucket.name, key, tmp_path / "tsr")
    (tmp_path / "text").write_text(signed.note.partition("\n\n")[0] + "\n")
    files = ["-data", "text", "-in", "tsr", "-CAfile", timestamp_server.roots]
    files += ["-untrusted", timestamp_server.roots]
    assert openssl("ts", "-verify", *files, cwd=tmp_path) == b"Verification: OK\n"

    bucket.cover_everything()
    shutil.rmtree(home / "checkpoints")
    with closing(Administrator()) as admin:
        admin.sql("DELETE FROM timestamps")
    [row] = cli("--json", "audit", "verify", *trust).rows
    assert row["timestamped"] >= signed.size
    assert row["contradicted_times"] == row["caveats"] == []


def test_the_manuals_commands_run_and_lock_everything(bucket, cli):
    anchored("Hello", erase=anchored("Secret")[0])
    names = {"s3://evidence/minutebook": bucket.url, "s3://evidence/": f"s3://{bucket.name}/"}

    _, verified, recovered, backed_up = run_manual(cli, "operators/locked-storage.md", **names)

    assert f"matches the checkpoints in {bucket.url}" in verified
    assert "No event is known to be lost" in recovered
    assert "retire" in backed_up
    assert bucket.keys("ledger/")
    assert {days_locked(bucket, key) for key in bucket.keys()} == {365}


@pytest.mark.parametrize(
    ("fresh_store", "deed"), [("sqlite", "rewrite"), ("postgres", "cut")], indirect=["fresh_store"]
)
def test_an_operator_who_covers_the_bucket_is_still_caught(store, bucket, cli, deed):
    _, first = anchored("One")
    _, last = anchored("Two", "Three")
    with closing(Administrator()) as admin:
        if deed == "cut":
            admin.sql("DELETE FROM contents WHERE position = ?", last.size)
            admin.sql("DELETE FROM events WHERE position = ?", last.size)
        else:
            admin.change("events", "recorded_at", 1, lambda micros: micros - 1)
        admin.recompute_everything()
    shutil.rmtree(admin.home / "checkpoints")
    bucket.cover_everything()

    assert state().state == "refused"
    assert bucket.keys() == []
    cli("audit", "verify", "--without-bucket")
    assert cli("--json", "audit", "verify", status=1).rows[0]["code"] == "verification_failed"

    # A later checkpoint of the false history, put there by hand, does not hide the true ones.
    with Client() as book:
        book.append(book.create_session("Padding").id, [user("More"), user("More")])
        forged = book.checkpoint()
    root = b64decode(forged.root).hex()
    key = f"log/checkpoints/{forged.origin}/{forged.size:016}-{root}.1.checkpoint"
    bucket.s3.put_object(Bucket=bucket.name, Key=key, Body=forged.note.encode())
    [row] = cli("--json", "audit", "verify", status=1).rows
    expected = (first.size + 1, last.size) if deed == "cut" else (1, first.size)
    assert (row["first"], row["last"], bucket.url in row["problem"]) == (*expected, True)


def test_a_lost_machine_is_restored_from_the_bucket_alone(
    bucket, cli, home, database_url, monkeypatch
):
    secret, kept = anchored("Secret")
    cli("store", "backup", backup := f"{bucket.url}/backups/mon day+1")
    cli("audit", "rotate-key", "--yes")
    _, lost = anchored("Later", erase=secret)
    bucket.cover_everything()
    for key in (
        f"ledger/{9:019}-{9:019}.entry",
        f"checkpoints/{kept.origin}/{'0' * 15}2-{'0' * 64}.1.checkpoint",
    ):
        bucket.s3.put_object(Bucket=bucket.name, Key=f"log/{key}", Body=b"\xff stray")
    lose_the_machine(home)
    monkeypatch.setenv("MINUTEBOOK_DATABASE_URL", database_url)

    assert "does not exist" in cli("store", "restore", f"{backup}0", status=1).errors
    [restored] = cli("--json", "store", "restore", backup).rows

    assert (restored["last_signed"], restored["reapplied"]) == (lost.size, 2)
    assert is_erased(secret)
    _, after = anchored("After")
    first, last, row = given_up(cli)
    assert (first, last, row["bucket"]["size"]) == (kept.size + 1, lost.size, after.size)
    assert "did not sign: 1" in " ".join(row["caveats"])
    assert "exists already" in cli("store", "backup", backup, status=1).errors


def test_a_restore_repeats_no_erasure_that_the_logs_key_did_not_sign(bucket, cli, home, tmp_path):
    kept, _ = anchored("Keep this")
    secret, _ = anchored("Secret")
    cli("store", "backup", tmp_path / "backup")
    anchored("Later", erase=secret)
    for key in bucket.keys("ledger/"):
        data = bucket.s3.get_object(Bucket=bucket.name, Key=key)["Body"].read()
        if json.loads(data.split(b"\n")[0])["type"] == "session.key_destroyed":
            forged = data.replace(secret.encode(), kept.encode())
            name = f"{key.rpartition('-')[0]}-{99:019}.entry"
            bucket.s3.put_object(Bucket=bucket.name, Key=name, Body=forged)
    assert kept.encode() in forged
    cli("audit", "verify")
    lose_the_machine(home)

    cli("store", "restore", tmp_path / "backup")

    assert (is_erased(secret), is_erased(kept)) == (True, False)


def test_a_new_public_key_does_not_hide_the_checkpoints_that_are_still_locked(bucket, cli, home):
    with Client() as book:
        book.create_session("Refund")
    with pytest.MonkeyPatch.context() as without:
        without.delenv("MINUTEBOOK_CHECKPOINT_BUCKET")
        key = cli("audit", "key").output
    # Of all objects, this one's lock ends first. Here it never has one.
    place = {"Bucket": bucket.name, "Key": "log/public.key"}
    version = bucket.s3.put_object(**place, Body=key.encode())["VersionId"]
    _, signed = anchored("Hello")
    bucket.s3.delete_object(**place, VersionId=version)
    with closing(Administrator()) as admin:
        admin.change("events", "envelope", 2, another_actor)
        admin.recompute_everything()
    shutil.rmtree(home / "checkpoints")
    (home / "signing.key").write_text("11" * 32)
    other = SigningKey(signed.origin, b"\x11" * 32).public
    bucket.s3.put_object(**place, Body=str(other).encode())
    anchored("Business as usual")

    [row] = cli("--json", "audit", "verify", status=1).rows

    assert "covers other events" in row["problem"]


def test_a_rewritten_backup_is_not_restored(bucket, cli, home, tmp_path):
    anchored("Hello")
    with closing(Administrator()) as admin:
        admin.change("events", "recorded_at", 1, lambda micros: micros - 1)
        admin.recompute_everything()
    cli("store", "backup", tmp_path / "backup")
    lose_the_machine(home)

    assert "verification_failed" in cli("store", "restore", tmp_path / "backup", status=1).errors
    assert not (home / "log.db").exists()


def test_recover_finds_a_loss_that_the_folder_shares(bucket, cli, home, tmp_path):
    secret, _ = anchored("Secret")
    shutil.copytree(home, tmp_path / "snapshot")
    _, lost = anchored("Later", erase=secret)
    shutil.rmtree(home)
    shutil.copytree(tmp_path / "snapshot", home)
    bucket.cover_everything()

    assert "No event" in cli("store", "recover", "--without-bucket").output
    assert "1 session.key_destroyed" in cli("store", "recover", status=1).errors
    assert not list(home.glob("checkpoints/ledger/*.json"))
    [done] = cli("--json", "store", "recover", "--yes").rows

    assert (done["last_lost"], done["reapplied"]) == (lost.size, 1)
    assert is_erased(secret)
    assert state().state == "ok"
    assert "No event" in cli("store", "recover").output
    assert given_up(cli)[1] == lost.size


def test_recover_needs_no_folder_and_a_second_cut_is_not_excused(on_postgres, bucket, cli, home):
    def cut_the_last_event():
        _, signed = anchored("Hello")
        with closing(Administrator()) as admin:
            admin.sql("DELETE FROM contents WHERE position = ?", signed.size)
            admin.sql("DELETE FROM events WHERE position = ?", signed.size)
        shutil.rmtree(home / "checkpoints")
        return signed.size

    lost = cut_the_last_event()
    [done] = cli("--json", "store", "recover", "--yes").rows

    assert done["last_lost"] == lost
    assert state().state == "ok"
    assert given_up(cli)[1] == lost
    lost = cut_the_last_event()
    assert cli("--json", "audit", "verify", status=1).rows[0]["last"] == lost


def test_a_server_copies_the_ledger_between_checkpoints(bucket, servers, cli, home, monkeypatch):
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")
    monkeypatch.setenv("MINUTEBOOK_CHECKPOINT_SECONDS", "0")
    lock_by_default(bucket, 1000)
    server = servers()
    secret, signed = anchored("Secret")
    cli("store", "backup", f"{bucket.url}/backup")
    with Client() as book:
        book.delete_session(secret)

    entries = len(list(home.glob("checkpoints/ledger/*.json")))
    wait_until(lambda: len(bucket.keys("ledger/")) == entries > 0)

    assert len(bucket.keys("checkpoints/")) == 1
    assert (days_locked(bucket, "log/public.key"), days_locked(bucket, "log/backup")) == (1000, 30)
    server.stop()
    with closing(Administrator()) as admin:
        admin.change("events", "envelope", signed.size + 1, another_actor)
        admin.recompute_leaves()
    shutil.rmtree(home / "checkpoints")
    assert "the ledger in" in cli("audit", "verify", status=1).errors

    # A row that says that the loss was dealt with is not in the tree, so it excuses nothing.
    with closing(Administrator()) as admin:
        for key in bucket.keys("ledger/"):
            entry = bucket.s3.get_object(Bucket=bucket.name, Key=key)["Body"].read().split(b"\n")[0]
            columns = "kind, digest, position, recorded_at, body, settled"
            sql = f"INSERT INTO lost_events ({columns}) VALUES ('ledger', ?, 1, 1, ?, 1)"
            admin.sql(sql, sha256(entry).digest(), entry)
    assert "the ledger in" in cli("audit", "verify", status=1).errors


def test_a_bucket_without_object_lock_is_refused_loudly(minio, bucket, cli, monkeypatch):
    unlocked = Bucket(minio, locked=False)
    monkeypatch.setenv("MINUTEBOOK_CHECKPOINT_BUCKET", unlocked.url)

    assert state().state == "refused"
    assert "Object Lock" in cli("doctor", status=1).output
    for command in (["audit", "verify"], ["store", "recover"], ["store", "backup", unlocked.url]):
        assert "does not have Object Lock" in cli(*command, status=1).errors
    assert unlocked.keys() == []
    [row] = cli("--json", "store", "backup", f"{unlocked.url}/b", "--lock-days", 0).rows
    assert row["locked_until"] is None


def test_a_bucket_serves_one_log(bucket, cli, monkeypatch, tmp_path):
    anchored("Hello")
    held = bucket.keys()
    empty = cli("audit", "verify", "--bucket", f"{bucket.url}-typo", status=1).errors
    monkeypatch.setenv("MINUTEBOOK_HOME", str(tmp_path / "another"))

    assert "holds no checkpoint" in empty
    assert "another log" in state().problem
    assert "is not the one" in cli("audit", "verify", status=1).errors
    assert bucket.keys() == held


def test_a_silent_bucket_delays_nothing_else(bucket, cli, monkeypatch, lower):
    lower(ANCHOR_WAIT_SECONDS=0.2, BUCKET_SECONDS=0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MINUTEBOOK_S3_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with Client() as book:
            assert book.checkpoint().missing_anchors == [bucket.url]
            assert book.anchors().anchors[0].state == "away"

        assert "--without-bucket" in cli("audit", "verify", status=1).errors
