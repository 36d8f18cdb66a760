"""The transaction that appends to the log: check each write's conditions, then store it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple, assert_never

import orjson

from minutebook.domain.errors import MasterKeyUnavailable
from minutebook.domain.events import Claim
from minutebook.domain.store_events import retired, retirement_of
from minutebook.store import otlp_staging
from minutebook.store.database import Transaction, insert, lookup
from minutebook.store.log import commit_conditions as t
from minutebook.store.log.mapper import NewRow
from minutebook.wire.envelope import BLOB_DIGESTS
from minutebook.wire.leaves import leaf_hash

HEAD = """
    SELECT number, epoch, coalesce(position, 0), coalesce(recorded_at, 0), leaf_hash
    FROM epochs LEFT JOIN events ON position = (SELECT max(position) FROM events)
    ORDER BY number DESC LIMIT 1
"""
_BLOB_DIGESTS = """
    SELECT stream_id, blob_id, digest FROM {keys} CROSS JOIN blobs
    WHERE stream_id = column1 AND blob_id = column2 AND digest IS NOT NULL
"""
_REMEMBER_ANEW = """
    ON CONFLICT (digest) DO UPDATE
    SET (fingerprint, stream_id, first_version, version, position, recorded_at) = (
        excluded.fingerprint, excluded.stream_id, excluded.first_version,
        excluded.version, excluded.position, excluded.recorded_at
    )
"""


class Write(NamedTuple):
    rows: Sequence[NewRow]
    conditions: t.CommitConditions


class Head(NamedTuple):
    epoch_number: int
    epoch: str
    position: int
    recorded_micros: int
    leaf_hash: bytes = b""


class Placed(NamedTuple):
    """The positions, recorded time and leaf hashes assigned to a write's rows."""

    epoch: str
    positions: range
    recorded_micros: int
    leaf_hashes: list[bytes]


Refusal = t.WriteConflict | MasterKeyUnavailable


def store_group(
    tx: Transaction, writes: Sequence[Write], keys_since_micros: int, now_micros: Callable[[], int]
) -> list[Placed | Refusal]:
    """Store a batch of writes, and return each one's positions or the reason it was refused.

    A write is checked against the log and the earlier writes in the batch before any of it is
    stored, so a stale write fails alone and leaves no gap in the positions.
    """
    outcomes: list[Placed | Refusal] = []
    asked, head = tx.execute(HEAD), None
    for wave in _waves(writes):
        accepted, refusals = [], _refusals(tx, wave, keys_since_micros)
        if head is None:
            *last, last_micros, _ = asked.fetchall()[0]
            head = Head._make([*last, max(last_micros, now_micros()), b""])
        for write, refusal in zip(wave, refusals, strict=True):
            if refusal is None:
                covered = _with_blob_digests(tx, write)
                outcomes.append(placed := place(covered, head))
                accepted.append((covered, placed))
                head = head._replace(position=head.position + len(write.rows))
            else:
                outcomes.append(refusal)
        _store(tx, accepted, head.epoch_number)
    return outcomes


def holders(tx: Transaction, claims: Collection[Claim]) -> Iterator[tuple[Claim, str]]:
    sql = (
        "SELECT scope, digest, holder FROM {keys} CROSS JOIN claims"
        " WHERE scope = column1 AND digest = column2"
    )
    return ((Claim(scope, name), by or scope) for scope, name, by in lookup(tx, sql, claims))


def remembered(
    tx: Transaction, digests: Collection[bytes], since_micros: int
) -> Iterator[tuple[bytes, t.Remembered]]:
    sql = (
        "SELECT digest, recorded_at, fingerprint, stream_id, first_version, version, position"
        " FROM {keys} CROSS JOIN idempotency WHERE digest = column1"
    )
    rows = lookup(tx, sql, ([digest] for digest in digests))
    return ((digest, t.Remembered(*row)) for digest, at, *row in rows if at >= since_micros)


def _waves(writes: Sequence[Write]) -> Iterator[list[Write]]:
    """Split the batch into runs of independent writes, which can share SQL statements."""
    wave: list[Write] = []
    taken: set[object] = set()
    alone = False
    for write in writes:
        touched = _touched(write)
        if wave and (alone or touched is None or not taken.isdisjoint(touched)):
            yield wave
            wave, taken = [], set()
        wave.append(write)
        taken.update(touched or ())
        alone = touched is None
    yield wave


