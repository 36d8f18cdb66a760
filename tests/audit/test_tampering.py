"""An administrator with raw SQL, against a checkpoint that was taken earlier."""

import shutil
from hashlib import sha256

import pytest

from minutebook import Client
from minutebook.store.proofs import leaf_check
from minutebook.store.proofs.checkpoints import Folder
from tests.api.calls import user


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


def another_actor(envelope):
    return envelope.replace(b'"actor":"', b'"actor":"x')


def changing(*where):
    return lambda admin: admin.change(*where)


def running(*statements):
    return lambda admin: [admin.sql(statement) for statement in statements]


def rewriting(change):
    return lambda admin: (change(admin), admin.recompute_everything())


def replace_content(admin):
    admin.change("contents", "sealed", 9, lambda _: b"forged")
    admin.change("events", "content_digest", 9, lambda _: sha256(b"forged").digest())


def rewrite_all_but_the_tree(admin):
    admin.change("events", "envelope", 9, another_actor)
    admin.recompute_leaves()


def pass_off_as_erased(admin):
    admin.sql("DELETE FROM contents WHERE position = 9")
    admin.sql("UPDATE events SET type = 'session.key_destroyed' WHERE position = 39")


TAMPERING = {
    "envelope byte": (changing("events", "envelope", 9, another_actor), 9, 9),
    "content byte": (changing("contents", "sealed", 9, flipped), 9, 9),
    "leaf hash": (changing("events", "leaf_hash", 9, flipped), 9, 9),
    "recorded time": (changing("events", "recorded_at", 9, lambda at: at + 1), 9, 9),
    "owner column": (changing("events", "owner", 9, lambda _: "someone"), 9, 9),
    "stream column": (changing("events", "stream_id", 9, lambda _: "hidden"), 9, 9),
    "version column": (changing("events", "version", 9, lambda _: 99), 9, 9),
    "type column": (changing("events", "type", 9, lambda _: "session.rewound"), 9, 9),
    "epoch column": (changing("events", "epoch_number", 9, lambda _: 2), 9, 9),
    "deleted row": (running("DELETE FROM events WHERE position = 9"), 9, 9),
    "deleted rows": (running("DELETE FROM events WHERE position BETWEEN 15 AND 20"), 15, 20),
    "swapped rows": (lambda admin: admin.swap(9, 12), 9, 9),
    "cut tail": (rewriting(running("DELETE FROM events WHERE position > 35")), 36, 40),
    "removed content": (running("DELETE FROM contents WHERE position = 9"), 9, 9),
    "removed chunk": (running("DELETE FROM blob_chunks WHERE number = 1"), 3, 3),
    "removed keys": (
        running(
            "UPDATE keys SET wrapped = NULL WHERE key_id IN"
            " (SELECT stream_id FROM events WHERE position = 2)"
        ),
        2,
        2,
    ),
    "false erasure": (pass_off_as_erased, 39, 39),
    "swapped and rehashed": (rewriting(lambda admin: admin.swap(9, 12)), 9, 9),
    "backdated and rehashed": (rewriting(changing("events", "recorded_at", 9, lambda _: 1)), 9, 9),
    "rewritten envelope": (rewriting(changing("events", "envelope", 9, another_actor)), 1, 40),
    "rewritten content": (rewriting(replace_content), 1, 40),
    "rewritten under the old tree": (rewrite_all_but_the_tree, 1, 40),
}


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    monkeypatch.setattr(leaf_check, "_PAGE_EVENTS", 8)


def verify(cli, history, *more, status=0):
    held = ("--checkpoint", history.checkpoint, "--key", history.key)
    return cli("audit", "verify", *held, *more, "--json", status=status)


def test_verification_names_the_place_of_each_change_and_the_signer_refuses(cli, history, admin):
    signed = Folder(admin.home / "checkpoints").files()
    for how, (tamper, first, last) in TAMPERING.items():
        with admin.undoing():
            tamper(admin)

            ran = verify(cli, history, status=1)

            assert (ran.rows[0]["first"], ran.rows[0]["last"]) == (first, last), how
            assert "error: verification_failed" in ran.errors
            code = "log_went_back" if how == "cut tail" else "signing_refused"
            assert f"error: {code}" in cli("audit", "checkpoint", status=1).errors, how
        admin.sql("DELETE FROM lost_events")
        verify(cli, history)
    assert Folder(admin.home / "checkpoints").files() == signed


