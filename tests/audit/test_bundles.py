import json
import stat
from base64 import urlsafe_b64encode

import pytest

from minutebook import Client
from minutebook.domain.events import Caller, Change
from minutebook.domain.session.events import KeyDestroyed
from minutebook.host.settings import Settings
from minutebook.host.store import opened
from minutebook.store.pending import Pending
from minutebook.wire.notes import PublicKey, SigningKey
from tests.api.calls import user
from tests.audit.conftest import LARGE

OTHER_BYTES = urlsafe_b64encode(bytes(range(32))).decode()

# A fork's bundle: opening, stream, event; the parent's stream, 2 events, 2 chunks, 3 events.
TAMPERING = {
    "another session": lambda lines: lines[0]["bundle"].update(session_id="other"),
    "another key": lambda lines: lines[3]["stream"].update(key=OTHER_BYTES),
    "no key": lambda lines: lines[3]["stream"].pop("key"),
    "a false erasure": lambda lines: lines[3]["stream"].update(
        key=None, destroyed=lines[4]["event"]
    ),
    "an envelope": lambda lines: lines[8]["event"].update(envelope=lines[9]["event"]["envelope"]),
    "a time": lambda lines: lines[8]["event"].update(recorded_micros=1),
    "a huge time": lambda lines: lines[8]["event"].update(recorded_micros=10**30),
    "an epoch": lambda lines: lines[8]["event"].update(epoch="zz"),
    "content": lambda lines: lines[8]["event"].update(sealed=OTHER_BYTES),
    "no content": lambda lines: lines[8]["event"].pop("sealed"),
    "no content or digest": lambda lines: lines[8]["event"].update(
        sealed=None, content_digest=None
    ),
    "a proof": lambda lines: lines[8]["event"]["hashes"].reverse(),
    "a blob": lambda lines: lines[7]["chunk"].update(data=OTHER_BYTES),
    "no chunk": lambda lines: lines.pop(6),
    "no version": lambda lines: lines.pop(8),
    "swapped versions": lambda lines: lines.insert(8, lines.pop(9)),
    "a cut file": lambda lines: lines.pop(),
    "a shorter prefix": lambda lines: (lines.pop(), lines[3]["stream"].update(version=4)),
    "no ancestor": lambda lines: [lines.pop() for _ in range(8)],
    "an added event": lambda lines: lines.append(lines[-1]),
    "nothing": lambda lines: lines.clear(),
}


@pytest.fixture
def bundle(cli, history, tmp_path):
    ran = cli("audit", "bundle", history.fork, "-o", tmp_path / "bundle")
    assert "keys of 1 ancestor" in ran.output
    return tmp_path / "bundle"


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
    original = bundle.read_text()
    for how, tamper in {"": lambda _: None, **TAMPERING}.items():
        tamper(lines := [json.loads(line) for line in original.splitlines()])
        bundle.write_text("".join(json.dumps(line) + "\n" for line in lines))

        [report] = check(cli, bundle, history.key, status=1 if how else 0).rows

        assert report.get("code") == ("verification_failed" if how else None), how


def test_a_long_session_is_paged_and_a_repeated_blob_is_carried_once(cli, history, tmp_path):
    with Client() as book:
        book.append(history.session, [user(LARGE), *[user("More")] * 999])
        book.export_bundle(history.session, tmp_path / "bundle")

    [report] = check(cli, tmp_path / "bundle", history.key).rows

    assert (report["version"], report["blobs"]) == (1038, 1)


def test_an_ancestor_whose_key_is_destroyed_comes_with_the_event_that_says_so(
    cli, history, tmp_path
):
    with opened(Settings.load(), read_models=False) as store:
        parent = store.log.load(history.session)
        pending = Pending(Caller(parent.tenant, parent.owner, parent.owner))
        pending.extend(store.log.key(parent.id), parent.version, [Change(KeyDestroyed())])
        pending.terms.destroys = [parent.id]
        store.log.save(*pending.drafts, terms=pending.terms)
    cli("audit", "bundle", history.fork, "-o", tmp_path / "bundle")

    [report] = check(cli, tmp_path / "bundle", history.key).rows

    assert (report["events"], report["erased_streams"]) == (6, [history.session])


def test_a_failed_export_leaves_no_file(cli, history, admin, tmp_path):
    admin.sql("DELETE FROM blob_chunks WHERE number = 1")
    (tmp_path / "out").mkdir()

    cli("audit", "bundle", history.fork, "-o", tmp_path / "out" / "bundle", status=1)

    assert list((tmp_path / "out").iterdir()) == []
