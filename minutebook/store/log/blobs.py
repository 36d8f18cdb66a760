"""Blob storage: large content, sealed in chunks under its stream's key, stored once per stream."""

import hashlib
from collections.abc import Callable, Iterable, Iterator

from minutebook.domain import errors, limits
from minutebook.domain.messages import Blob
from minutebook.store.database import Database, Transaction
from minutebook.store.keys.sealing import Key
from minutebook.wire.envelope import blob_digest

CHUNK_BYTES = limits.BLOB_CHUNK_BYTES.value
_THIS_BLOB = "stream_id = ? AND blob_id = ?"


def blob_id(key: Key, blob: Blob) -> str:
    return key.digest("blob", f"{blob.sha256}:{blob.size}")


class BlobStore:
    def __init__(self, database: Database, clock_micros: Callable[[], int]) -> None:
        self._database = database
        self._clock_micros = clock_micros

    def put_chunk(self, key: Key, blob: Blob, number: int, data: bytes) -> bool:
        """Store a chunk, in any order and any number of times. True once the blob is complete."""
        limits.BLOB_BYTES.check(blob.size)
        wanted = min(CHUNK_BYTES, blob.size - number * CHUNK_BYTES)
        if number >= blob.chunk_count or len(data) != wanted:
            raise errors.InvalidArgument(
                f"Chunk {number} does not fit a blob of {blob.size} bytes."
            )
        this = (key.id, blob_id(key, blob))
        sealed = key.seal(data, _place(*this, number))
        with self._database.write() as tx:
            if not tx.execute("SELECT wrapped FROM keys WHERE key_id = ?", [key.id]).fetchone()[0]:
                raise errors.SessionNotFound
            (state,) = tx.execute(
                "INSERT INTO blobs (stream_id, blob_id, size, state, touched_at)"
                " VALUES (?, ?, ?, 'uploading', ?) ON CONFLICT (stream_id, blob_id)"
                " DO UPDATE SET touched_at = excluded.touched_at RETURNING state",
                [*this, blob.size, self._clock_micros()],
            ).fetchone()
            if state != "uploading":
                return True
            tx.execute(
                "INSERT INTO blob_chunks VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                [*this, number, sealed],
            )
            count = tx.execute(f"SELECT count(*) FROM blob_chunks WHERE {_THIS_BLOB}", this)
            if count.fetchone()[0] < blob.chunk_count:
                return False
        self._complete(key, blob)
        return True

    def put(self, key: Key, blob: Blob, body: bytes | memoryview) -> None:
        for number in range(blob.chunk_count):
            chunk = bytes(body[number * CHUNK_BYTES : (number + 1) * CHUNK_BYTES])
            if self.put_chunk(key, blob, number, chunk):
                return

    def has(self, key: Key, blob: Blob) -> bool:
        sql = f"SELECT 1 FROM blobs WHERE {_THIS_BLOB} AND state != 'uploading'"
        return bool(self._database.rows(sql, [key.id, blob_id(key, blob)]))

    def chunk(self, key: Key, blob: Blob, number: int) -> bytes:
        this = (key.id, blob_id(key, blob))
        return key.open(self._sealed(*this, number), _place(*this, number))

    def chunk_by_id(self, key: Key, id_: str, number: int) -> tuple[bytes, bool]:
        """Return a chunk and whether it is the last. `id_` is the blob id in the envelope."""
        sql = "SELECT sealed, size FROM blob_chunks JOIN blobs USING (stream_id, blob_id)"
        rows = self._database.rows(
            f"{sql} WHERE {_THIS_BLOB} AND number = ?", [key.id, id_, number]
        )
        if not rows:
            raise errors.BlobNotFound
        sealed, size = rows[0]
        return key.open(sealed, _place(key.id, id_, number)), (number + 1) * CHUNK_BYTES >= size

    def chunks(self, key: Key, blob: Blob) -> Iterator[bytes]:
        return (self.chunk(key, blob, number) for number in range(blob.chunk_count))

    def expire(self, key: Key, blobs: Iterable[Blob]) -> None:
        """Has the next sweep delete these blobs, unless an event refers to them."""
        if rows := [(key.id, blob_id(key, blob)) for blob in blobs]:
            with self._database.write() as tx:
                tx.executemany(f"UPDATE blobs SET touched_at = 0 WHERE {_THIS_BLOB}", rows)

    def discard(self, key: Key, blobs: Iterable[Blob]) -> None:
        """Deletes these blobs now, unless an event refers to them."""
        sql = f"SELECT 1 FROM blobs WHERE {_THIS_BLOB} AND state != 'referenced'"
        for this in ((key.id, blob_id(key, blob)) for blob in blobs):
            with self._database.write() as tx:
                if tx.execute(sql, this).fetchall():
                    _remove(tx, this)

    def sweep(self) -> int:
        """Delete the blobs still unreferenced after `ORPHAN_HOURS`, and return how many."""
        expiry = self._clock_micros() - limits.ORPHAN_HOURS.value * 3600 * 10**6
        with self._database.write() as tx:
            orphans = tx.execute(
                "SELECT stream_id, blob_id FROM blobs"
                " WHERE state != 'referenced' AND touched_at < ?",
                [expiry],
            ).fetchall()
            for orphan in orphans:
                _remove(tx, orphan)
        return len(orphans)

    def _sealed(self, stream_id: str, id_: str, number: int) -> bytes:
        sql = f"SELECT sealed FROM blob_chunks WHERE {_THIS_BLOB} AND number = ?"
        if not (rows := self._database.rows(sql, [stream_id, id_, number])):
            raise errors.BlobNotFound
        return bytes(rows[0][0])

    def _complete(self, key: Key, blob: Blob) -> None:
        this, of_plain = (key.id, blob_id(key, blob)), hashlib.sha256()

        def sealed_chunks() -> Iterator[bytes]:
            for number in range(blob.chunk_count):
                sealed = self._sealed(*this, number)
                of_plain.update(key.open(sealed, _place(*this, number)))
                yield sealed

        digest = blob_digest(blob.size, sealed_chunks())
        with self._database.write() as tx:
            if of_plain.hexdigest() == blob.sha256:
                uploading = f"{_THIS_BLOB} AND state = 'uploading'"
                sql = f"UPDATE blobs SET state = 'complete', digest = ? WHERE {uploading}"
                tx.execute(sql, [digest, *this])
                return
            _remove(tx, this)
        raise errors.InvalidArgument("The blob's bytes do not match its sha256; upload it again.")


def _remove(tx: Transaction, blob: tuple[str, str]) -> None:
    tx.execute(f"DELETE FROM blob_chunks WHERE {_THIS_BLOB}", blob)
    tx.execute(f"DELETE FROM blobs WHERE {_THIS_BLOB}", blob)


def _place(stream_id: str, blob: str, number: int) -> str:
    return f"{stream_id}/blob/{blob}/{number}"
