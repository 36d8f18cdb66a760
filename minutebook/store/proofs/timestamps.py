"""Stores the timestamps of checkpoints, and finds those that say most about an event.

An event's first timestamp is the one that matters, so old timestamps outlive their checkpoints.
Anyone who can write to the database can edit these rows. A verifier checks each of them itself.
"""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from minutebook.api.timestamps import ProvenTimestamp
from minutebook.domain import limits
from minutebook.domain.errors import InvalidArgument
from minutebook.domain.values import to_micros
from minutebook.store.database import Database
from minutebook.store.proofs.checkpoints import TIMESTAMP_SUFFIX
from minutebook.store.proofs.tree import Tree
from minutebook.wire import merkle
from minutebook.wire.notes import Checkpoint
from minutebook.wire.timestamps import certificates_in

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

_HOUR_MICROS = 3600 * 10**6
_PAGE_ROWS = 256
_ROWS = "SELECT origin, size, root, response FROM timestamps"
_SAVE = """
    INSERT INTO timestamps VALUES (?, ?, ?, ?, ?) ON CONFLICT (size) DO UPDATE
    SET origin = excluded.origin, root = excluded.root, hour = excluded.hour,
        response = excluded.response
    WHERE timestamps.origin != excluded.origin OR timestamps.root != excluded.root
"""
_THIN_OUT = """
    DELETE FROM timestamps
    WHERE hour < ? AND size NOT IN (SELECT max(size) FROM timestamps GROUP BY hour)
"""


def save(database: Database, checkpoint: Checkpoint, response: bytes, time: datetime) -> None:
    """Keep a checkpoint's first timestamp. Of older hours, keep only each one's last checkpoint."""
    origin, size, root = checkpoint
    hour = to_micros(time) // _HOUR_MICROS
    with database.change() as tx:
        last = tx.execute("SELECT hour FROM timestamps ORDER BY size DESC LIMIT 1").fetchall()
        tx.execute(_SAVE, [size, origin, root, hour, response])
        if last and (before := last[0][0]) != hour:
            # Count from the earlier of the two, so that one wrong time cannot thin out recent ones.
            tx.execute(_THIN_OUT, [min(before, hour) - limits.RECENT_TIMESTAMP_HOURS.value])


def of(database: Database, checkpoint: Checkpoint) -> bytes | None:
    rows = database.rows(f"{_ROWS} WHERE size = ?", [checkpoint.size])
    return next((row[3] for row in rows if tuple(row[:3]) == checkpoint), None)


def after(database: Database, size: int) -> Iterator[tuple[Checkpoint, bytes]]:
    """Yields the checkpoints larger than `size`, smallest first, each with its timestamp."""
    sql = f"{_ROWS} WHERE size > ? ORDER BY size LIMIT ?"
    while rows := database.rows(sql, [size, _PAGE_ROWS]):
        for origin, size, root, response in rows:
            yield Checkpoint(origin, size, root), response


def proven(database: Database, position: int, signed: Checkpoint) -> list[ProvenTimestamp]:
    """The first timestamp that covers `position`, and the timestamp of `signed` itself."""
    tree, found = Tree(database), []
    for earlier, response in after(database, position - 1):
        if earlier.size >= signed.size:
            break
        hashes = tree.consistency(earlier.size, signed.size)
        if merkle.extends(signed.root, signed.size, earlier.root, earlier.size, hashes):
            found.append(ProvenTimestamp(**earlier._asdict(), response=response, hashes=hashes))
            break
    if own := of(database, signed):
        found.append(ProvenTimestamp(**signed._asdict(), response=own))
    return found


def beside(file: Path) -> bytes | None:
    """The timestamp that is kept beside a checkpoint's file, if there is one."""
    with suppress(FileNotFoundError), file.with_suffix(TIMESTAMP_SUFFIX).open("rb") as opened:
        return opened.read(limits.TIMESTAMP_BYTES.value)
    return None


def read_roots(path: Path) -> list["Certificate"]:
    with path.open("rb") as file:
        limits.ROOTS_BYTES.check(len(data := file.read(limits.ROOTS_BYTES.value + 1)))
    try:
        return certificates_in(data)
    except InvalidArgument:
        raise InvalidArgument(f"{path} holds no certificate, in PEM or in DER.") from None
