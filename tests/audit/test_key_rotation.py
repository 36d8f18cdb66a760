"""The signing key is handed over, and whoever has only the first key still verifies everything."""

import os
import shutil
from pathlib import Path

import pytest

from minutebook import Client
from minutebook.store.keys.signing_file import SigningKeyFile
from minutebook.store.proofs import checkpoints, handovers
from minutebook.wire import notes
from minutebook.wire.notes import Checkpoint, PublicKey, SigningKey
from tests.api.calls import outcome, refused, user
from tests.audit.test_tampering import verify
from tests.compatibility.conftest import of_the_first_release
from tests.keys.conftest import vault as vault
from tests.processes import wait_until

LOG = notes.key_name("ab" * 16)
ONE, TWO, THREE, THIEFS = (SigningKey(LOG, bytes([number]) * 32) for number in range(4))


def at(size):
    return Checkpoint(LOG, size, bytes(32))


def signed(key, size, *carried):
    return key.sign(at(size).text) + "".join(it.line for it in carried)


def home():
    return Path(os.environ["MINUTEBOOK_HOME"])


def rotate(cli):
    [row] = cli("audit", "rotate-key", "--yes", "--json").rows
    return row


def key_in(path, history):
    return SigningKey(PublicKey.parse(history.key).name, bytes.fromhex(path.read_text().split()[0]))


def signs_with(key, history):
    """Checks that a new event is signed by `key`, and is proven to a holder of the first key."""
    with Client() as book:
        version = book.append(history.session, [user("More")]).version
        proof = book.inclusion_proof(history.session, version)
    proof.event.verify(proof.checkpoint.verified([PublicKey.parse(history.key)]))
    assert PublicKey.parse(proof.checkpoint.public_key).raw == PublicKey.parse(key).raw


def lose_the_log():
    for file in home().glob("log.db*"):
        file.unlink()


# What a verifier concludes from handovers

TO_TWO, TO_THREE = ONE.hand_over(TWO, 10), TWO.hand_over(THREE, 20)


def test_any_key_of_the_chain_verifies_a_note_that_carries_it():
    for key in (ONE, TWO, THREE):
        assert Checkpoint.verified(signed(THREE, 30, TO_TWO, TO_THREE), [key.public]) == at(30)


@pytest.mark.parametrize(
    "note",
    [
        signed(TWO, 30),
        signed(THREE, 30, TO_THREE),
        signed(THIEFS, 30, TO_TWO),
        signed(THIEFS, 30, TO_TWO, ONE.hand_over(THIEFS, 10)),
        signed(ONE, 11, TO_TWO),
        signed(TWO, 21, TO_TWO, TO_THREE),
    ],
)
def test_a_broken_chain_or_a_retired_key_verifies_nothing(note):
    with refused("checkpoint_untrusted"):
        Checkpoint.verified(note, [ONE.public])


@pytest.mark.parametrize(
    "forged",
    [
        signed(ONE, 5),
        signed(ONE, 5, TO_TWO),
        signed(THIEFS, 5, THIEFS.hand_over(ONE, 99), TO_TWO),
    ],
)
def test_a_stolen_retired_key_cannot_deceive_a_holder_of_its_successor_with_a_small_tree(forged):
    with refused("checkpoint_untrusted"):
        Checkpoint.verified(forged, [TWO.public])


def test_a_handover_needs_both_signatures():
    text, both = notes.split_note(ONE.hand_over(THIEFS, 10).note)
    for only in both:
        with refused("checkpoint_untrusted"):
            notes.Handover.verified(f"{text}\n{only}")


def test_once_a_retirement_is_known_a_stolen_key_cannot_get_around_it():
    keys = notes.keys_in_force([THREE.public], [TO_TWO, TO_THREE])
    assert keys == notes.keys_in_force([ONE.public], [TO_TWO, TO_THREE])
    assert [PublicKey.parse(str(key)) for key in keys] == keys
    assert Checkpoint.verified(signed(ONE, 10), keys) == at(10)

    for forged in (
        signed(ONE, 11),
        signed(ONE, 11, ONE.hand_over(TWO, 99)),
        signed(THIEFS, 11, ONE.hand_over(THIEFS, 10)),
        signed(THIEFS, 11, THIEFS.hand_over(ONE, 99)),
    ):
        for trusted in (keys, [*keys, ONE.public], [ONE.public, *keys]):
            with refused("checkpoint_untrusted"):
                Checkpoint.verified(forged, trusted)


def test_retirement_holds_under_the_name_that_a_key_has_after_a_restore():
    restored = Checkpoint(f"{LOG}/{'cd' * 16}", 11, bytes(32))
    with refused("checkpoint_untrusted", "retired"):
        Checkpoint.verified(
            ONE.sign(restored.text) + TO_TWO.line, [ONE.public.named(restored.origin)]
        )