def _touched(write: Write) -> set[object] | None:
    """The streams, claims and keys that a write reads or changes; None if they are unknown."""
    conditions = write.conditions
    if (
        conditions.releases
        or conditions.destroys
        or conditions.removes
        or any(type(g) is t.ScopeEmpty for g in conditions.guards)
    ):
        return None
    return {
        *(row.originator_id for row in write.rows),
        *(guard[0] for guard in conditions.guards),
        *(claim for claim, _ in conditions.claims),
        *conditions.drops,
        *([conditions.idempotency.digest] if conditions.idempotency else []),
    }


def _refusals(
    tx: Transaction, wave: Sequence[Write], keys_since_micros: int
) -> list[Refusal | None]:
    guards = [[*streams_continued(write), *write.conditions.guards] for write in wave]
    streams = {g.stream_id for some in guards for g in some if isinstance(g, t.StreamAt)}
    sql = "SELECT column1, (SELECT max(version) FROM events WHERE stream_id = column1) FROM {keys}"
    conditions = [write.conditions for write in wave]
    digests = [each.idempotency.digest for each in conditions if each.idempotency]
    asked = (
        lookup(tx, sql, ([stream_id] for stream_id in streams)),
        remembered(tx, digests, keys_since_micros),
        holders(tx, {claim for each in conditions for claim in _must_be_free(each)}),
    )
    versions, used, held = dict(asked[0]), dict(asked[1]), dict(asked[2])

    def refusal(each: t.CommitConditions, own_guards: list[t.Guard]) -> Refusal | None:
        for key in each.new_keys:
            if retirement_of(key.master_id) in held:
                return retired(key.master_id)
        still_true = (
            not (each.idempotency and each.idempotency.digest in used)
            and not any(claim in held for claim, _ in each.claims)
            and all(_holds(tx, guard, versions) for guard in own_guards)
        )
        return None if still_true else t.WriteConflict()

    return list(map(refusal, conditions, guards))


def _must_be_free(conditions: t.CommitConditions) -> Iterator[Claim]:
    yield from (claim for claim, _ in conditions.claims)
    yield from (retirement_of(key.master_id) for key in conditions.new_keys)


def streams_continued(write: Write) -> list[t.StreamAt]:
    """The version that each of the write's streams must have before the write."""
    before = {row.originator_id: row.originator_version for row in reversed(write.rows)}
    return [t.StreamAt(stream_id, first - 1) for stream_id, first in before.items()]


def _holds(tx: Transaction, guard: t.Guard, versions: dict[str, int | None]) -> bool:
    match guard:
        case t.StreamAt():
            return (versions[guard.stream_id] or 0) == guard.version
        case t.KeyAlive():
            sql = "SELECT count(wrapped) FROM keys WHERE key_id = ?"
        case t.ScopeEmpty():
            sql = "SELECT holder FROM claims WHERE scope = ? LIMIT ?"
            holders = [it for (it,) in tx.execute(sql, [guard.scope, len(guard.but) + 1])]
            return len(holders) <= len(guard.but) and guard.but.issuperset(holders)
        case t.BlobStored():
            sql = (
                "SELECT count(*) FROM blobs"
                " WHERE stream_id = ? AND blob_id = ? AND size = ? AND state != 'uploading'"
            )
        case _:
            assert_never(guard)
    return bool(tx.execute(sql, guard).fetchone()[0])


def _with_blob_digests(tx: Transaction, write: Write) -> Write:
    """Add the digest of each blob to the envelopes that name it, so that the tree covers it.

    This must happen under the write lock. Until then a blob can be removed and uploaded again,
    which gives it other sealed bytes.
    """
    blobs = {guard[:2] for guard in write.conditions.guards if type(guard) is t.BlobStored}
    if not blobs:
        return write
    stored = {(stream, id_): it.hex() for stream, id_, it in lookup(tx, _BLOB_DIGESTS, blobs)}

    def covered(row: NewRow) -> NewRow:
        ids = orjson.loads(row.state).get("blobs", ()) if b'"blobs":' in row.state else ()
        digests = {id_: it for id_ in ids if (it := stored.get((row.originator_id, id_)))}
        if not digests:
            return row
        envelope = row.state[:-1] + b"," + orjson.dumps({BLOB_DIGESTS: digests})[1:]
        return row._replace(state=envelope, envelope_digest=sha256(envelope).digest())

    return write._replace(rows=list(map(covered, write.rows)))


