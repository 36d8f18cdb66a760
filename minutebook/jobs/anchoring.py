"""Sends the newest checkpoint to each anchor, apart from the signer and from the other anchors."""

import asyncio
import logging
import time
from asyncio import to_thread
from collections.abc import Sequence
from contextlib import suppress

from minutebook.api.anchors import AnchorState
from minutebook.connections.anchors import NO_ANSWER, Anchor, AnchorAway, AnchorRefused
from minutebook.domain import errors, limits
from minutebook.domain.failures import as_coded_error, failure_log_fields, from_os_error
from minutebook.store.database import Database
from minutebook.store.proofs import anchors, checkpoints
from minutebook.store.proofs.anchors import AnchorRow
from minutebook.wire.notes import Checkpoint, PublicKey

_LOOK_SECONDS = 0.5
_logger = logging.getLogger("minutebook")


class Anchoring:
    """Several processes may do this at once. At worst, an anchor gets a checkpoint twice.

    An anchor that was away is sent only the newest checkpoint, which covers the ones it missed.
    """

    def __init__(self, database: Database, configured: Sequence[Anchor], *, serves: bool) -> None:
        self.anchors = configured
        self._database = database
        # A command that opens a cluster's database may not have the cluster's settings.
        self._knows_all = serves or database.dialect == "sqlite"
        self._woken = {it.name: asyncio.Event() for it in configured}

    def enrol(self) -> None:
        kinds = {it.name: it.kind for it in self.anchors}
        anchors.enrol(self._database, kinds, forget_others=self._knows_all)

    async def wake(self) -> list[str]:
        """Has each anchor that lacks the newest checkpoint tried at once. Returns their names."""
        await to_thread(self.enrol)
        for event in self._woken.values():
            event.set()
        return list(self._woken)

    async def run(self, anchor: Anchor) -> None:
        woken = self._woken[anchor.name]
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await woken.wait()
            at_once = woken.is_set()
            woken.clear()
            # Other components report a database that is down or damaged.
            with suppress(errors.MinutebookError):
                if due := await to_thread(self._due, anchor, at_once):
                    await self._send(anchor, *due)

    def _due(self, anchor: Anchor, at_once: bool) -> tuple[AnchorRow, str, Checkpoint] | None:
        if not ((signer := checkpoints.posted(self._database)) and signer.note):
            return None
        row = next((it for it in anchors.rows(self._database) if it.name == anchor.name), None)
        if row is None:
            anchors.enrol(self._database, {anchor.name: anchor.kind}, forget_others=False)
            return None
        if row.tried == signer.note:
            retry = 0 if at_once else limits.ANCHOR_RETRY_SECONDS.value
            pause = anchor.repeat_seconds if row.state == "ok" else retry
            if pause is None or abs(row.seconds_since_tried) < pause:
                return None
        checkpoint = Checkpoint.verified(signer.note, [PublicKey.parse(signer.public_key)])
        # After a restore or an upgrade, the last checkpoint has an origin that is no longer used.
        is_current = checkpoint.origin == anchors.current_origin(self._database)
        return (row, signer.note, checkpoint) if is_current else None

    async def _send(self, anchor: Anchor, row: AnchorRow, note: str, signed: Checkpoint) -> None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(limits.ANCHOR_SECONDS.value):
                receipt = await anchor.send(note, signed)
        except Exception as error:
            await to_thread(self._failed, row, note, error)
        else:
            answer = note, signed.size, receipt, time.monotonic() - began
            await to_thread(anchors.record_receipt, self._database, row, *answer)

    def _failed(self, row: AnchorRow, note: str, error: Exception) -> None:
        state: AnchorState = "refused" if isinstance(error, AnchorRefused) else "away"
        problem = _problem(error)
        anchors.record_failure(self._database, row.name, note, state, problem)
        if state != row.state and row.state != "refused":
            said = {"anchor": row.name, "reason": problem, **failure_log_fields(error)}
            level = logging.ERROR if state == "refused" else logging.WARNING
            _logger.log(level, f"anchor_{state}", extra=said)


def _problem(error: Exception) -> str:
    if isinstance(error, AnchorAway | AnchorRefused):
        return str(error)
    if isinstance(error, TimeoutError):
        return NO_ANSWER
    return str(from_os_error(error) if isinstance(error, OSError) else as_coded_error(error))
