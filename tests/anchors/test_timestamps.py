import json
import re
import shlex
import subprocess
from base64 import b64encode
from codecs import BOM_UTF8
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from minutebook import Client
from minutebook.host.settings import Settings
from minutebook.host.store import log_database
from minutebook.store.proofs import timestamps
from minutebook.store.proofs.time_check import report_on
from minutebook.wire.notes import Checkpoint, PublicKey
from minutebook.wire.timestamps import Stamp, certificates_in, verified
from minutebook.wire.trust import Trust
from tests.anchors.authority import Authority, authority, openssl  # noqa: F401
from tests.api.calls import refused, user
from tests.audit.conftest import Administrator

CHECKPOINT = Checkpoint("minutebook/" + "0" * 32, 7, bytes(32))
NOON = datetime(2026, 5, 1, 12, tzinfo=UTC)


@pytest.fixture
def tsa(request, monkeypatch):
    monkeypatch.setenv("MINUTEBOOK_WRITE_ONLY", "true")
    return request.getfixturevalue("authority")


def stamped_session(*texts):
    with Client() as book:
        session = book.create_session("Refund").id
        book.append(session, [user(text) for text in texts])
        return session, book.checkpoint()


def run_manual(cli, page, **replaced):
    """Runs the shell examples of a page in the current folder, and returns what each printed."""
    text, outputs = (Path(__file__).parents[2] / "docs" / page).read_text(), []
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
        for old, new in replaced.items():
            line = line.replace(old, new)
        command, _, target = line.partition(" > ")
        program, *arguments = shlex.split(command)
        if program == "minutebook":
            outputs.append(cli(*arguments).output)
        else:
            outputs.append(subprocess.check_output([program, *arguments], text=True))
        if target:
            Path(target).write_text(outputs[-1])
    return outputs


def test_the_manuals_commands_prove_when_events_existed(tsa, cli, tmp_path, monkeypatch):
    session, signed = stamped_session("Hello")
    monkeypatch.chdir(tmp_path)
    Path("tsa-roots.pem").write_bytes(tsa.roots.read_bytes())

    *_, of_log, _, of_bundle, _, of_openssl = run_manual(cli, "auditors/timestamps.md", ID=session)

    assert f"The events up to position {signed.size} existed by" in of_log
    assert "existed by" in of_bundle
    assert of_openssl == "Verification: OK\n"


def test_nothing_is_said_about_time_without_the_verifiers_own_roots(tsa, cli, tmp_path, configure):
    configure(timestamp_roots_file=tsa.roots)
    session, signed = stamped_session("Hello")
    cli("audit", "bundle", session, "-o", tmp_path / "bundle")
    stranger = Authority(tmp_path / "stranger").roots

    for command in (["verify"], ["verify-bundle", tmp_path / "bundle"]):
        command = ["audit", *command, "--key", signed.public_key]
        assert "existed" not in cli(*command).output + cli("--json", *command).output
        refusal = cli(*command, "--timestamp-roots", stranger, status=1).errors
        assert "checkpoint_untrusted" in refusal
        both = ["--timestamp-roots", stranger, "--timestamp-roots", tsa.roots]
        assert cli("--json", *command, *both).rows[0]["existed_by"]


def test_a_matter_from_a_server_is_dated_by_its_newest_bundle(
    tsa, servers, cli, tmp_path, monkeypatch
):
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")
    servers()
    with Client() as book:
        for title in ("One", "Two"):
            book.create_session(title, labels={"customer": "acme"})
            signed = book.checkpoint()
        book.export_matter(matter := tmp_path / "matter", labels={"customer": "acme"})
    trust = ["--key", signed.public_key, "--timestamp-roots", tsa.roots]

    [row] = cli("--json", "audit", "verify-matter", matter, *trust).rows

    each = [cli("--json", "audit", "verify-bundle", it, *trust) for it in matter.glob("bundles/*")]
    assert row["existed_by"] == max(it.rows[0]["existed_by"] for it in each)
    assert (
        "existed by" in cli("audit", "show-bundle", next(matter.glob("bundles/*")), *trust).output
    )


