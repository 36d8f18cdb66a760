"""A read model's checkpoints, one for each lane (Kafka partition), and its parked streams."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from minutebook.store.database import Dialect, Transaction, insert, lookup, marks
from minutebook.store.log.event_log import Log


class Mark(NamedTuple):
    """A checkpoint: a position, with its event's leaf hash to detect a log that has changed."""

    position: int
    leaf: bytes


class Parked(NamedTuple):
    """A stream that the projection failed on. Its events from `version` on are not applied."""

    stream_id: str
    tenant: str
    owner: str
    version: int
    position: int
    error: str


def position(tx: Transaction) -> int:
    """The position up to which every event has been applied or parked."""
    return int(tx.execute("SELECT min(position) FROM checkpoints").fetchall()[0][0])


def all_marks(tx: Transaction) -> list[Mark]:
    """Every lane's checkpoint, in lane order."""
    sql = "SELECT position, leaf FROM checkpoints ORDER BY lane"
    return [Mark(*row) for row in tx.execute(sql).fetchall()]


def match_log(log: Log, lanes: Collection[Mark]) -> bool:
    """Whether the log still has the event of each checkpoint, with the same leaf hash."""
    begun = {mark for mark in lanes if mark.position}
    leaves = log.rows.leaves([mark.position for mark in begun])
    return all(leaves.get(position) == leaf for position, leaf in begun)


def lock(
    tx: Transaction, dialect: Dialect, lanes: Collection[int] = ()
) -> tuple[int, dict[int, Mark]]:
    """Lock the given lanes, or all, until commit. Returns the lane count and their checkpoints."""
    where = f"WHERE lane IN ({marks(len(lanes))})" if lanes else ""
    sql = f"SELECT lanes, lane, position, leaf FROM checkpoints {where} ORDER BY lane"
    rows = tx.execute(sql + " FOR UPDATE" * (dialect == "postgres"), list(lanes)).fetchall()
    count = rows[0][0] if rows else 0
    expected = sum(lane < count for lane in lanes) if lanes else count
    if len(rows) < expected:  # Lanes were added while the statement waited for the lock.
        return lock(tx, dialect, lanes)
    return count, {lane: Mark(*mark) for _, lane, *mark in rows}


def save(tx: Transaction, lanes: int, moved: Mapping[int, Mark]) -> None:
    insert(
        tx,
        "checkpoints",
        [(lane, lanes, *mark) for lane, mark in moved.items()],
        then="ON CONFLICT (lane) DO UPDATE"
        " SET (lanes, position, leaf) = (excluded.lanes, excluded.position, excluded.leaf)",
    )


def divide(tx: Transaction, lanes: int, at: Mark) -> None:
    tx.execute("DELETE FROM checkpoints WHERE lane >= ?", [lanes])
    save(tx, lanes, dict.fromkeys(range(lanes), at))


def park(tx: Transaction, parked: Parked) -> None:
    unpark(tx, parked.stream_id)
    insert(tx, "parked", [parked])


def unpark(tx: Transaction, stream_id: str) -> None:
    tx.execute("DELETE FROM parked WHERE stream_id = ?", [stream_id])


def parked_count(tx: Transaction) -> int:
    return int(tx.execute("SELECT count(*) FROM parked").fetchall()[0][0])


def parked_among(tx: Transaction, stream_ids: Collection[str]) -> list[Parked]:
    sql = "SELECT parked.* FROM {keys} CROSS JOIN parked WHERE stream_id = column1"
    return [Parked(*row) for row in lookup(tx, sql, ([id_] for id_ in stream_ids))]


def parked_after(tx: Transaction, stream_id: str, limit: int) -> Sequence[Parked]:
    sql = "SELECT * FROM parked WHERE stream_id > ? ORDER BY stream_id LIMIT ?"
    return [Parked(*row) for row in tx.execute(sql, [stream_id, limit]).fetchall()]
