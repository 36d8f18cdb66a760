"""Recomputes leaf hashes from the log's rows, and checks their order, content, blobs and keys.

It reads a page at a time and needs no snapshot: the log only grows, and content is removed in the
same commit as the event that accounts for its removal.
"""

import sqlite3
import struct
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from itertools import chain, pairwise
from typing import Any, NamedTuple

import orjson

from minutebook.domain import limits
from minutebook.domain.aggregate import OtherKeyDestroyed
from minutebook.domain.errors import VerificationFailed
from minutebook.domain.secrets.events import ContentMasked
from minutebook.domain.session.events import ContentRedacted, KeyDestroyed
from minutebook.store.database import Cursor, Transaction, lookup
from minutebook.store.proofs.blob_check import BlobChecker
from minutebook.wire.envelope import BLOB_DIGESTS
from minutebook.wire.leaves import leaf_hash

_PAGE_EVENTS = 1024
_PAGE_BYTES = 4 * limits.MIB
_NO_DIGEST = bytes(32)
_CONTENT_BYTES = """
    SELECT coalesce(sum(length(sealed)), 0) FROM contents WHERE position > ? AND position <= ?
"""
_ROWS = """
    SELECT events.position, epoch_number, recorded_at, stream_id, version, type, owner,
           envelope, content_digest, leaf_hash, sealed
    FROM events LEFT JOIN contents
      ON contents.position = events.position AND contents.position > ? AND contents.position <= ?
    WHERE events.position > ? AND events.position <= ? ORDER BY events.position
"""
_VERSION_BEFORE = """
    SELECT column1, (
        SELECT version FROM events
        WHERE stream_id = column1 AND version <= column2 AND +position < column3
        ORDER BY version DESC LIMIT 1
    ) FROM {keys}
"""
_LIVE_KEYS = """
    SELECT key_id FROM {keys} CROSS JOIN keys WHERE key_id = column1 AND wrapped IS NOT NULL
"""
_ACCOUNTS = """
    SELECT position, type, envelope FROM events WHERE stream_id = ? AND type IN (?, ?, ?, ?)
"""
_REDACTING = (ContentRedacted.type, ContentMasked.type)
_ACCOUNTING = (KeyDestroyed.type, OtherKeyDestroyed.type, *_REDACTING)


class _Before(NamedTuple):
    """The state of the log just before a page. The page's rows must follow on from it."""

    epoch_number: int
    recorded_micros: int
    versions: dict[str, int | None]
    keyed: set[str]
    """The streams that begin in the page and still have their key."""


