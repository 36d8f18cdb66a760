import json
import lzma
import stat
from base64 import b64encode, urlsafe_b64decode, urlsafe_b64encode
from hashlib import sha256
from pathlib import Path

import pytest

from minutebook import Client
from minutebook.api.audit import GET_EVIDENCE
from minutebook.client.handwritten.audit import AuditCalls
from minutebook.domain.errors import InvalidArgument
from minutebook.domain.events import Caller, Change
from minutebook.domain.session.events import KeyDestroyed
from minutebook.host.settings import Settings
from minutebook.host.store import opened
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.proofs.leaf_check import LeafChecker
from minutebook.wire.notes import PublicKey, SigningKey
from tests.api.calls import refused, user
from tests.audit.conftest import LARGE
from tests.importers.desk import BUNDLED, Desk
from tests.projections.entries import chunk, end, session_with

pytestmark = pytest.mark.sqlite_only
OTHER_BYTES = urlsafe_b64encode(bytes(range(32))).decode()
RELEASED = Path(__file__).parent / "released"


def encoded(data):
    return urlsafe_b64encode(data).decode()


def move_a_byte_into_the_salt(event):
    salt, content = (urlsafe_b64decode(event[name]) for name in ("salt", "content"))
    event.update(salt=encoded(salt + content[:1]), content=encoded(content[1:]))


# The opening, the statement, the fork's stream and event; the parent's stream, 2 events, 2 chunks
# and 3 events.
TAMPERING = {
    "another session": lambda lines: lines[0]["bundle"].update(session_id="other"),
    "another format": lambda lines: lines[0]["bundle"].update(format=1),
    "a key": lambda lines: lines[4]["stream"].update(key=OTHER_BYTES),
    "a false erasure": lambda lines: lines[4]["stream"].update(destroyed=lines[5]["event"]),
    "a false redaction": lambda lines: lines[4]["stream"].update(redactions=[lines[5]["event"]]),
    "a false attestation": lambda lines: lines.insert(9, {"attestation": lines[5]["event"]}),
    "withheld but shown": lambda lines: lines[4]["stream"].update(withheld=[3]),
    "withheld past the end": lambda lines: lines[4]["stream"].update(withheld=[6]),
    "an envelope": lambda lines: lines[9]["event"].update(envelope=lines[10]["event"]["envelope"]),
    "a time": lambda lines: lines[9]["event"].update(recorded_micros=1),
    "a huge time": lambda lines: lines[9]["event"].update(recorded_micros=10**30),
    "an epoch": lambda lines: lines[9]["event"].update(epoch="zz"),
    "content": lambda lines: lines[9]["event"].update(content=OTHER_BYTES),
    "another event's content": lambda lines: lines[9]["event"].update(
        content=lines[10]["event"]["content"], salt=lines[10]["event"]["salt"]
    ),
    "a salt": lambda lines: lines[9]["event"].update(salt=lines[10]["event"]["salt"]),
    "a longer salt": lambda lines: move_a_byte_into_the_salt(lines[9]["event"]),
    "no salt": lambda lines: lines[9]["event"].pop("salt"),
    "no content": lambda lines: lines[9]["event"].pop("content"),
    "no content or digest": lambda lines: lines[9]["event"].update(
        content=None, content_digest=None
    ),
    "a proof": lambda lines: lines[9]["event"]["hashes"].reverse(),
    "a blob": lambda lines: lines[8]["chunk"].update(data=OTHER_BYTES),
    "no chunk": lambda lines: lines.pop(7),
    "no version": lambda lines: lines.pop(9),
    "swapped versions": lambda lines: lines.insert(9, lines.pop(10)),
    "a cut file": lambda lines: lines.pop(),
    "a shorter prefix": lambda lines: (lines.pop(), lines[4]["stream"].update(version=4)),
    "no ancestor": lambda lines: [lines.pop() for _ in range(8)],
    "an added event": lambda lines: lines.append(lines[-1]),
    "nothing": lambda lines: lines.clear(),
}


