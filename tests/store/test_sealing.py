"""The stored bytes are recomputed here from their documented layout, with no product code."""

import base64
import hashlib
import hmac
import json
import uuid

import pytest
import zstandard
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from minutebook.domain import errors
from minutebook.domain.events import Change, Claim
from minutebook.domain.messages import Original
from minutebook.domain.session import events as e
from minutebook.store.keys.sealing import Key, MasterKey
from tests.store.writing import MASTER_SECRET, said, texts


def subkey(secret, purpose):
    return hmac.digest(secret, b"minutebook/v1/" + purpose, "sha256")


def sha256(data):
    return hashlib.sha256(data).digest()


def test_a_leaf_hash_covers_epoch_position_time_envelope_and_sealed_content(log, writer, clock):
    writer.stream(said("Hello"))
    rows = log.rows.from_position(1, 10)
    assert [row.sealed is not None for row in rows] == [False, False, True]
    for position, row in enumerate(rows, start=1):
        assert row.leaf_hash == sha256(
            b"\x00\x01"
            + bytes.fromhex(log.rows.head().epoch)
            + position.to_bytes(8, "big")
            + clock.micros.to_bytes(8, "big")
            + sha256(row.state)
            + (sha256(row.sealed) if row.sealed else bytes(32))
        )


def test_the_envelope_holds_header_and_facts_and_commits_to_the_key(log, writer, caller):
    key = writer.stream()
    envelope = json.loads(log.rows.of_stream(key.id)[0].state)
    assert envelope == {
        "stream_id": key.id,
        "version": 1,
        "type": "session.created",
        "schema_version": 1,
        "tenant": "acme",
        "owner": caller.owner,
        "actor": caller.actor,
        "command_id": envelope["command_id"],
        "key_commitment": subkey(key.secret, b"commit").hex(),
        "facts": {"kind": "main"},
    }


@pytest.mark.parametrize(("text", "codec"), [("Hi", 0), ("again " * 500, 1)], ids=["plain", "zstd"])
def test_sealed_bytes_are_format_key_id_codec_nonce_and_ciphertext(log, writer, text, codec):
    key = writer.stream(said(text))
    sealed = log.last_event().sealed
    prefix, nonce, ciphertext = sealed[:18], sealed[18:30], sealed[30:]
    assert prefix == b"\x01" + uuid.UUID(key.id).bytes + bytes([codec])

    associated = prefix + f"{key.id}/2/session.message_appended".encode()
    body = AESGCM(subkey(key.secret, b"seal")).decrypt(nonce, ciphertext, associated)
    document = json.loads(zstandard.decompress(body) if codec else body)
    assert document == {"parts": [{"type": "text", "text": text}]}


def test_the_envelope_commits_to_the_content_under_a_salt_of_the_key_and_the_nonce(log, writer):
    """So a guess cannot be tested once either the key or the sealed bytes are gone."""
    key = writer.stream(said("Hi"), said("Hi"))
    content = b'{"parts":[{"type":"text","text":"Hi"}]}'
    commitments = set()
    for row in log.rows.of_stream(key.id, gt=1, sealed=True):
        salt = hmac.digest(subkey(key.secret, b"digest"), b"salt\0" + row.sealed[18:30], "sha256")
        commitments.add(commitment := json.loads(row.state)["content_commitment"])
        assert base64.b64decode(commitment) == sha256(salt[:16] + content)
    assert len(commitments) == 2


def test_a_wrapped_key_is_a_nonce_and_ciphertext_bound_to_its_id():
    key = Key.generate()
    wrapped = MasterKey(MASTER_SECRET).wrap(key).wrapped
    cipher = AESGCM(subkey(MASTER_SECRET, b"wrap"))
    assert cipher.decrypt(wrapped[:12], wrapped[12:], key.id.encode()) == key.secret


def test_a_digest_is_an_hmac_under_a_subkey_of_the_streams_key():
    key = Key.generate()
    expected = hmac.digest(subkey(key.secret, b"digest"), "name\0Büro".encode(), "sha256")
    assert key.digest("name", "Büro") == expected[:16].hex()


def test_each_sealing_has_a_new_nonce():
    key = Key.generate()
    assert len({key.seal(b"same", "place")[18:30] for _ in range(100)}) == 100


def test_original_bytes_come_back_exactly(log, writer):
    original = Original(data=b'\n{"a": "\\ud83d"}\x00\xff\r\n')
    writer.stream(Change(e.HarnessEventRecorded(), e.MessageContent(original=original)))
    assert log.open(log.last_event(), original=True).original == original


@pytest.mark.parametrize("field", ["stream_id", "version", "type"])
def test_content_opens_only_in_its_own_stream_version_and_type(log, writer, field):
    elsewhere = {"stream_id": writer.stream().id, "version": 3, "type": "session.compacted"}
    writer.stream(said("Hello"))
    with pytest.raises(errors.StoreCorrupt):
        log.open(log.last_event()._replace(**{field: elsewhere[field]}))


def test_content_with_any_byte_changed_or_cut_off_is_corrupt_and_not_erased(log, writer):
    writer.stream(said("Hello"))
    event = log.last_event()
    for index, byte in enumerate(event.sealed):
        head, tail = event.sealed[:index], event.sealed[index + 1 :]
        for damaged in (head + bytes([byte ^ 1]) + tail, head or b"\x01"):
            with pytest.raises(errors.StoreCorrupt):
                log.open(event._replace(sealed=damaged))


def test_destroying_a_key_erases_its_stream_alone_and_changes_no_leaf(open_log, log, writer):
    claim = Claim("names", "digest")
    kept, doomed = writer.stream(said("kept")), writer.stream(said("secret", claims=(claim,)))
    before = log.read(0, 100)
    writer.commit(writer.destroy(doomed, 2))

    after = open_log()
    assert (texts(after, kept), texts(after, doomed)) == (["kept"], [None])
    assert after.read(0, len(before)) == [*before[:-1], before[-1]._replace(sealed=None)]
    assert after.open(before[-1]) is None
    assert after.claims.holders([claim]) == {}
    assert after.load(doomed.id).message_count == 1


def test_a_wrong_master_key_is_an_error_and_not_erasure(open_log, writer):
    key = writer.stream(said("Hello"))
    with pytest.raises(errors.MasterKeyUnavailable):
        texts(open_log(master_secret=bytes(32)), key)


def test_a_key_that_was_lost_is_an_error_and_not_erasure(log, writer):
    key = Key.generate()
    keyless = writer.start(key)
    keyless.conditions.new_keys = []
    writer.commit(keyless, writer.extend(key, 1, said("Hello")))
    with pytest.raises(errors.StoreCorrupt):
        texts(log, key)
