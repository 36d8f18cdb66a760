import os
import shutil
from pathlib import Path

import pytest

from minutebook import Client
from minutebook.domain.events import Caller
from minutebook.host.settings import Settings
from minutebook.host.store import open_log
from minutebook.store.sealing import Key
from tests.api.calls import refused, replayed, texts
from tests.importers.desk import BUNDLED, Desk
from tests.projections.entries import session_with, user
from tests.store.writing import Writer


@pytest.fixture
def backup(store, tmp_path):
    return tmp_path / "log.backup"


@pytest.fixture
def lose_the_store(store, request, monkeypatch):
    def lose():
        if "MINUTEBOOK_DATABASE_URL" in os.environ:
            monkeypatch.setenv("MINUTEBOOK_DATABASE_URL", request.getfixturevalue("new_database")())
        for file in Path(os.environ["MINUTEBOOK_HOME"]).glob("log.db*"):
            file.unlink()

    return lose


def test_a_restore_begins_an_epoch_and_reports_the_lost_tail(cli, backup, lose_the_store, tmp_path):
    with Client() as book:
        kept = session_with(book, user("kept " * 40_000))
        (tmp_path / "early").write_text(book.checkpoint().note)
        early = replayed(book.watch())[-1].cursor
        [row] = cli("store", "backup", backup, "--json").rows
        session_with(book, user("lost"))
        late, last = replayed(book.watch())[-1].cursor, book.checkpoint()
        assert len(list(book.search("lost"))) == 1
    assert "already has a log" in cli("store", "restore", backup, status=1).errors
    lose_the_store()

    [done] = cli("store", "restore", backup, "--json").rows

    assert (done["position"], done["lost_events"]) == (row["position"], 2)
    with Client() as book:
        for _ in range(3):
            book.append(kept, user("since"))
        assert texts(book, kept) == ["kept " * 40_000, *["since"] * 3]
        assert list(book.search("lost")) == []
        [restored] = book.read_log(types=["log.restored"]).events
        assert (restored.epoch, restored.facts["last_checkpoint"]) == (done["epoch"], last.note)
        assert len(replayed(book.watch(after=early))) == 3
        with refused("cursor_expired"):
            next(book.watch(after=late))
        assert book.checkpoint().public_key == last.public_key
    cli("audit", "verify")
    cli("audit", "verify", "--checkpoint", tmp_path / "early", "--key", last.public_key)


def test_a_restore_brings_nobody_back(cli, backup, lose_the_store, tmp_path):
    with Client() as book:
        erased, redacted, held, freed = (session_with(book, user("marmot")) for _ in range(4))
        revoked, person = (book.create_token(name).token for name in ("ci", "ada"))
        book.append(book.create_session(owner=person.principal.id).id, user("marmot"))
        released = book.place_hold("Old", session_id=freed)
        cli("store", "backup", backup)
        book.erase_session(erased)
        book.redact(redacted, 2)
        book.erase_person(person.principal.id)
        book.erase_session(Desk(book, tmp_path).run(BUNDLED["pi"])[0].session_id)
        book.release_hold(released.id)
        book.erase_session(freed)
        hold = book.place_hold("New", session_id=held)
        book.revoke_token(revoked.id)

    for _ in range(2):
        lose_the_store()
        cli("store", "restore", backup)
        with Client() as book:
            assert [hit.session_id for hit in book.search("marmot")] == [held]
            assert [texts(book, id_) for id_ in (erased, redacted, freed)] == [[""]] * 3
            assert [it.id for it in book.holds()] == [hold.id]
            assert (list(book.tokens()), {p.subject for p in book.principals()}) == (
                [],
                {"owner", "ci"},
            )
            assert [it.status for it in Desk(book, tmp_path).run(BUNDLED["pi"])] == ["skipped"]
            book.checkpoint()
        cli("audit", "verify")


def test_a_backup_that_is_altered_or_has_no_ledger_is_refused(cli, backup, lose_the_store):
    with Client() as book:
        session_with(book, user("Hello"), harness="a-harness")
        book.checkpoint()
    cli("store", "backup", backup)
    lose_the_store()
    (altered := backup.with_suffix(".bad")).write_bytes(
        backup.read_bytes().replace(b"a-harness", b"b-harness")
    )
    assert "verification_failed" in cli("store", "restore", altered, status=1).errors
    for junk in (b"", b"not a database" * 100):
        altered.write_bytes(junk)
        cli("store", "restore", altered, status=1)

    shutil.rmtree(Path(os.environ["MINUTEBOOK_HOME"], "checkpoints"))
    assert "--without-ledger" in cli("store", "restore", backup, status=1).errors
    cli("store", "restore", backup, "--without-ledger")
    assert "Hello" in cli("sessions", "list").output


def test_the_master_key_rotates_under_a_running_process(cli, backup, lose_the_store, tmp_path):
    file = Path(os.environ["MINUTEBOOK_HOME"], "master.key")
    with Client() as book:
        before = session_with(book, user("before"))
        leaves, old = [e.leaf_hash for e in book.events(before)], file.read_text()
        cli("store", "backup", backup)
        (tmp_path / "stale.key").write_text(old)
        stale = open_log(Settings.load(master_key_file=tmp_path / "stale.key"))
        if "MINUTEBOOK_DATABASE_URL" in os.environ:
            assert "--no-new" in cli("store", "rotate-key", status=1).errors
            file.write_text("ab" * 32 + "\r\n" + old)
            cli("store", "rotate-key", "--no-new", "--retire")
            file.write_text("ab" * 32)
        else:
            cli("store", "rotate-key", "--retire")
        after = session_with(book, user("after"))

    writer = Writer(stale, Caller("default", "someone", "someone"))
    assert writer.commit(writer.start(Key.generate())) == [False]
    stale.database.close()
    assert old.strip() not in file.read_text()
    with Client() as book:
        assert (texts(book, before), texts(book, after)) == (["before"], ["after"])
        assert [e.leaf_hash for e in book.events(before)] == leaves
        book.checkpoint()
    lose_the_store()
    assert "master_key_unavailable" in cli("store", "restore", backup, status=1).errors