class LeafChecker:
    """Checks the log's rows. Its methods raise `VerificationFailed` at the first bad row."""

    def __init__(self, tx: Transaction, on_blob: Callable[[], object] = lambda: None) -> None:
        """`on_blob` is called before each blob is hashed, since a page of blobs can take long."""
        self.blobs = BlobChecker(tx, on_blob)
        self.erased = 0
        """The number of events whose content was removed by a recorded erasure or redaction."""
        self.last_account = 0
        """The highest position of an erasure or redaction that explained missing data.

        The caller must verify the log at least that far.
        """
        self._tx = tx
        sql = "SELECT coalesce(min(position), 1), coalesce((SELECT max(position) FROM events), 0)"
        [(first, head)] = tx.execute(f"{sql} FROM events").fetchall()
        if first < 1:
            raise VerificationFailed.at(first, "positions count from 1")
        self.head: int = head
        self.epochs: dict[int, str] = dict(tx.execute("SELECT number, epoch FROM epochs"))
        self._accounts: dict[str, dict[int | None, int]] = {}

    def pages(self, after: int, through: int) -> Iterator[list[bytes]]:
        """Yield the leaf hashes of the positions (`after`, `through`], a page at a time."""
        asked, send = None, getattr(self._tx, "send", None)
        for span, following in pairwise(chain(self._spans(after, through), [range(0)])):
            rows = _fetched(asked or self._ask(span), span)
            before = self._before(span, rows)
            if send and following:  # PostgreSQL reads the next page while this one is hashed.
                asked = self._ask(following)
                send()
            yield self._page(span, rows, before)

    def _spans(self, after: int, through: int) -> Iterator[range]:
        count = _PAGE_EVENTS
        while after < through:
            stop = min(after + count, through)
            [(size,)] = self._tx.execute(_CONTENT_BYTES, [after, stop]).fetchall()
            if size > _PAGE_BYTES and count > 1:
                count //= 2
                continue
            yield range(after + 1, stop + 1)
            after = stop
            if size < _PAGE_BYTES // 2:
                count = min(2 * count, _PAGE_EVENTS)

    def _ask(self, span: range) -> Cursor:
        return self._tx.execute(_ROWS, [span.start - 1, span.stop - 1] * 2)

    def _page(self, span: range, rows: Sequence[Any], before: _Before) -> list[bytes]:
        last_epoch, last_micros, versions, keyed = before
        self._accounts.clear()
        leaves, at, epochs, fail = [], span.start - 1, self.epochs, VerificationFailed.at
        for row in rows:
            position, epoch, micros, stream, version, kind, owner, envelope = row[:8]
            digest, stored_leaf, sealed = row[8:]
            if position != (at := at + 1):
                raise fail(at, "the log has no such event", last=position - 1)
            try:
                leaf = leaf_hash(epochs[epoch], at, micros, sha256(envelope).digest(), digest)
                if leaf != stored_leaf or digest == _NO_DIGEST or len(digest or leaf) != 32:
                    raise fail(at, "the event does not match its leaf hash")
                header = orjson.loads(envelope)
                said = header["stream_id"], header["version"], header["type"], header["owner"]
                if said != (stream, version, kind, owner):
                    raise fail(at, "the index columns differ from the envelope")
                if epoch < last_epoch or micros < last_micros:
                    raise fail(at, "the epoch or the recorded time goes back")
                if version != (versions[stream] or 0) + 1:
                    raise fail(at, "the version is not one more than the stream's previous version")
                if sealed is not None:
                    if sha256(sealed).digest() != digest:
                        raise fail(at, "the content is not what was recorded")
                elif digest is not None:
                    self._account_for("the content is gone", stream, at, version)
                    self.erased += 1
                if "key_commitment" in header and stream not in keyed:
                    self._account_for("the stream's key is gone", stream, at)
                # Removed content takes its blobs along, unless another event names them too.
                if "blobs" in header and (sealed is not None or digest is None):
                    self._check_blobs(header, at)
            except (KeyError, TypeError, ValueError, struct.error):
                raise fail(at, "the row is malformed, or its epoch is unknown") from None
            versions[stream], last_epoch, last_micros = version, epoch, micros
            leaves.append(leaf)
        if at < span[-1]:
            sql = "SELECT min(position) FROM events WHERE position > ?"
            [(following,)] = self._tx.execute(sql, [at]).fetchall()
            raise fail(at + 1, "the log has no such event", last=(following or span.stop) - 1)
        return leaves

    def _before(self, span: range, rows: Sequence[Any]) -> _Before:
        """Look up the state before this page, so that memory use does not grow with the log."""
        first = {row[3]: row for row in reversed(rows)}
        starts = [(stream, row[4], row[0]) for stream, row in first.items()]
        versions = lookup(self._tx, _VERSION_BEFORE, starts)
        keyed = lookup(self._tx, _LIVE_KEYS, (start[:1] for start in starts if start[1] == 1))
        sql = "SELECT epoch_number, recorded_at FROM events WHERE position = ?"
        [(epoch, micros)] = self._tx.execute(sql, [span.start - 1]).fetchall() or [(0, -(2**63))]
        return _Before(epoch, micros, dict(versions), {key_id for (key_id,) in keyed})

    def _check_blobs(self, header: dict[str, Any], position: int) -> None:
        stream_id, digests = header["stream_id"], dict(header.get(BLOB_DIGESTS, ()))
        for blob_id in header["blobs"]:
            if problem := self.blobs.problem(stream_id, blob_id, digests.get(blob_id)):
                # The content may have been removed since the page was read, so look again.
                sql = "SELECT 1 FROM contents WHERE position = ?"
                version = (
                    None if self._tx.execute(sql, [position]).fetchall() else header["version"]
                )
                self._account_for(problem, stream_id, position, version)

    def _account_for(
        self, problem: str, stream_id: str, position: int, version: int | None = None
    ) -> None:
        """Raise unless the key was destroyed, or `version` was redacted, after `position`."""

        def account() -> int:
            known = self._accounts.get(stream_id, {})
            return known.get(version) or known.get(None, 0)

        if not account():
            found: dict[int | None, int] = {}
            for at, kind, envelope in self._tx.execute(
                _ACCOUNTS, [stream_id, *_ACCOUNTING]
            ).fetchall():
                redacts = kind in _REDACTING
                found |= dict.fromkeys(
                    orjson.loads(envelope)["facts"]["versions"] if redacts else [None], at
                )
            self._accounts[stream_id] = found
        if account() <= position:
            raise VerificationFailed.at(position, f"{problem}, and no event accounts for it")
        self.last_account = max(self.last_account, account())


def _fetched(rows: Cursor, span: range) -> list[Any]:
    try:
        return rows.fetchall()
    except sqlite3.OperationalError as error:
        if hasattr(error, "sqlite_errorcode"):
            raise
        # SQLite allows invalid UTF-8 in a text column. This error is Python's failure to decode it.
        raise VerificationFailed.at(span.start, "a row is malformed", last=span[-1]) from None
