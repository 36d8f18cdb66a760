"""An operator with the database, the checkpoint folder and the signing key meets real anchors.

The auditor keeps no checkpoint. They have only the log's key, the witnesses' keys, the timestamp
authority's certificates and the bucket's address.
"""

import re
import shlex
import shutil
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from minutebook import Client
from minutebook.store.proofs.checkpoints import read_policy
from minutebook.wire.notes import PublicKey
from minutebook.wire.trust import Trust
from tests.anchors.witnesses import write_policy
from tests.api.calls import user
from tests.audit.conftest import Administrator
from tests.audit.test_tampering import another_actor
from tests.interop.anchor_servers import bucket, minio, timestamp_server  # noqa: F401
from tests.interop.litewitness import Litewitness
from tests.processes import wait_until

pytestmark = pytest.mark.interop
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _patient(monkeypatch, lower, tmp_path):
    monkeypatch.setenv("MINUTEBOOK_WRITE_ONLY", "true")
    monkeypatch.chdir(tmp_path)
    lower(ANCHOR_WAIT_SECONDS=60, ANCHOR_SECONDS=60)


@pytest.fixture
def witnesses(exits):
    return [exits.enter_context(Litewitness(name)) for name in ("one", "two")]


class Scene:
    """A log of 13 events that every anchor has. `early/` is its home when it had 8."""

    def __init__(self, cli, home, witnesses, bucket, timestamp_server, monkeypatch):  # noqa: F811
        self.cli, self.home, self.witnesses, self.bucket = cli, home, witnesses, bucket
        self._monkeypatch = monkeypatch
        policy = write_policy(Path("policy").absolute(), witnesses, "all")
        monkeypatch.setenv("MINUTEBOOK_WITNESS_POLICY_FILE", str(policy))
        with Client() as book:
            self.session = book.create_session("Refund").id
        self.key = self.tell_witnesses()
        self.record("Refund 40 euros.")
        shutil.copytree(home, "early")
        signed = self.record("I approve this refund.")
        assert (signed.size, signed.missing_anchors) == (13, [])
        self.by_witnesses = ["--policy", policy, "--without-bucket"]
        self.by_bucket = ["--bucket", bucket.url]
        self.by_time = ["--timestamp-roots", timestamp_server.roots, "--without-bucket"]

    def tell_witnesses(self):
        [told] = self.cli("audit", "witnesses", "--json").rows
        assert told["to_tell"] == ["w1", "w2"]
        for witness in self.witnesses:
            witness.tell(told["commands"])
        return told["public_key"]

    def record(self, text):
        with Client() as book:
            book.append(self.session, [user(text)] * 5)
            return book.checkpoint()

    def verify(self, *trusting, status=0):
        ran = self.cli("audit", "verify", "--key", self.key, *trusting, "--json", status=status)
        return ran.rows[0]

    def verify_bundle(self, name, status=0):
        trusting = ["--key", self.key, "--policy", "policy"]
        return self.cli("audit", "verify-bundle", name, *trusting, "--json", status=status).rows[0]

    def newest_in_bucket(self):
        key = max(it for it in self.bucket.keys() if it.endswith(".checkpoint"))  # noqa: SIM118
        return self.bucket.s3.get_object(Bucket=self.bucket.name, Key=key)["Body"].read().decode()

    def hide_from_the_bucket(self):
        """The operator removes what they can, and writes no more to it."""
        self.bucket.cover_everything()
        self._monkeypatch.delenv("MINUTEBOOK_CHECKPOINT_BUCKET")

    def rewrite(self, position):
        with closing(Administrator()) as operator:
            operator.change("events", "envelope", position, another_actor)
            operator.recompute_everything()
            for table in ("anchors", "anchor_receipts"):
                operator.sql(f"DELETE FROM {table}")
        shutil.rmtree(self.home / "checkpoints")

    def go_back(self):
        shutil.move(self.home, "true")
        shutil.copytree("early", self.home)


@pytest.fixture
def scene(cli, home, witnesses, bucket, timestamp_server, monkeypatch):  # noqa: F811
    return Scene(cli, home, witnesses, bucket, timestamp_server, monkeypatch)


def failure(row):
    return row["code"], row["first"], row["last"]


def test_a_rewritten_log_is_caught_even_when_it_is_passed_off_as_a_restore(cli, scene):
    honest = scene.verify("--policy", "policy", *scene.by_time[:2], *scene.by_bucket)
    assert (honest["witnessed"], honest["newest"], honest["caveats"]) == (13, True, [])

    scene.hide_from_the_bucket()
    scene.rewrite(position=10)
    assert (honest["timestamped"], scene.verify(*scene.by_time)["timestamped"]) == (13, 8)
    existed_by = datetime.fromisoformat(honest["existed_by"])
    wait_until(lambda: time.time() > existed_by.timestamp() + 1)  # Stamps are in whole seconds.
    with Client() as book:
        forged = book.checkpoint()
    assert (forged.size, forged.missing_anchors) == (13, ["w1", "w2"])
    assert scene.verify()["ok"], "the signing key alone must be enough to fool a plain check"

    assert failure(scene.verify(*scene.by_witnesses, status=1)) == ("verification_failed", 1, 13)
    assert failure(scene.verify(*scene.by_bucket, status=1)) == ("verification_failed", 1, 13)
    assert "different history" in cli("doctor", status=1).output
    # The authority stamps the forgery too, but only with the time at which it was made.
    assert datetime.fromisoformat(scene.verify(*scene.by_time)["existed_by"]) > existed_by

    cli("store", "backup", "backup")
    for file in scene.home.glob("log.db*"):
        file.unlink()
    assert "Signed events that are lost: none" in cli("store", "restore", "backup").output
    new_key = scene.tell_witnesses()
    assert scene.record("Nothing happened.").missing_anchors == []
    cli("audit", "bundle", scene.session, "-o", "bundle")

    assert "may have been rewritten" in scene.verify(*scene.by_witnesses, status=1)["problem"]
    assert "may have been rewritten" in scene.verify_bundle("bundle", status=1)["problem"]
    accepted = scene.verify(*scene.by_witnesses, "--key", new_key, status=1)
    assert failure(accepted) == ("verification_failed", 1, 13)
    assert failure(scene.verify(*scene.by_bucket, status=1)) == ("verification_failed", 1, 13)


