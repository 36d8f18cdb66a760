"""Gives the anchors a moment to answer, so that a checkpoint is handed out with its receipts."""

import asyncio
import time
from asyncio import to_thread
from collections.abc import Collection

from minutebook.connections.anchors import NO_ANSWER
from minutebook.domain import limits
from minutebook.store.database import Database
from minutebook.store.log.event_log import system_micros
from minutebook.store.proofs import anchors, checkpoints
from minutebook.store.proofs.anchors import AnchorRow

_POLL_SECONDS = 0.02
_SILENT_SECONDS = 60


async def wait_for_anchors(
    database: Database, retried: Collection[str] = (), *, patient: bool
) -> None:
    """Waits until each anchor has been sent the newest checkpoint, by whichever process.

    `retried` names anchors that are being tried again now, so their earlier failures do not count.
    An anchor that takes too long is marked as silent. Only a `patient` caller waits for it again,
    and only if nothing has tried it for a while: without a server, that is how it is found again.
    """
    began, deadline = system_micros(), time.monotonic() + limits.ANCHOR_WAIT_SECONDS.value

    def is_awaited(row: AnchorRow, note: str) -> bool:
        if row.silent and not (patient and row.seconds_since_tried >= _SILENT_SECONDS):
            return False
        is_old = (
            row.kind == "witness" and row.seconds_since_tried > limits.COSIGNATURE_SECONDS.value
        )
        is_retried = row.name in retried and (row.state != "ok" or is_old)
        return row.tried != note or (is_retried and row.tried_micros < began)

    def is_over() -> bool:
        rows = anchors.rows(database)
        note = signer.note if rows and (signer := checkpoints.posted(database)) else None
        if not (note and note.startswith(f"{anchors.current_origin(database)}\n")):
            return True
        awaited = [row for row in rows if is_awaited(row, note)]
        if time.monotonic() < deadline:
            return not awaited
        for row in awaited:
            anchors.record_failure(database, row.name, row.tried, "away", NO_ANSWER)
        return True

    while not await to_thread(is_over):
        await asyncio.sleep(_POLL_SECONDS)
