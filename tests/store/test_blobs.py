import hashlib
import random

import pytest

from minutebook.domain import errors, limits
from minutebook.domain.messages import Blob
from tests.store.writing import HOUR_MICROS, said

CHUNK = limits.BLOB_CHUNK_BYTES.value
BODY = random.Random(1).randbytes(CHUNK + 10)


def blob_of(body):
    return Blob(sha256=hashlib.sha256(body).hexdigest(), size=len(body))


BLOB = blob_of(BODY)


@pytest.mark.parametrize("size", [0, 1, CHUNK, CHUNK + 1])
def test_a_blob_comes_back_as_it_went_in(log, writer, size):
    key, blob = writer.stream(), blob_of(BODY[:size])
    log.blobs.put(key, blob, BODY[:size])
    assert b"".join(log.blob_chunks(key.id, blob)) == BODY[:size]


def test_chunks_may_come_in_any_order_and_more_than_once(log, writer):
    key = writer.stream()
    sent = [(1, BODY[CHUNK:]), (1, BODY[CHUNK:]), (0, BODY[:CHUNK])]
    assert [log.blobs.put_chunk(key, BLOB, *chunk) for chunk in sent] == [False, False, True]
    assert b"".join(log.blobs.chunks(key, BLOB)) == BODY


def test_a_blob_is_stored_once_in_a_stream_and_is_unknown_to_others(log, writer):
    key, other = writer.stream(), writer.stream()
    log.blobs.put(key, BLOB, BODY)
    assert log.blobs.put_chunk(key, BLOB, 0, bytes(CHUNK))
    assert b"".join(log.blobs.chunks(key, BLOB)) == BODY
    assert not log.blobs.has(other, BLOB)
    assert not log.blobs.put_chunk(other, BLOB, 0, BODY[:CHUNK])


def test_bytes_that_do_not_match_the_hash_are_dropped_and_can_be_sent_again(log, writer):
    key = writer.stream()
    with pytest.raises(errors.InvalidArgument):
        log.blobs.put(key, BLOB, bytes(len(BODY)))
    assert not log.blobs.has(key, BLOB)

    log.blobs.put(key, BLOB, BODY)
    assert b"".join(log.blobs.chunks(key, BLOB)) == BODY


@pytest.mark.parametrize(("number", "size"), [(0, 10), (1, 9), (1, 11), (2, 0)])
def test_a_chunk_that_does_not_fit_is_refused(log, writer, number, size):
    with pytest.raises(errors.InvalidArgument):
        log.blobs.put_chunk(writer.stream(), BLOB, number, bytes(size))


def test_an_event_cannot_refer_to_an_unfinished_blob(log, writer):
    key = writer.stream()
    referring = writer.extend(key, 1, said("see blob", blobs=(BLOB,)))
    log.blobs.put_chunk(key, BLOB, 0, BODY[:CHUNK])
    assert writer.commit(referring) == [False]

    log.blobs.put_chunk(key, BLOB, 1, BODY[CHUNK:])
    assert writer.commit(referring) == [True]


def test_the_sweep_takes_only_old_blobs_that_no_event_refers_to(log, writer, clock):
    key, bodies = writer.stream(), [b"referenced", b"orphan", b"sent again"]
    referenced, orphan, sent_again = blobs = list(map(blob_of, bodies))
    for blob, body in zip(blobs, bodies, strict=True):
        log.blobs.put(key, blob, body)
    log.blobs.put_chunk(key, BLOB, 1, BODY[CHUNK:])
    writer.commit(writer.extend(key, 1, said("see blob", blobs=(referenced,))))

    clock.micros += limits.ORPHAN_HOURS.value * HOUR_MICROS + 1
    log.blobs.put(key, sent_again, b"sent again")

    assert log.blobs.sweep() == 2
    assert [log.blobs.has(key, blob) for blob in blobs] == [True, False, True]
    assert writer.commit(writer.extend(key, 2, said("too late", blobs=(orphan,)))) == [False]


def test_blobs_go_with_their_key_and_no_late_upload_brings_one_back(log, writer):
    key = writer.stream()
    log.blobs.put(key, BLOB, BODY)
    writer.commit(writer.destroy(key, 1))

    assert list(log.blob_chunks(key.id, BLOB)) == []
    with pytest.raises(errors.BlobNotFound):
        log.blobs.chunk(key, BLOB, 0)
    with pytest.raises(errors.SessionNotFound):
        log.blobs.put(key, BLOB, BODY)


def test_a_missing_blob_under_a_live_key_is_an_error_and_not_erasure(log, writer):
    with pytest.raises(errors.BlobNotFound):
        list(log.blob_chunks(writer.stream().id, BLOB))
