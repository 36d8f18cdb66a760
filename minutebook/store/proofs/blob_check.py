"""Checks blobs against the digests that their events recorded. It needs no key."""

from collections.abc import Callable, Iterator

from minutebook.domain import limits
from minutebook.store.database import Transaction
from minutebook.wire.envelope import blob_digest

_REMEMBERED_BLOBS = 10_000
_SHAPE = """
    SELECT size, count(*), min(number), max(number)
    FROM blobs JOIN blob_chunks USING (stream_id, blob_id)
    WHERE stream_id = ? AND blob_id = ? AND state = 'referenced' GROUP BY size
"""
_CHUNK = "SELECT sealed FROM blob_chunks WHERE stream_id = ? AND blob_id = ? AND number = ?"
_CHANGED = "a blob is not what was recorded"


class BlobChecker:
    def __init__(self, tx: Transaction, before_hashing: Callable[[], object]) -> None:
        self.uncovered: set[tuple[str, str]] = set()
        """The blobs that are present, but have no recorded digest to be checked against."""
        self._tx = tx
        self._before_hashing = before_hashing
        self._matched: set[tuple[str, str, str]] = set()
        """Many events can name one blob, which is then hashed only once."""

    def problem(self, stream_id: str, blob_id: str, digest: str | None) -> str | None:
        """What is wrong with the blob, if anything."""
        if (stream_id, blob_id, digest) in self._matched:
            return None
        [(size, *chunks)] = self._tx.execute(_SHAPE, [stream_id, blob_id]).fetchall() or [(0,)]
        count = max(1, -(-size // limits.BLOB_CHUNK_BYTES.value))
        if chunks != [count, 0, count - 1] or size < 0:
            return _CHANGED if chunks and chunks[0] >= count else "a blob, or part of one, is gone"
        if digest is None:
            self.uncovered.add((stream_id, blob_id))
            return None
        self._before_hashing()
        if blob_digest(size, self._chunks(stream_id, blob_id, count)).hex() != digest:
            return _CHANGED
        if len(self._matched) == _REMEMBERED_BLOBS:
            self._matched.clear()
        self._matched.add((stream_id, blob_id, digest))
        return None

    def _chunks(self, stream_id: str, blob_id: str, count: int) -> Iterator[bytes]:
        for number in range(count):
            for (sealed,) in self._tx.execute(_CHUNK, [stream_id, blob_id, number]).fetchall():
                yield sealed
