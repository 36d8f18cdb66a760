"""Cosigning, the alarms, and what witnesses let `audit verify` catch."""

import os
import shutil
import time
from contextlib import closing
from pathlib import Path

import pytest

from minutebook import Client
from tests.anchors.witnesses import witnesses as witnesses
from tests.api.calls import user
from tests.audit.conftest import Administrator
from tests.http.web import Web
from tests.processes import wait_until
from tools.fixtures.rig import copy_the_log


@pytest.fixture(autouse=True)
def _no_read_models(monkeypatch):
    monkeypatch.setenv("MINUTEBOOK_WRITE_ONLY", "true")


class Log:
    """A log with one session, which its witnesses have been told of."""

    def __init__(self, cli, witnesses, folder):
        self.cli, self.witnesses, self.folder = cli, witnesses, folder
        self.home = Path(os.environ["MINUTEBOOK_HOME"])
        with Client() as book:
            self.session = book.create_session("Refund").id
        self.key = self.tell()
        self.trust = ["--key", self.key, "--policy", folder / "policy"]

    def tell(self):
        [told] = self.cli("audit", "witnesses", "--json").rows
        assert told["to_tell"] == ["w1", "w2", "w3"]
        assert told["public_key"].startswith(told["origin"] + "+")
        for witness in self.witnesses:
            witness.tell(told["origin"], told["public_key"])
        return told["public_key"]

    def grow(self, count, text="Hello"):
        with Client() as book:
            book.append(self.session, [user(text)] * count)
            return book.checkpoint()

    def verify(self, *more, status=0):
        return self.cli("audit", "verify", *self.trust, *more, "--json", status=status)

    def states(self):
        return [row["state"] for row in self.cli("audit", "anchors", "--json").rows]

    def copy(self):
        """Returns a function that puts the log and its checkpoint folder back as they are now."""
        put_back = copy_the_log(self.home, "", self.folder / "copy")
        shutil.copytree(self.home / "checkpoints", self.folder / "folder")

        def roll_back():
            put_back()
            shutil.rmtree(self.home / "checkpoints")
            shutil.copytree(self.folder / "folder", self.home / "checkpoints")

        return roll_back

    def restore(self, backup):
        for file in self.home.glob("log.db*"):
            file.unlink()
        assert "audit witnesses" in self.cli("store", "restore", backup).output


@pytest.fixture
def log(cli, witnesses, tmp_path):
    return Log(cli, witnesses, tmp_path)


def test_checkpoints_bundles_and_the_folder_carry_a_quorum(store, cli, log, tmp_path):
    log.grow(3)
    signed = log.grow(30)
    assert (signed.missing_anchors, signed.public_key) == ([], log.key)
    assert signed.note.count("\n— witness.example/") == 3
    in_folder = max((log.home / "checkpoints").glob("*.checkpoint")).read_text()
    assert sorted(in_folder.splitlines()) == sorted(signed.note.splitlines())

    [row] = log.verify().rows
    assert (row["witnessed"], row["newest"], row["caveats"]) == (signed.size, True, [])
    [row] = log.verify("--offline").rows
    assert (row["newest"], len(row["caveats"])) == (False, 1)

    cli("audit", "bundle", log.session, "-o", bundle := tmp_path / "bundle")
    named = [word for it in log.witnesses for word in ("--witness", it.key)]
    [row] = cli("audit", "verify-bundle", bundle, "--key", log.key, *named, "--json").rows
    assert row["witnesses"] == sorted(it.name for it in log.witnesses)


def test_a_witness_that_hangs_is_waited_for_once_and_catches_up_later(cli, log, lower, tmp_path):
    log.grow(1)
    log.witnesses[2].reply = 503, ""
    assert log.grow(1).missing_anchors == ["w3"]
    log.witnesses[2].awake.clear()
    lower(ANCHOR_WAIT_SECONDS=0.2)
    assert "not been accepted by w3;" in cli("audit", "checkpoint").errors
    assert log.states() == ["ok", "ok", "away"]

    lower(ANCHOR_WAIT_SECONDS=600, ANCHOR_SECONDS=600)
    cli("audit", "bundle", log.session, "-o", bundle := tmp_path / "bundle")
    cli("audit", "verify-bundle", bundle, *log.trust)
    named = [word for it in log.witnesses for word in ("--witness", it.key)]
    ran = cli("audit", "verify-bundle", bundle, "--key", log.key, *named, status=1)
    assert "lacks a quorum" in ran.errors
    cli("audit", "verify-bundle", bundle, "--key", log.key, *named, "--quorum", 2)

    log.witnesses[2].reply = None
    log.witnesses[2].awake.set()
    with Client() as book:
        wait_until(lambda: not book.checkpoint().missing_anchors)