@pytest.fixture
def bundle(cli, history, tmp_path):
    cli("audit", "bundle", history.fork, "-o", tmp_path / "bundle")
    return tmp_path / "bundle"


def lines_of(bundle):
    return [json.loads(line) for line in bundle.read_text().splitlines()]


def save(bundle, lines):
    bundle.write_text("".join(json.dumps(line) + "\n" for line in lines))


def decoded(bundle):
    """Every byte that the bundle gives away, with the base64 taken off."""

    def walk(value):
        if isinstance(value, dict):
            for name, inner in value.items():
                is_bytes = name in ("key", "sealed", "salt", "content", "envelope", "data")
                yield from [urlsafe_b64decode(inner)] if is_bytes else walk(inner)
        elif isinstance(value, list):
            for inner in value:
                yield from walk(inner)

    return b"".join(walk(lines_of(bundle)))


def secrets_of(*stream_ids):
    with opened(Settings.load(), read_models=False) as store:
        return [store.log.key(stream_id).secret for stream_id in stream_ids]


def check(cli, bundle, key, status=0):
    return cli("audit", "verify-bundle", bundle, "--key", key, "--json", status=status)


def test_a_bundle_is_private_and_verifies_with_only_the_public_key(
    cli, history, bundle, tmp_path, monkeypatch
):
    assert "invalid_argument" in cli("audit", "bundle", history.fork, "-o", bundle, status=1).errors
    (tmp_path / "key").write_bytes(cli("audit", "key").data)
    monkeypatch.setenv("MINUTEBOOK_HOME", str(tmp_path / "nowhere"))
    monkeypatch.delenv("MINUTEBOOK_DATABASE_URL", raising=False)

    [report] = check(cli, bundle, tmp_path / "key").rows

    assert (report["events"], report["blobs"], report["ancestors"]) == (6, 1, [history.session])
    assert stat.S_IMODE(bundle.stat().st_mode) == 0o600
    assert not (tmp_path / "nowhere").exists()
    stranger = SigningKey(PublicKey.parse(history.key).name, bytes(32)).public
    assert "checkpoint_untrusted" in check(cli, bundle, stranger, status=1).errors


def test_every_change_to_a_bundle_is_caught(cli, history, bundle):
    for how, tamper in {"": lambda _: None, **TAMPERING}.items():
        tamper(lines := lines_of(bundle))
        save(changed := bundle.with_name("changed"), lines)

        [report] = check(cli, changed, history.key, status=1 if how else 0).rows

        assert report.get("code") == ("verification_failed" if how else None), how


def test_a_long_session_is_paged_and_a_repeated_blob_is_carried_once(cli, history, tmp_path, book):
    book.append(history.session, [user(LARGE), *[user("More")] * 999])
    book.export_bundle(history.session, tmp_path / "bundle")

    [report] = check(cli, tmp_path / "bundle", history.key).rows

    assert (report["version"], report["blobs"]) == (1038, 1)


def test_an_ancestor_whose_key_is_destroyed_comes_with_the_event_that_says_so(
    cli, history, tmp_path
):
    with opened(Settings.load(), read_models=False) as store:
        parent = store.log.load(history.session)
        pending = UnitOfWork(Caller(parent.tenant, parent.owner, parent.owner))
        pending.extend(store.log.key(parent.id), parent.version, [Change(KeyDestroyed())])
        pending.conditions.destroys = [parent.id]
        store.log.save(*pending.drafts, conditions=pending.conditions)
    cli("audit", "bundle", history.fork, "-o", tmp_path / "bundle")

    [report] = check(cli, tmp_path / "bundle", history.key).rows

    assert (report["events"], report["erased_streams"]) == (6, [history.session])