def test_the_sdk_checks_a_checkpoints_time(tsa):
    before = datetime.now(UTC)
    _, signed = stamped_session("Hello")
    keys = Trust([PublicKey.parse(signed.public_key)])
    trust = Trust(keys.keys, timestamp_roots=certificates_in(tsa.roots.read_bytes()))

    assert before <= signed.verdict(trust).existed_by <= datetime.now(UTC) + timedelta(seconds=1)
    assert signed.verdict(keys).existed_by is None
    with refused("checkpoint_untrusted"):
        signed.changed({"timestamp": None}).verified(trust)


def test_a_bundle_carries_the_first_timestamp_of_its_events(store, tsa, cli, tmp_path):
    _, too_early = stamped_session("Another session")
    session, first = stamped_session("Hello")
    stamped_session("Later")
    cli("audit", "bundle", session, "-o", path := tmp_path / "bundle")
    opening, *rest = path.read_text().splitlines(keepends=True)
    header = json.loads(opening)["bundle"]
    earliest, own = header["timestamps"]

    def verify(*kept, status):
        path.write_text(
            json.dumps({"bundle": header | {"timestamps": kept}}) + "\n" + "".join(rest)
        )
        trust = ["--key", first.public_key, "--timestamp-roots", tsa.roots]
        cli("audit", "verify-bundle", path, *trust, status=status)

    assert earliest["size"] == first.size < own["size"]
    verify(earliest, status=0)
    verify(own, status=0)
    verify(status=1)
    verify(earliest | {"hashes": earliest["hashes"][1:]}, status=1)
    verify(own | {"response": earliest["response"]}, status=1)
    with Client() as book:
        hashes = book.consistency_proof(too_early.size, tree_size=own["size"]).hashes
    older = too_early.model_dump(include={"origin", "size", "root"})
    older["response"] = b64encode(too_early.timestamp).decode()
    verify(older | {"hashes": [b64encode(it).decode() for it in hashes]}, status=1)


def test_recorded_times_that_a_timestamp_contradicts_are_reported(tsa, cli, tmp_path):
    with Client() as book:
        session = book.create_session("Refund").id
        book.append(session, [user("One"), user("Two")])
    with closing(Administrator()) as admin:
        [(last,)] = admin.sql("SELECT max(position) FROM events")
        admin.sql(
            "UPDATE events SET recorded_at = recorded_at + 3600000000 WHERE position >= ?", last - 1
        )
        admin.recompute_everything()
    key = cli("--json", "audit", "checkpoint").rows[0]["public_key"]
    trust = ["--key", key, "--timestamp-roots", tsa.roots]
    wrong = [{"first": last - 1, "last": last}]

    [of_log] = cli("--json", "audit", "verify", *trust).rows
    cli("audit", "bundle", session, "-o", tmp_path / "bundle")
    [of_bundle] = cli("--json", "audit", "verify-bundle", tmp_path / "bundle", *trust).rows

    assert of_log["contradicted_times"] == of_bundle["contradicted_times"] == wrong
    assert f"positions {last - 1} to {last}" in of_log["caveats"][-1]
    assert "is wrong" in cli("audit", "verify-bundle", tmp_path / "bundle", *trust).output


def test_old_timestamps_prove_nothing_about_a_rewritten_log(tsa, cli, home):
    stamped_session("Hello")
    with closing(Administrator()) as admin:
        admin.sql("UPDATE events SET recorded_at = recorded_at - 86400000000")
        admin.recompute_everything()
    for file in (home / "checkpoints").glob("*.checkpoint"):
        file.unlink()
    (home / "checkpoints/ledger/reached").unlink()
    verify = ["--json", "audit", "verify", "--timestamp-roots", tsa.roots]

    assert cli(*verify, status=1).rows[0]["code"] == "checkpoint_untrusted"
    cli("audit", "checkpoint")
    assert cli(*verify).rows[0]["longest_wait_seconds"] > 86_400


def test_each_event_counts_under_its_earliest_timestamp():
    class Rows:
        def recorded_at(self, position):
            return int((NOON + timedelta(minutes=position)).timestamp() * 10**6)

        def last_before(self, micros, head):
            return sum(self.recorded_at(it) < micros for it in range(1, head + 1))

    minutes = {2: 500, 3: 4, 6: 5, 7: 5.5, 9: 30}
    report = report_on(
        Rows(), [Stamp(n, NOON + timedelta(minutes=it)) for n, it in minutes.items()]
    )

    assert "was 0:22:00, at position 8." in report.sentences[1]
    assert report.facts["contradicted_times"] == [{"first": 6, "last": 7}]