def test_an_erasure_never_waits_for_a_witness_that_is_known_to_hang(log, lower, monkeypatch):
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")  # An erasure is confirmed by the read models.
    log.grow(1)
    log.witnesses[2].awake.clear()
    with closing(Administrator()) as admin:
        admin.sql("UPDATE anchors SET state = 'away', silent = 1, tried_at = 1 WHERE name = 'w3'")
    lower(ANCHOR_WAIT_SECONDS=600, ANCHOR_SECONDS=600)

    with Client() as book:
        assert book.erase_session(log.session).checkpoint.missing_anchors == ["w3"]


def test_a_witness_that_answers_too_late_is_not_waited_for_each_time(log, lower):
    lower(ANCHOR_WAIT_SECONDS=0)
    with Client() as book:
        book.checkpoint()
        wait_until(lambda: {it.state for it in book.anchors().anchors} == {"ok"})
        log.witnesses[2].awake.clear()
        lower(ANCHOR_WAIT_SECONDS=600, ANCHOR_SECONDS=600)
        book.append(log.session, [user("Hello")])

        assert "w3" in book.checkpoint().missing_anchors


def test_the_auditor_needs_an_answer_from_a_quorum(log):
    log.grow(1)
    log.witnesses[0].reply = 503, ""
    assert log.verify().rows[0]["newest"]
    text = log.grow(1).note.partition("\n\n")[0] + "\n"
    log.witnesses[1].reply = 200, log.witnesses[1].cosign(text, int(time.time()) - 3600)
    assert "Too few witnesses" in log.verify(status=1).errors
    log.verify("--offline")


def test_an_answer_that_is_no_cosignature_is_an_alarm_until_one_comes(log):
    log.grow(1)
    for replies in ([(200, "Welcome"), (409, "many"), (302, "")], [(503, "")] * 3):
        for witness, reply in zip(log.witnesses, replies, strict=True):
            witness.reply = reply
        assert "— witness" not in log.grow(1).note
        assert log.states() == ["refused"] * 3
    log.witnesses[0].reply = None
    assert log.grow(1).missing_anchors == ["w2", "w3"]


def test_a_cut_log_is_caught_however_far_it_has_grown_since(cli, log, tmp_path):
    before = log.grow(3).size
    roll_back = log.copy()
    after = log.grow(10).size
    roll_back()
    [row] = log.verify(status=1).rows
    assert (row["code"], row["first"], row["last"]) == ("verification_failed", before + 1, after)

    # The new history is shorter than the true one, then as long, and then longer.
    for problem in ("was cut", "different history", "different history"):
        (held := tmp_path / "held").write_text(log.grow(5, "Other").note)
        assert problem in cli("audit", "anchors").output
        [row] = log.verify(status=1).rows
        assert (row["code"], row["last"]) == ("verification_failed", after)
    assert "lacks a quorum" in log.verify("--checkpoint", held, "--offline", status=1).errors
    findings = cli("doctor", "--json", status=1).rows
    assert [it["check"] for it in findings if it["status"] == "failed"] == ["witness"] * 3


def test_a_restore_verifies_only_once_the_auditor_has_accepted_it(cli, log, lower, tmp_path):
    covered = log.grow(3).size
    with Client() as book:
        book.append(log.session, [user("Not signed")] * 2)
    cli("store", "backup", tmp_path / "backup")
    lost = log.grow(4).size
    log.restore(tmp_path / "backup")
    assert "began with a restore" in log.verify(status=1).errors

    lower(RECENT_CHECKPOINTS=1)
    new_key = log.tell()
    assert log.grow(1).public_key == log.key != new_key
    cli("audit", "bundle", log.session, "-o", bundle := tmp_path / "bundle")
    assert f"accept it with --key {new_key} " in log.verify(status=1).errors
    assert (
        "began with a restore" in cli("audit", "verify-bundle", bundle, *log.trust, status=1).errors
    )
    cli("audit", "verify-bundle", bundle, "--key", log.key)

    shutil.rmtree(log.home / "checkpoints")
    caveats = " ".join(log.verify("--key", new_key).rows[0]["caveats"])
    assert f"dropped positions {covered + 3} to {lost}, which w1 had cosigned" in caveats
    assert f"could have rewritten positions {covered + 1} to {covered + 2}," in caveats


def test_a_recovery_sets_a_cosigned_checkpoint_aside_and_signing_goes_on(cli, log, tmp_path):
    log.grow(1)
    put_back = copy_the_log(log.home, "", tmp_path / "copy")
    log.grow(4)
    put_back()
    assert "audit witnesses" in cli("store", "recover", "--yes").output
    new_key = log.tell()
    assert log.grow(1).missing_anchors == []
    assert log.verify("--key", new_key).rows[0]["newest"]