def test_two_checkpoints_narrow_a_rewrite_to_the_events_between_them(cli, history, admin, tmp_path):
    with Client() as book:
        book.append(history.session, [user("Later")] * 5)
    (tmp_path / "later").write_bytes(cli("audit", "checkpoint", "--json").data)
    rewriting(changing("events", "envelope", 43, another_actor))(admin)

    [failure] = verify(cli, history, "--checkpoint", tmp_path / "later", status=1).rows

    assert (failure["first"], failure["last"]) == (41, 45)
    assert verify(cli, history).rows[0]["unsigned_events"] == 5


def test_a_rewrite_that_takes_the_folder_too_is_caught_only_by_a_held_checkpoint(
    cli, history, admin
):
    rewriting(changing("events", "envelope", 9, another_actor))(admin)
    shutil.rmtree(admin.home / "checkpoints")
    assert "No checkpoint was checked" in cli("audit", "verify").output
    cli("audit", "checkpoint")

    assert "These checkpoints came from the server's own folder" in cli("audit", "verify").output
    verify(cli, history, status=1)


def test_a_new_epoch_does_not_excuse_a_rewrite(cli, history, admin):
    admin.sql("INSERT INTO epochs VALUES (2, ?)", "ab" * 16)
    assert cli("audit", "checkpoint", "--json").rows[0]["origin"].endswith("ab" * 16)
    admin.sql("INSERT INTO epochs VALUES (3, ?)", "cd" * 16)
    rewriting(replace_content)(admin)

    assert "signing_refused" in cli("audit", "checkpoint", status=1).errors


def test_an_erasure_is_accounted_for_and_flagged_until_it_is_signed(cli, history):
    with Client() as book:
        book.delete_session(history.session)
        book.delete_session(history.fork)

    [report] = verify(cli, history).rows

    assert (report["ok"], report["erased_contents"], report["unsigned_events"]) == (True, 39, 4)
    assert report["caveats"] == ["No checkpoint covers the erasure at position 44 yet."]
    cli("audit", "checkpoint")
    assert "No checkpoint covers" not in cli("audit", "verify").output


def test_verifying_needs_no_secret_and_no_right_to_write(cli, history, admin, request, monkeypatch):
    for secret in ("master.key", "signing.key"):
        (admin.home / secret).unlink()
    if admin.url:
        role = request.getfixturevalue("new_role")("auditor")
        admin.sql(f"GRANT USAGE ON SCHEMA minutebook TO {role.name}")
        admin.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA minutebook TO {role.name}")
        monkeypatch.setenv("MINUTEBOOK_DATABASE_URL", role.at(admin.url))
    admin.close()

    def files():
        return {path: path.is_file() and path.read_bytes() for path in admin.home.rglob("*")}

    before = files()
    assert verify(cli, history).rows[0]["signed"] == 40
    assert files() == before


def test_a_checkpoint_that_was_edited_or_is_another_logs_is_refused(cli, history, fresh_store):
    with fresh_store():
        cli("audit", "checkpoint")
        assert "another log" in verify(cli, history, status=1).errors
        ran = cli("audit", "verify", "--checkpoint", history.checkpoint, status=1)
        assert "checkpoint_untrusted" in ran.errors
        history.checkpoint.write_text(history.checkpoint.read_text().replace("\n40\n", "\n1\n"))
        assert "checkpoint_untrusted" in verify(cli, history, status=1).errors


@pytest.mark.sqlite_only
def test_a_text_column_that_is_not_utf_8_is_a_failure_like_any_other(cli, history, admin):
    admin.sql("UPDATE events SET type = CAST(x'ff' AS TEXT) WHERE position = 9")

    [failure] = verify(cli, history, status=1).rows

    assert failure["first"] <= 9 <= failure["last"]
