"""Stores each anchor's state and receipts, so that every process can report and serve them.

Anyone who can write to the database can edit these rows. A verifier checks each receipt itself.
"""

from collections.abc import Mapping
from typing import NamedTuple

from minutebook.api.anchors import AnchorKind, Anchors, AnchorState, AnchorStatus
from minutebook.connections.anchors import NO_ANSWER
from minutebook.domain import limits
from minutebook.domain.values import from_micros
from minutebook.store.database import Database
from minutebook.store.log.event_log import system_micros
from minutebook.store.proofs import checkpoints
from minutebook.wire import notes
from minutebook.wire.cosignatures import with_signatures

_ROWS = """
    SELECT name, kind, state, problem, size, accepted_at, tried, tried_at, silent
    FROM anchors ORDER BY kind DESC, name
"""
_ENROL = "INSERT INTO anchors VALUES (?, ?, 'waiting', '', 0, 0, '', 0, 0) ON CONFLICT DO NOTHING"
_ACCEPTED = """
    UPDATE anchors
    SET state = 'ok', problem = '', size = ?, accepted_at = ?, tried = ?, tried_at = ?, silent = ?
    WHERE name = ?
"""
# An anchor that has refused must not clear its alarm by going away.
_FAILED = """
    UPDATE anchors
    SET problem = CASE WHEN state = 'refused' AND ? = 'away' THEN problem ELSE ? END,
        state = CASE WHEN state = 'refused' THEN state ELSE ? END,
        tried = ?, tried_at = ?, silent = ?
    WHERE name = ?
"""
_KEEP = """
    INSERT INTO anchor_receipts VALUES (?, ?, ?, ?, ?) ON CONFLICT (size, anchor)
    DO UPDATE SET checkpoint = excluded.checkpoint, receipt = excluded.receipt
"""
# The last checkpoint of an anchor that is away may be the last with a quorum, so it is kept whole.
# Receipts of an earlier origin are kept too, since only they show what a restore left unchanged.
_THIN_OUT = """
    DELETE FROM anchor_receipts
    WHERE anchor = ? AND substr(checkpoint, 1, CAST(? AS integer)) = ?
    AND size NOT IN (SELECT size FROM anchors) AND size NOT IN (
        SELECT size FROM anchor_receipts WHERE anchor = ? ORDER BY size DESC LIMIT ?
    )
"""
_RECEIPTS = """
    SELECT receipt FROM anchor_receipts WHERE size = ? AND kind = ? AND checkpoint = ?
    ORDER BY anchor
"""


class AnchorRow(NamedTuple):
    name: str
    kind: AnchorKind
    state: AnchorState
    problem: str
    size: int
    accepted_micros: int
    tried: str
    """The signed note of the last attempt."""
    tried_micros: int
    silent: int
    """Whether the last attempt took longer than a caller waits."""

    @property
    def seconds_since_tried(self) -> float:
        return (system_micros() - self.tried_micros) / 10**6


def rows(database: Database) -> list[AnchorRow]:
    return [AnchorRow(*row) for row in database.rows(_ROWS)]


def enrol(database: Database, kinds: Mapping[str, AnchorKind], *, forget_others: bool) -> None:
    """Gives each named anchor a row. It writes nothing if the rows are already right."""
    known = {row.name for row in rows(database)}
    gone = known - kinds.keys() if forget_others else set()
    if gone or kinds.keys() - known:
        with database.change() as tx:
            for name, kind in kinds.items():
                tx.execute(_ENROL, [name, kind])
            for name in gone:
                tx.execute("DELETE FROM anchors WHERE name = ?", [name])


def record_receipt(
    database: Database, row: AnchorRow, note: str, size: int, receipt: bytes, seconds: float
) -> None:
    """`seconds` is how long the anchor took to answer."""
    name, now, slow = row.name, system_micros(), seconds > limits.ANCHOR_WAIT_SECONDS.value
    with database.change() as tx:
        if receipt:
            tx.execute(_KEEP, [size, name, row.kind, note, receipt])
            origin, recent = note[: note.index("\n") + 1], limits.RECENT_CHECKPOINTS.value
            tx.execute(_THIN_OUT, [name, len(origin), origin, name, recent])
        tx.execute(_ACCEPTED, [size, now, note, now, int(slow), name])


def record_failure(
    database: Database, name: str, note: str, state: AnchorState, problem: str
) -> None:
    silent = int(problem == NO_ANSWER)
    with database.change() as tx:
        tx.execute(_FAILED, [state, problem, state, note, system_micros(), silent, name])


def receipts(database: Database, kind: AnchorKind, note: str, size: int) -> list[bytes]:
    """What the anchors of one kind returned for a note, which is given as the signer made it."""
    return [receipt for (receipt,) in database.rows(_RECEIPTS, [size, kind, note])]


def cosigned(database: Database, note: str, size: int) -> str:
    """The signer's note with every cosignature that is stored for it."""
    lines = b"".join(receipts(database, "witness", note, size))
    return with_signatures(note, lines.decode(errors="replace")) if lines else note


def current_origin(database: Database) -> str:
    epochs = database.rows("SELECT epoch FROM epochs ORDER BY number")
    return notes.origin(epochs[0][0], epochs[-1][0])


def report(database: Database) -> Anchors:
    origin, signer = current_origin(database), checkpoints.posted(database)
    signed = notes.size_in(signer.note) if signer and signer.note else 0
    keys = [str(it.named(origin)._replace(last_size=None)) for it in signer.keys] if signer else []
    return Anchors(
        origin=origin,
        public_key=keys[0] if keys else "",
        retired_keys=keys[1:],
        anchors=[
            AnchorStatus(
                name=row.name,
                kind=row.kind,
                state=row.state,
                problem=row.problem,
                size=row.size,
                accepted_at=from_micros(row.accepted_micros) if row.accepted_micros else None,
                lag_events=max(signed - row.size, 0),
            )
            for row in rows(database)
        ],
    )