def place(write: Write, head: Head) -> Placed:
    positions = range(head.position + 1, head.position + 1 + len(write.rows))
    epoch, micros = head.epoch, head.recorded_micros
    hashes = [
        leaf_hash(epoch, position, micros, row.envelope_digest, row.content_digest)
        for position, row in enumerate(write.rows, start=positions.start)
    ]
    return Placed(head.epoch, positions, head.recorded_micros, hashes)


def _store(tx: Transaction, accepted: Sequence[tuple[Write, Placed]], epoch_number: int) -> None:
    events, contents, receipts = [], [], []
    for write, (_, positions, micros, hashes) in accepted:
        for position, row, leaf in zip(positions, write.rows, hashes, strict=True):
            stream = (row.originator_id, row.originator_version, row.topic, row.owner)
            events.append(
                (position, epoch_number, micros, *stream, row.state, row.content_digest, leaf)
            )
            if row.sealed:
                contents.append((position, row.sealed))
        if idempotency := write.conditions.idempotency:
            receipts.append((*receipt(idempotency, write.rows, positions.stop - 1), micros))
    conditions = [write.conditions for write, _ in accepted]
    claims = [
        (*claim, None if holder == claim.scope else holder)
        for each in conditions
        for claim, holder in each.claims
    ]
    insert(tx, "events", events)
    insert(tx, "contents", contents)
    insert(tx, "idempotency", receipts, then=_REMEMBER_ANEW)
    insert(tx, "keys", [key for each in conditions for key in each.new_keys])
    insert(tx, "claims", claims)
    for each in conditions:
        _change_existing(tx, each)


def receipt(key: t.Idempotency, rows: Sequence[NewRow], last_position: int) -> tuple[object, ...]:
    """The row that remembers a write's idempotency key, without its time."""
    stream_id, version, position = key.unchanged or (*rows[-1][:2], last_position)
    first = version + 1 - [row.originator_id for row in rows].count(stream_id)
    return key.digest, key.fingerprint, stream_id, first, version, position


def _change_existing(tx: Transaction, conditions: t.CommitConditions) -> None:
    for claim in conditions.drops:
        tx.execute("DELETE FROM claims WHERE scope = ? AND digest = ?", claim)
    for scope, holder in conditions.releases:
        sql = "DELETE FROM claims INDEXED BY claims_by_holder WHERE holder = ?"
        tx.execute(*((f"{sql} AND scope = ?", [holder, scope]) if scope else (sql, [holder])))
    if removal := conditions.removes:
        tx.executemany("DELETE FROM contents WHERE position = ?", zip(removal.positions))
        blobs = [(removal.stream_id, blob_id) for blob_id in removal.blob_ids]
        for table in ("blob_chunks", "blobs"):
            tx.executemany(f"DELETE FROM {table} WHERE stream_id = ? AND blob_id = ?", blobs)
        otlp_staging.forget_session(tx, removal.stream_id)
    if conditions.forgets:
        otlp_staging.forget_owner(tx, conditions.forgets)
        for sql in (
            "DELETE FROM directory WHERE id = ?",
            "DELETE FROM collectors WHERE owner = ?",
            "DELETE FROM token_uses WHERE owner = ?",
        ):
            tx.execute(sql, [conditions.forgets])
    for guard in conditions.guards:
        if isinstance(guard, t.BlobStored):
            sql = "UPDATE blobs SET state = 'referenced' WHERE stream_id = ? AND blob_id = ?"
            tx.execute(sql, guard[:2])
    for stream_id in conditions.destroys:
        otlp_staging.forget_session(tx, stream_id)
        for sql in (
            "UPDATE keys SET wrapped = NULL WHERE key_id = ?",
            "DELETE FROM contents"
            " WHERE position IN (SELECT position FROM events WHERE stream_id = ?)",
            "DELETE FROM blob_chunks WHERE stream_id = ?",
            "DELETE FROM blobs WHERE stream_id = ?",
            "DELETE FROM claims WHERE scope = ?",
            "DELETE FROM claims WHERE holder = ?",
        ):
            tx.execute(sql, [stream_id])