def test_an_authority_that_misbehaves_is_reported_and_stops_nothing(tsa, configure, tmp_path):
    configure(timestamp_roots_file=tsa.roots)
    old, stranger = tsa.stamp("Something else"), Authority(tmp_path / "stranger")
    (picky := Authority(tmp_path / "picky")).accept("sha512")
    cases = [
        (lambda _: (503, b""), "away", "HTTP 503"),
        (lambda _: (404, b""), "refused", "timestamp_url"),
        (lambda _: (200, b"<html>"), "refused", "not an RFC 3161 response"),
        (lambda _: (200, old), "refused", "another request"),
        (picky.answer, "refused", "status 2"),
        (stranger.answer, "refused", "timestamp_roots_file"),
    ]
    with Client() as book:
        for tsa.answer, state, problem in cases:
            assert book.checkpoint().timestamp is None
            [status] = book.anchors().anchors
            assert (status.state, problem in status.problem) == (state, True), status
        del tsa.answer
        assert book.checkpoint().timestamp
        assert book.anchors().anchors[0].state == "ok"


def test_a_password_in_the_address_is_never_shown(tsa, cli, monkeypatch):
    monkeypatch.setenv("MINUTEBOOK_TIMESTAMP_URL", tsa.url.replace("//", "//me:hunter2@"))
    stamped_session("Hello")

    shown = cli("audit", "anchors").output + cli("doctor").output

    assert "127.0.0.1: ok" in shown
    assert "hunter2" not in shown


def test_a_restore_keeps_timestamps_and_sets_aside_those_it_lost(tsa, cli, home, tmp_path):
    _, kept = stamped_session("Hello")
    cli("store", "backup", tmp_path / "backup")
    _, lost = stamped_session("Lost")
    for file in home.glob("log.db*"):
        file.unlink()

    cli("store", "restore", tmp_path / "backup")

    [row] = cli("--json", "audit", "verify", "--timestamp-roots", tsa.roots).rows
    assert row["timestamped"] == kept.size
    assert [it.read_bytes() for it in home.glob("checkpoints/*.tsr")] == [kept.timestamp]
    assert [it.read_bytes() for it in home.glob("checkpoints/lost-*/*.tsr")] == [lost.timestamp]


def test_of_older_hours_only_the_last_timestamp_is_kept(store, tsa):
    with Client() as book:
        book.create_session("Refund")
    with closing(log_database(Settings.load())) as database:
        for size, hours in enumerate([0, 0.5, 1, 1.5, 40, 40.5, 41, 9000], start=1):
            time = NOON + timedelta(hours=hours)
            timestamps.save(database, CHECKPOINT._replace(size=size), b"first", time)
        timestamps.save(database, CHECKPOINT._replace(size=8), b"second", time)

        kept = {it.size: response for it, response in timestamps.after(database, 0)}

    assert kept == dict.fromkeys([2, 4, 5, 6, 7, 8], b"first")


def test_a_timestamp_verifies_only_for_its_checkpoint_and_roots(tsa):
    pem = tsa.roots.read_bytes()
    saved = [pem, BOM_UTF8 + pem.replace(b"\n", b" \r\n"), pem.decode().encode("utf-16")]
    saved += [b"subject=root\n" + pem, openssl("x509", "-outform", "DER", data=pem)]
    [roots] = {tuple(certificates_in(it)) for it in saved}
    tsa.accept("sha1, sha256, sha512")
    response = tsa.stamp(CHECKPOINT.text)

    assert verified(CHECKPOINT, response, roots).size == 7
    assert verified(CHECKPOINT, tsa.stamp(CHECKPOINT.text, "sha512"), roots)
    assert not verified(CHECKPOINT, tsa.stamp(CHECKPOINT.text, "sha1"), roots)
    assert not verified(CHECKPOINT._replace(size=8), response, roots)
    assert not any(verified(CHECKPOINT, response[:end], roots) for end in range(len(response)))
    with refused("invalid_argument"):
        certificates_in(b"")