# The command


def test_the_first_key_verifies_everything_after_two_rotations(cli, history, tmp_path, monkeypatch):
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")
    old_secret = (home() / "signing.key").read_text().strip()
    first, second = rotate(cli), rotate(cli)

    assert (first["retired_key"], first["last_size"]) == (history.key, 40)
    assert second["retired_key"] == first["public_key"]
    assert cli("audit", "key").output.strip() == second["public_key"]
    assert old_secret not in (home() / "signing.key").read_text()
    signs_with(second["public_key"], history)
    with Client() as book:
        book.export_bundle(history.session, tmp_path / "bundle")
        book.export_matter(tmp_path / "matter", owner="*", since="2020-01-01")
        (tmp_path / "receipt").write_text(book.erase_session(history.fork).model_dump_json())
        assert book.verify_log(history.checkpoint.read_text()).checkpoints == 2
    cli("audit", "verify-bundle", tmp_path / "bundle", "--key", history.key)
    cli("audit", "verify-receipt", tmp_path / "receipt", "--key", history.key)
    cli("audit", "verify-matter", tmp_path / "matter", "--key", history.key)
    for key in (history.key, second["public_key"]):
        assert cli("audit", "verify", "--key", key, "--json").rows[0]["checkpoints"] > 3


@pytest.mark.sqlite_only
def test_a_retired_key_signs_nothing_later(cli, history, tmp_path):
    shutil.copy(home() / "signing.key", old_file := tmp_path / "old.key")
    rotate(cli)
    with Client() as book:
        latest = book.checkpoint().verified([PublicKey.parse(history.key)])
    (tmp_path / "forged").write_text(key_in(old_file, history).sign(latest.text))

    ran = verify(cli, history, "--checkpoint", tmp_path / "forged", status=1)
    assert "retired at size 40" in ran.errors

    shutil.copy(old_file, home() / "signing.key")
    assert "is retired" in cli("audit", "checkpoint", status=1).errors


@pytest.mark.sqlite_only
def test_the_list_of_every_key_verifies_an_older_bundle(cli, history, tmp_path):
    cli("audit", "bundle", history.session, "-o", bundle := tmp_path / "bundle")
    last_size = rotate(cli)["last_size"]
    assert "--all" in cli("audit", "key").errors

    for form in ([], ["--json"]):
        listed = cli("audit", "key", "--all", *form).output
        (tmp_path / "keys").write_text(listed, "utf-8-sig", newline="\r\n")
        cli("audit", "verify-bundle", bundle, "--key", tmp_path / "keys")
        assert f"{history.key} until {last_size}" in listed