def test_missing_content_fails_the_export_which_leaves_no_file(
    cli, history, admin, tmp_path, monkeypatch
):
    (out := tmp_path / "out").mkdir()
    # In a long log, the signer has not always rehashed the damaged rows by now.
    monkeypatch.setattr(LeafChecker, "_account_for", lambda *_: None)
    for rows, problem in [
        ("blob_chunks WHERE number = 1", "blob_not_found"),
        ("contents WHERE position = 3", "cannot be proven"),
    ]:
        admin.sql(f"DELETE FROM {rows}")
        ran = cli("audit", "bundle", history.fork, "-o", out / "bundle", status=1)
        assert (list(out.iterdir()), problem in ran.errors) == ([], True)


def test_a_forks_bundle_holds_no_key_and_nothing_from_after_the_fork(history, bundle):
    given_away = decoded(bundle)

    assert [key for key in secrets_of(history.session, history.fork) if key in given_away] == []
    assert (b"Message 2" in given_away, b"Message 3" in given_away) == (True, False)


def test_a_bundle_says_nothing_of_a_redaction_after_the_fork(cli, history, tmp_path, monkeypatch):
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")  # A redaction waits for the read models.
    with Client() as book:
        book.redact(history.session, 20)
        book.export_bundle(history.fork, tmp_path / "bundle")

    assert b"content_redacted" not in decoded(tmp_path / "bundle")
    check(cli, tmp_path / "bundle", history.key)


def test_an_envelope_commits_to_the_salt_and_content_that_a_bundle_shows(bundle):
    shown = [it["event"] for it in lines_of(bundle) if "content" in it.get("event", ())]
    for event in shown:
        salt, content, envelope = map(
            urlsafe_b64decode, (event["salt"], event["content"], event["envelope"])
        )
        digest = b64encode(sha256(salt + content).digest()).decode()
        assert json.loads(envelope)["content_commitment"] == digest
    assert len({event["salt"] for event in shown}) == len(shown) == 6


def test_a_client_that_expects_keys_is_told_to_upgrade(history, book):
    with refused("invalid_argument", "Upgrade both the exporting client"):
        book._run(book._client._call(GET_EVIDENCE, session_id=history.fork))


def test_a_file_that_appears_during_the_export_is_not_overwritten(history, tmp_path, monkeypatch):
    (folder := tmp_path / "exports").mkdir()
    evidence = AuditCalls._evidence

    def create_the_file_first(*arguments):
        (folder / "bundle").write_text("Someone else's")
        return evidence(*arguments)

    monkeypatch.setattr(AuditCalls, "_evidence", create_the_file_first)
    with Client() as book, pytest.raises(InvalidArgument, match="during the export"):
        book.export_bundle(history.session, folder / "bundle")

    assert {it.name: it.read_text() for it in folder.iterdir()} == {"bundle": "Someone else's"}


def test_a_blob_that_no_content_names_is_left_out(cli, history, tmp_path, book):
    """A record that comes twice lists its blob again, and keeps only its line."""
    source = {"name": "file", "generation": 0, "start": 0, "end": 1, "record_id": "r"}
    again = user("Never shown. " * 20_000) | {"source": source, "original": {"data": b"line"}}
    session = session_with(book, user("First") | {"source": source}, again)
    assert [len(event.blobs) for event in book.events(session)] == [0, 0, 1]
    book.export_bundle(session, tmp_path / "bundle")

    assert b"Never shown" not in decoded(tmp_path / "bundle")
    assert check(cli, tmp_path / "bundle", history.key).rows[0]["blobs"] == 0


def test_a_message_is_withheld_with_its_chunks_and_blobs_and_the_rest_verifies(
    cli, history, tmp_path, book
):
    said = [user("Shown"), chunk("privi"), user("Between"), chunk("leged"), end()]
    session = session_with(book, *said, user(LARGE), user("Last"))
    path = tmp_path / "bundle"

    ran = cli("audit", "bundle", session, "-o", path, "--withhold", "3", "--withhold", "v7")

    [report] = check(cli, path, history.key).rows
    assert report["withheld"] == [f"{session}@{version}" for version in (3, 5, 7)]
    assert (report["events"], report["blobs"]) == (8, 0)
    words = (b"Shown", b"privi", b"Between", b"leged", b"A large", b"Last")
    assert [word for word in words if word in decoded(path)] == [b"Shown", b"Between", b"Last"]
    listed = f"withheld at {session[:8]}@3, {session[:8]}@5"
    assert listed in ran.output
    assert listed in cli("audit", "verify-bundle", path, "--key", history.key).output


