"""A bucket as an anchor: it is given the ledger, and each checkpoint with its receipts."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from minutebook.api.anchors import AnchorKind
from minutebook.connections.anchors import AnchorAway, AnchorRefused
from minutebook.domain import errors
from minutebook.jobs.signing_keys import CurrentKey
from minutebook.store.database import Database, schema
from minutebook.store.keys.signing_file import SigningKeyFile
from minutebook.store.locked_storage.bucket import Bucket
from minutebook.store.locked_storage.comparison import Comparison
from minutebook.store.locked_storage.contents import (
    LEDGER_ENTRY,
    Contents,
    entry_text,
    note_name,
    timestamp_name,
)
from minutebook.store.proofs import anchors, checkpoints, timestamps
from minutebook.store.proofs.checkpoints import KEY_FILE, Folder
from minutebook.store.recovery import ledger
from minutebook.wire.notes import Checkpoint, SigningKey, handovers_in

_RECEIPTS_SECONDS, _POLL_SECONDS = 0.5, 0.02


class BucketAnchor:
    kind: AnchorKind = "bucket"
    repeat_seconds: float | None = 2  # Ledger entries and receipts arrive between checkpoints.

    def __init__(
        self,
        url: str,
        connect: Callable[[], Bucket],
        lock_days: int,
        database: Database,
        folder: Folder,
        key_file: SigningKeyFile,
    ) -> None:
        self.name = url
        self._connect = connect
        self._lock_days = lock_days
        self._database = database
        self._folder = folder
        self._key_file = key_file
        self._copying = threading.Lock()
        self._bucket: Bucket | None = None
        self._written: set[str] = set()
        """The ledger's entries in the bucket, and the key."""
        self._last_note = ""
        self._timestamped = 0

    async def send(self, note: str, checkpoint: Checkpoint) -> bytes:
        if not self._copying.acquire(blocking=False):
            raise AnchorAway("An earlier copy to it has not finished yet.")
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()

        def copy() -> None:
            try:
                self._copy(note, checkpoint)
            except Exception as error:
                done.set_exception(error)
            else:
                done.set_result(None)

        done.add_done_callback(lambda _: self._copying.release())
        # A daemon, so that a bucket which does not answer cannot keep the process from ending.
        threading.Thread(target=copy, name="minutebook-bucket", daemon=True).start()
        try:
            await asyncio.wrap_future(done)
        except (errors.Misconfigured, errors.LogWentBack) as error:
            raise AnchorRefused(str(error)) from error
        return b""

    def _copy(self, note: str, checkpoint: Checkpoint) -> None:
        """The ledger goes first, so the bucket has every entry that a checkpoint in it covers."""
        bucket = self._bucket = self._bucket or self._opened(checkpoint)

        def write(name: str, data: bytes) -> None:
            bucket.write(name, data, self._lock_days)

        key = self._key()
        for name in self._new_entries():
            entry = (self._folder.path / name).with_suffix(".json").read_bytes().strip()
            if ledger.parsed(name, entry):
                write(name, entry + b"\n" + key.sign(entry_text(name, entry, key.first)).encode())
                self._written.add(name)
        if KEY_FILE not in self._written:
            write(KEY_FILE, f"{key.first}\n".encode())
            self._written.add(KEY_FILE)
        self._wait_for_receipts(note)
        note = anchors.cosigned(self._database, note, checkpoint.size)
        if (name := note_name(checkpoint, note)) != self._last_note:
            write(name, note.encode())
            self._last_note = name
        for stamped, response in timestamps.after(self._database, self._timestamped):
            if stamped.size > checkpoint.size:
                break
            write(timestamp_name(stamped), response)
            self._timestamped = stamped.size

    def _opened(self, checkpoint: Checkpoint) -> Bucket:
        """Learns what the bucket has. It refuses to add to a history that this log contradicts."""
        database = self._database
        # List only from the last checkpoint that was copied. Its size is in the log's database, so
        # it goes back whenever the log does.
        size = next((it.size for it in anchors.rows(database) if it.name == self.name), 0)
        size = min(size, checkpoint.size)
        contents = Contents(self._connect(), since=(checkpoint.origin, size))
        contents.require_own(schema.origin(database))
        comparison, signer = Comparison(contents, database), checkpoints.posted(database)
        if comparison.losses():
            raise errors.LogWentBack(
                "It has events that the log lacks, so the log was cut, rewritten or replaced with "
                "an older copy. Run 'minutebook audit verify' and 'minutebook store recover'."
            )
        if signer and contents.public_key and str(contents.public_key) != signer.public_key:
            raise errors.Misconfigured("It holds another signing key for this log.")
        self._lock_days = max(self._lock_days, contents.default_lock_days)
        self._written = {it.name for it in contents.ledger}
        self._last_note = next((it.stored.name for it in comparison.binding), "")
        if contents.public_key:
            self._written.add(KEY_FILE)
            self._timestamped = size - 1
        copied = (it.checkpoint.size for it in contents.timestamps)
        self._timestamped = max(
            [self._timestamped, *(it for it in copied if it <= checkpoint.size)]
        )
        return contents.bucket

    def _key(self) -> CurrentKey:
        """The key that signed the newest checkpoint."""
        if signer := checkpoints.posted(self._database):
            wanted = signer.keys[0]
            for seed in self._key_file.read().seeds:
                if (key := SigningKey(wanted.name, seed)).public == wanted:
                    return CurrentKey(key, handovers_in(signer.note or ""))
        raise errors.SigningKeyUnavailable(problem="is not the one that signed the last checkpoint")

    def _new_entries(self) -> list[str]:
        with suppress(FileNotFoundError):
            files = os.listdir(self._folder.path / "ledger")
            names = {f"ledger/{file.removesuffix('.json')}.entry" for file in files}
            return sorted(filter(LEDGER_ENTRY.fullmatch, names - self._written))
        return []

    def _wait_for_receipts(self, note: str) -> None:
        """Gives the other anchors a moment, so that most checkpoints are written only once."""
        deadline = time.monotonic() + _RECEIPTS_SECONDS
        while time.monotonic() < deadline:
            others = [it for it in anchors.rows(self._database) if it.kind != self.kind]
            if all(it.tried == note or it.silent for it in others):
                return
            time.sleep(_POLL_SECONDS)
