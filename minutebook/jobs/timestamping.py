"""A timestamp authority as an anchor: it signs the time at which it saw each checkpoint."""

from asyncio import to_thread
from collections.abc import Collection
from urllib.parse import urlsplit

from cryptography.x509 import Certificate

from minutebook.api.anchors import AnchorKind
from minutebook.connections.anchors import AnchorAway, AnchorRefused, post
from minutebook.store.database import Database
from minutebook.store.proofs import timestamps
from minutebook.store.proofs.checkpoints import Folder
from minutebook.wire.notes import Checkpoint
from minutebook.wire.timestamps import Request, verified

_HEADERS = {"Content-Type": "application/timestamp-query", "Accept": "application/timestamp-reply"}
_TRY_LATER = (408, 429)


class TimestampAnchor:
    kind: AnchorKind = "timestamp"
    repeat_seconds: float | None = None

    def __init__(
        self, url: str, roots: Collection[Certificate], database: Database, folder: Folder
    ) -> None:
        """Without `roots`, a timestamp is stored with its signature unchecked."""
        self.name = f"timestamps from {urlsplit(url).hostname}"
        self._url = url
        self._roots = roots
        self._database = database
        self._folder = folder

    async def send(self, note: str, checkpoint: Checkpoint) -> bytes:
        request = await to_thread(Request, checkpoint)
        status, response = await post(self._url, request.body, _HEADERS)
        if status >= 500 or status in _TRY_LATER:
            raise AnchorAway(f"It answered with HTTP {status}.")
        if status not in (200, 201):
            raise AnchorRefused(f"It answered with HTTP {status}. Check timestamp_url.")
        await to_thread(self._keep, checkpoint, request, response)
        return b""  # Timestamps are kept for longer than the other anchors' receipts.

    def _keep(self, checkpoint: Checkpoint, request: Request, response: bytes) -> None:
        try:
            time = request.time_in(response)
        except ValueError as error:
            raise AnchorRefused(str(error)) from None
        if self._roots and not verified(checkpoint, response, self._roots):
            raise AnchorRefused("Its timestamp does not verify against timestamp_roots_file.")
        timestamps.save(self._database, checkpoint, response, time)
        self._folder.add_timestamp(checkpoint, response)