def test_a_blob_is_still_carried_for_a_shown_message_after_a_withheld_one(
    cli, history, tmp_path, book
):
    session = session_with(book, user(LARGE), user(LARGE))
    book.export_bundle(session, tmp_path / "bundle", withhold=[2])

    assert check(cli, tmp_path / "bundle", history.key).rows[0]["blobs"] == 1


def test_a_fork_withholds_what_it_inherits_and_never_guesses_which_is_meant(
    cli, history, tmp_path, book
):
    book.append(history.fork, [user("Own 2"), user("Own 3")])
    for named, code in {
        3: "invalid_argument",
        "three": "invalid_argument",
        0: "invalid_argument",
        6: "version_not_found",
        f"{history.session}@6": "version_not_found",
    }.items():
        with refused(code):
            book.export_bundle(history.fork, tmp_path / "bundle", withhold=[named])
    inherited = f"{history.session[:8]}@3"
    done = book.export_bundle(history.fork, tmp_path / "bundle", withhold=[inherited])

    assert done.withheld == [f"{history.session}@3"]
    given_away = decoded(tmp_path / "bundle")
    assert (b"Message 0" in given_away, b"Own 3" in given_away) == (False, True)
    assert check(cli, tmp_path / "bundle", history.key).rows[0]["withheld"] == done.withheld


@pytest.mark.parametrize("how", ["withheld", "redacted"])
def test_a_hidden_line_cannot_be_guessed_from_its_files_digest(
    cli, store, how, tmp_path, monkeypatch
):
    monkeypatch.delenv("MINUTEBOOK_WRITE_ONLY")
    digest = sha256(BUNDLED["pi"].read_bytes()).hexdigest().encode()
    with Client() as book:
        [report] = Desk(book, tmp_path).run(BUNDLED["pi"])
        message = [m for m in book.transcript(report.session_id) if m.role == "assistant"][-1]
        book.export_bundle(report.session_id, tmp_path / "whole")
        if how == "redacted":
            book.redact(report.session_id, message.version)
        withhold = [message.version] * (how == "withheld")
        book.export_bundle(report.session_id, tmp_path / "bundle", withhold=withhold)
        key = book.checkpoint().public_key

    for telling in (digest, message.text.encode()):
        assert telling in decoded(tmp_path / "whole")
        assert telling not in decoded(tmp_path / "bundle")
    check(cli, tmp_path / "bundle", key)


def test_a_bundle_of_the_first_format_still_verifies_and_is_still_checked(cli, tmp_path):
    bundle, key = tmp_path / "bundle", RELEASED / "format-1.pub"
    bundle.write_bytes(lzma.decompress((RELEASED / "format-1.bundle.xz").read_bytes()))

    [report] = check(cli, bundle, key).rows

    assert (report["events"], report["blobs"], len(report["ancestors"])) == (6, 1, 1)
    # Opening; the fork's stream and 2 events; the parent's stream, 3 events, a chunk, an event.
    for number, field, change in [
        (0, "bundle", {"format": 2}),
        (4, "stream", {"key": OTHER_BYTES}),
        (4, "stream", {"key": None}),
        (4, "stream", {"redactions": []}),
        (4, "stream", {"withheld": [2]}),
        (6, "event", {"sealed": OTHER_BYTES}),
        (6, "event", {"sealed": None}),
        (6, "event", {"content": OTHER_BYTES}),
        (8, "chunk", {"data": OTHER_BYTES}),
    ]:
        (lines := lines_of(bundle))[number][field].update(change)
        save(tmp_path / "changed", lines)
        assert "verification_failed" in check(cli, tmp_path / "changed", key, status=1).errors
