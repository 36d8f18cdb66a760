"""The tree covers blobs, so verification catches a changed one without any key."""

import json
from hashlib import sha256

import pytest

from minutebook import Client
from minutebook.store.proofs import blob_check
from tests.api.calls import user
from tests.audit.conftest import LARGE
from tests.audit.test_tampering import flipped, running, verify
from tests.compatibility.conftest import of_the_first_release


def change_chunk(how):
    def tamper(admin):
        [(sealed,)] = admin.sql("SELECT sealed FROM blob_chunks WHERE number = 1")
        admin.sql("UPDATE blob_chunks SET sealed = ? WHERE number = 1", how(sealed))

    return tamper


CHANGES = {
    "changed byte": change_chunk(flipped),
    "cut chunk": change_chunk(lambda sealed: sealed[:-1]),
    "swapped chunks": running(
        "UPDATE blob_chunks SET number = number + 5", "UPDATE blob_chunks SET number = 6 - number"
    ),
    "cut blob": running("DELETE FROM blob_chunks WHERE number = 1", "UPDATE blobs SET size = 9"),
    "other size": running("UPDATE blobs SET size = size - 1"),
    "added chunk": running(
        "INSERT INTO blob_chunks SELECT stream_id, blob_id, 2, sealed FROM blob_chunks"
        " WHERE number = 1"
    ),
    "passed off as old": lambda admin: (
        change_chunk(flipped)(admin),
        admin.sql("UPDATE blobs SET digest = NULL"),
    ),
}


def test_any_change_to_a_blob_is_caught_at_its_event_with_no_key(cli, history, admin):
    (admin.home / "master.key").unlink()
    for how, tamper in CHANGES.items():
        with admin.undoing():
            tamper(admin)

            [failure] = verify(cli, history, status=1).rows

        assert (failure["first"], failure["last"]) == (3, 3), how
        assert failure["problem"].startswith("a blob is not what was recorded"), how
    assert verify(cli, history).rows[0]["unchecked_blobs"] == 0


def test_two_blobs_cannot_be_swapped_and_the_signer_refuses_too(cli, history, admin):
    with Client() as book:
        book.append(history.session, [user(LARGE.replace("tool", "test"))])
    [(one,), (other,)] = admin.sql("SELECT blob_id FROM blobs")
    for old, new in ((one, "aside"), (other, one), ("aside", other)):
        for table in ("blobs", "blob_chunks"):
            admin.sql(f"UPDATE {table} SET blob_id = ? WHERE blob_id = ?", new, old)

    assert verify(cli, history, status=1).rows[0]["first"] == 3
    assert "At position 3, a blob is not" in cli("audit", "checkpoint", status=1).errors


def test_a_blob_that_was_redacted_and_sent_again_still_verifies(cli, history, admin, monkeypatch):
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")  # A redaction waits for the read models.
    with Client() as book:
        book.redact(history.session, 2)
        assert admin.sql("SELECT count(*) FROM blobs") == [(0,)]
        book.append(history.session, [user(LARGE)])
    assert verify(cli, history).rows[0]["ok"]

    change_chunk(flipped)(admin)

    [(last,)] = admin.sql("SELECT max(position) FROM events")
    assert verify(cli, history, status=1).rows[0]["first"] == last


@pytest.mark.sqlite_only
def test_blobs_verify_after_a_new_master_key_a_backup_and_a_restore(cli, history, admin, tmp_path):
    cli("store", "rotate-key", "--retire")
    cli("store", "backup", tmp_path / "backup")
    admin.close()
    for file in admin.home.glob("log.db*"):
        file.unlink()

    cli("store", "restore", tmp_path / "backup")

    [report] = verify(cli, history).rows
    assert (report["signed"], report["unchecked_blobs"]) == (40, 0)


@pytest.mark.sqlite_only
def test_a_redaction_during_the_check_is_no_failure(cli, history, monkeypatch):
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")
    problem = blob_check.BlobChecker.problem

    def after_a_redaction(*arguments):
        monkeypatch.setattr(blob_check.BlobChecker, "problem", problem)
        with Client() as book:
            book.redact(history.session, 2)
        return problem(*arguments)

    # A process that has the store open makes the check read the live file.
    with Client() as book:
        book.get_session(history.session)
        monkeypatch.setattr(blob_check.BlobChecker, "problem", after_a_redaction)

        assert verify(cli, history).rows[0]["events"] > 40


@pytest.mark.sqlite_only
def test_a_blob_is_hashed_once_however_many_events_name_it(cli, history, monkeypatch):
    with Client() as book:
        book.append(history.session, [user(LARGE)] * 3)
    digest, hashed = blob_check.blob_digest, []
    monkeypatch.setattr(blob_check, "blob_digest", lambda *it: hashed.append(1) or digest(*it))

    verify(cli, history)

    assert len(hashed) == 1


@pytest.mark.sqlite_only
def test_the_digest_is_as_the_format_page_gives_it(history, admin):
    [(envelope,)] = admin.sql("SELECT envelope FROM events WHERE position = 3")
    chunks = admin.sql("SELECT sealed FROM blob_chunks ORDER BY number")
    hashed = len(LARGE).to_bytes(8) + b"".join(sha256(sealed).digest() for (sealed,) in chunks)

    header = json.loads(envelope)

    assert header["blob_digests"] == {header["blobs"][0]: sha256(hashed).hexdigest()}


@of_the_first_release
def test_verification_counts_the_blobs_that_the_first_release_stored(kept, cli):
    [before] = cli("audit", "verify", "--json").rows
    with Client() as book:
        book.append(book.create_session().id, [user(LARGE)])

    [after] = cli("audit", "verify", "--json").rows

    assert after["unchecked_blobs"] == before["unchecked_blobs"] > 0
    assert any("present, but the log has no digest" in it for it in after["caveats"])