@pytest.mark.sqlite_only
def test_nothing_changes_without_yes_or_past_the_limit(cli, history, lower):
    assert "--yes" in cli("audit", "rotate-key", status=1).errors
    lower(KEY_HANDOVERS=0)
    assert "key_handovers" in cli("audit", "rotate-key", "--yes", status=1).errors

    signs_with(history.key, history)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("owner", "step", "calls", "is_rotated"),
    [
        (SigningKeyFile, "write", 0, False),
        (handovers, "record", 0, False),
        (checkpoints.Folder, "add", 1, True),
        (checkpoints, "post", 0, True),
        (SigningKeyFile, "write", 1, True),
    ],
)
def test_a_crash_at_any_step_leaves_one_key_signing(
    cli, history, monkeypatch, owner, step, calls, is_rotated
):
    real, left = getattr(owner, step), iter(range(calls))

    def crashing(*arguments):
        if next(left, None) is None:
            raise SystemExit(9)
        return real(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(owner, step, crashing)
        cli("audit", "rotate-key", "--yes", status=9)

    current = cli("audit", "checkpoint", "--json").rows[0]["public_key"]
    assert (current != history.key) == is_rotated
    signs_with(current, history)
    signs_with(rotate(cli)["public_key"], history)
    assert len(SigningKeyFile(home() / "signing.key", "", None).read().seeds) == 1
    cli("audit", "verify", "--key", history.key)


def test_a_running_server_takes_up_the_new_key(cli, history, servers):
    server = servers(home=home())
    with server.client() as book:
        book.checkpoint()
        new = rotate(cli)["public_key"]
        book.append(history.session, [user("More")])

        latest = book.checkpoint()

    assert (latest.public_key, latest.unsigned_events) == (new, 0)
    assert latest.verified([PublicKey.parse(history.key)]).size == 42


@pytest.mark.sqlite_only
def test_a_read_only_file_needs_the_new_key_added_first(cli, history, monkeypatch):
    def read_only(*_arguments, **_options):
        raise PermissionError

    monkeypatch.setattr("minutebook.store.keys.signing_file.write_durably", read_only)
    assert "Add a line" in cli("audit", "rotate-key", "--yes", status=1).errors
    with (home() / "signing.key").open("a", newline="\r\n") as file:
        file.write("cd" * 32 + "\n")
    signs_with(history.key, history)

    ran = cli("audit", "rotate-key", "--yes")

    assert "still has the retired key" in ran.output
    (home() / "signing.key").write_text("cd" * 32)
    signs_with(str(key_in(home() / "signing.key", history).public), history)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("survivor", ["ledger", "key file"])
def test_a_restore_from_before_the_rotation_keeps_the_new_key(cli, history, tmp_path, survivor):
    cli("store", "backup", tmp_path / "backup")
    new = rotate(cli)["public_key"]
    lose_the_log()
    if survivor == "ledger":
        (home() / "signing.key").write_text((home() / "signing.key").read_text().split()[0])
    else:
        shutil.rmtree(home() / "checkpoints")

    cli("store", "restore", tmp_path / "backup", *["--without-ledger"] * (survivor != "ledger"))

    signs_with(new, history)
    with Client() as book:
        assert len(book.read_log(types=["signing_key.rotated"]).events) == 1
    signs_with(rotate(cli)["public_key"], history)
    cli("audit", "verify", "--key", history.key)


@pytest.mark.sqlite_only
def test_a_recovery_records_a_lost_handover_again(cli, history, tmp_path):
    cli("store", "backup", tmp_path / "backup")
    new = rotate(cli)["public_key"]
    lose_the_log()
    shutil.copy(tmp_path / "backup", home() / "log.db")

    assert cli("store", "recover", "--yes", "--json").rows[0]["reapplied"] == 1

    signs_with(new, history)


@pytest.mark.sqlite_only
def test_the_key_moves_into_a_provider_and_out_again(cli, history, vault, monkeypatch):
    monkeypatch.setenv("MINUTEBOOK_SIGNING_KEY_PROVIDER", "vault")
    new = rotate(cli)["public_key"]
    [line, _handover] = (home() / "signing.key").read_text().splitlines()
    assert line.split()[1] == "vault#k1"
    signs_with(new, history)

    with Client() as running:
        running.checkpoint()
        vault.tell(state="down")
        assert running.checkpoint().public_key == new
    assert "key_provider_unavailable" in cli("audit", "rotate-key", "--yes", status=1).errors

    vault.tell(state="up")
    monkeypatch.delenv("MINUTEBOOK_SIGNING_KEY_PROVIDER")
    signs_with(rotate(cli)["public_key"], history)
    assert "vault#" not in (home() / "signing.key").read_text()


def test_retiring_a_providers_master_key_does_not_strand_the_signing_key(cli, vault, monkeypatch):
    for setting in ("KEY_PROVIDER", "SIGNING_KEY_PROVIDER"):
        monkeypatch.setenv(f"MINUTEBOOK_{setting}", "vault")
    before = cli("audit", "checkpoint", "--json").rows[0]["public_key"]
    vault.tell(current="k2")

    cli("store", "rotate-key", "--no-new", "--retire")
    vault.tell(destroyed="k1")

    assert cli("audit", "checkpoint", "--json").rows[0]["public_key"] == before


@of_the_first_release
def test_the_first_releases_store_rotates(kept, cli):
    rotate(cli)

    [report] = cli("audit", "verify", "--key", kept.public_key, "--json").rows
    assert report["unsigned_events"] == 0


def test_a_cluster_rotates_with_the_services_role_and_a_key_given_out_first(
    on_postgres, cli, database_url, cluster_of, new_role, tmp_path, monkeypatch
):
    cli("migrate", "--grant", (role := new_role()).name)
    cluster = cluster_of(database_url=role.at(database_url))
    for name in ("servers.key", "operators.key"):
        (tmp_path / name).write_text(f"{'ab' * 32}\n{'cd' * 32}\n")
    cluster.start("jobs", checkpoint_seconds=0.05, signing_key_file=tmp_path / "servers.key")
    book = cluster.client(cluster.start("gateway", signing_key_file=tmp_path / "absent"))
    wait_until(lambda: outcome(book.checkpoint) != "not_signed_yet")
    first = book.checkpoint().public_key
    monkeypatch.setenv("MINUTEBOOK_SIGNING_KEY_FILE", str(tmp_path / "operators.key"))

    new = rotate(cli)["public_key"]

    book.create_session("Signed by the running server")
    wait_until(lambda: book.checkpoint().unsigned_events == 0)
    latest = book.checkpoint()
    assert latest.public_key == new != first
    assert latest.verified([PublicKey.parse(first)]).size == book.server_info().position