def test_a_cut_log_is_caught_although_its_last_checkpoint_is_cosigned(cli, scene):
    scene.hide_from_the_bucket()
    scene.go_back()
    assert scene.verify(*scene.by_witnesses, "--offline")["witnessed"] == 8

    assert failure(scene.verify(*scene.by_witnesses, status=1)) == ("verification_failed", 9, 13)
    assert failure(scene.verify(*scene.by_bucket, status=1)) == ("verification_failed", 9, 13)
    with Client() as book:
        book.create_session("Business as usual")
        assert book.checkpoint().missing_anchors == ["w1", "w2"]
    assert "this log was cut" in cli("doctor", status=1).output


def test_a_cut_that_is_recorded_as_a_restore_fails_until_the_auditor_accepts_it(cli, scene):
    scene.go_back()
    cli("store", "backup", "backup")
    for file in scene.home.glob("log.db*"):
        file.unlink()
    cli("store", "restore", "backup")
    assert "no checkpoint since" in scene.verify(*scene.by_bucket, status=1)["problem"]
    new_key = scene.tell_witnesses()
    scene.record("Nothing happened.")

    assert "may have been rewritten" in scene.verify(*scene.by_witnesses, status=1)["problem"]
    refused = scene.verify(*scene.by_bucket, status=1)
    assert failure(refused) == ("verification_failed", 9, 13)
    assert f"accept it with --key {new_key} " in refused["problem"]
    accepted = scene.verify(*scene.by_bucket, "--policy", "policy", "--key", new_key)
    assert accepted["bucket"]["given_up"] == {"first": 9, "last": 13}
    assert "dropped positions 9 to 13, which w1 had cosigned" in " ".join(accepted["caveats"])


def test_of_two_auditors_who_are_shown_different_logs_the_second_finds_out(cli, scene):
    cli("audit", "bundle", scene.session, "-o", "first")
    assert scene.verify_bundle("first")["witnesses"] == ["w1", "w2"]
    assert scene.verify(*scene.by_witnesses)["newest"]

    scene.hide_from_the_bucket()
    scene.go_back()
    for _ in range(2):
        scene.record("I refuse this refund.")
    cli("audit", "bundle", scene.session, "-o", "second")
    cli("audit", "verify-bundle", "second", "--key", scene.key)

    assert "lacks a quorum" in scene.verify_bundle("second", status=1)["problem"]
    assert failure(scene.verify(*scene.by_witnesses, status=1))[:2] == ("verification_failed", 9)
    assert failure(scene.verify(*scene.by_bucket, status=1))[:2] == ("verification_failed", 1)


def test_the_operators_page_runs_with_a_witness_away(cli, home, witnesses, exits, monkeypatch):
    page = (ROOT / "docs/operators/anchors.md").read_text().partition("\n## Witnesses")[2]
    page, servers = page.partition("\n## ")[0], [*witnesses, exits.enter_context(Litewitness("3"))]
    for name, server in zip(("audit", "legal", "partner"), servers, strict=True):
        page = page.replace(f"{name.upper()}_KEY", server.key)
        page = page.replace(f"https://witness.{name}.example", server.url)
    servers[2].stop()
    with Client() as book:
        book.create_session("Refund")
    monkeypatch.chdir(home)
    printed = []

    for kind, text in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if kind == "python":
            exec(text, {"print": printed.append})
        elif kind != "sh":
            Path({"text": "witnesses.policy", "toml": "minutebook.toml"}[kind]).write_text(text)
        for line in text.splitlines() if kind == "sh" else ():
            command, _, file = line.partition(" > ")
            output = cli(*shlex.split(command)[1:]).output
            if file:
                Path(file).write_text(output)
            for witness in witnesses:
                witness.tell(re.findall(r"^  (witnessctl .+)", output, re.M))

    assert "is cosigned by witness.example/one, witness.example/two" in output
    assert printed[0].tzinfo
    states = {row["name"]: row["state"] for row in cli("audit", "anchors", "--json").rows}
    assert states == {"audit": "ok", "legal": "ok", "partner": "away"}


def test_witnesses_go_on_from_the_same_tree_once_they_are_told_a_new_key(cli, scene):
    cli("audit", "rotate-key", "--yes")
    [told] = cli("audit", "witnesses", "--json").rows
    assert (told["to_tell"], told["retired_keys"]) == (["w1", "w2"], [scene.key])
    for witness in scene.witnesses:
        witness.tell(told["commands"][1:])
    signed = scene.record("Signed by the second key.")

    row = scene.verify("--policy", "policy", *scene.by_bucket)
    assert (row["witnessed"], row["newest"], signed.missing_anchors) == (signed.size, True, [])
    assert row["bucket"]["size"] == signed.size

    # The bucket's copy carries the cosignatures and the handover, so it verifies on its own.
    with Client() as book:
        wait_until(lambda: book.checkpoint() and scene.newest_in_bucket().count("— witness") == 2)
    trust = Trust([PublicKey.parse(scene.key)], read_policy(Path("policy")))
    assert trust.check(scene.newest_in_bucket()).checkpoint.size == signed.size