def test_a_recovered_log_verifies_although_it_kept_a_cosignature_of_what_it_lost(cli, log):
    kept, lost = log.grow(1).size, log.grow(4).size
    with closing(Administrator()) as admin:
        admin.sql("DELETE FROM contents WHERE position > ?", kept)
        admin.sql("DELETE FROM events WHERE position > ?", kept)
    cli("store", "recover", "--yes")
    new_key = log.tell()
    log.grow(1)

    caveats = " ".join(log.verify("--key", new_key).rows[0]["caveats"])

    assert f"dropped positions {kept + 1} to {lost}, which w1 had cosigned" in caveats
    assert "could have rewritten" not in caveats


def test_a_log_cannot_go_back_to_before_a_restore_that_the_auditor_accepted(cli, log, tmp_path):
    log.grow(1)
    roll_back = log.copy()
    cli("store", "backup", tmp_path / "backup")
    log.restore(tmp_path / "backup")
    new_key = log.tell()
    epoch = log.grow(5).origin[-32:]
    log.verify("--key", new_key)

    roll_back()

    assert "lacks the restore that you accepted" in log.verify("--key", new_key, status=1).errors
    with closing(Administrator()) as admin:
        admin.sql("INSERT INTO epochs VALUES (0, ?)", epoch)
    assert "lacks the restore that you accepted" in log.verify("--key", new_key, status=1).errors


def test_in_a_cluster_a_gateway_with_no_settings_serves_cosignatures_and_alarms(
    on_postgres, cli, database_url, cluster_of, new_role, witnesses, tmp_path, monkeypatch
):
    monkeypatch.delenv("MINUTEBOOK_WITNESS_POLICY_FILE")
    cli("migrate", "--grant", (role := new_role()).name)
    [lack] = [it for it in cli("doctor", "--json").rows if it["check"] == "anchors"]
    assert (lack["status"], "witness_policy_file" in lack["detail"]) == ("warning", True)

    cluster = cluster_of(database_url=role.at(database_url))
    book = cluster.client(gateway := cluster.start("gateway"))
    jobs = cluster.start("jobs", checkpoint_seconds=0.1, witness_policy_file=tmp_path / "policy")
    wait_until(lambda: [it.state for it in book.anchors().anchors] == ["refused"] * 3)
    assert jobs.logged("anchor_refused")
    for witness in witnesses[:2]:
        witness.tell(book.anchors().origin, book.anchors().public_key)
    book.create_session("Refund")
    wait_until(lambda: not book.checkpoint().unsigned_events)

    assert book.checkpoint().note.count("— witness") == 2
    metrics = Web(gateway).get("/metrics").text
    for name, value in (("w1", 0.0), ("w3", 1.0)):
        assert f'minutebook_anchor_refused{{anchor="{name}",kind="witness"}} {value}' in metrics
    assert Web(jobs).get("/readyz").status_code == 200


def test_recording_contacts_no_witness_and_a_dropped_policy_leaves_no_alarm(
    cli, log, witnesses, monkeypatch
):
    before = [it.requests for it in witnesses]
    with Client() as book:
        book.append(log.session, [user("Hello")])
    monkeypatch.delenv("MINUTEBOOK_WITNESS_POLICY_FILE")
    assert log.grow(1).missing_anchors == log.states() == []
    assert [it.requests for it in witnesses] == before


def test_faulty_options_and_settings_are_named(cli, log, tmp_path):
    key = log.witnesses[0].key
    for options, problem in [
        (["--quorum", 1], "needs at least one --witness"),
        (["--witness", key, "--quorum", 2], "from 1 to 1"),
        (["--witness", key, "--witness", key], "listed twice"),
        (["--witness", log.key], "not a witness's key"),
        (["--witness", key, "--policy", tmp_path / "policy"], "either --policy"),
        (["--policy", tmp_path / "absent"], "absent"),
    ]:
        assert problem in cli("audit", "verify", *options, status=1).errors
    (tmp_path / "policy").write_text(f"witness w1 {key}\nquorum w1\n")
    assert "no URL for the witness w1" in cli("doctor", status=1).output


def test_witnesses_learn_a_new_key_and_the_first_key_still_verifies(cli, log, tmp_path):
    log.grow(3)
    [rotated] = cli("audit", "rotate-key", "--yes", "--json").rows

    assert log.tell() == rotated["public_key"]
    told = cli("audit", "witnesses", "--json").rows[0]
    signed = log.grow(1)

    assert (told["retired_keys"], signed.missing_anchors) == ([log.key], [])
    [row] = log.verify().rows
    assert (row["witnessed"], row["newest"]) == (signed.size, True)
    cli("audit", "bundle", log.session, "-o", tmp_path / "bundle")
    cli("audit", "verify-bundle", tmp_path / "bundle", *log.trust)
