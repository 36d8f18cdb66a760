"""Names and reads the objects of a checkpoint bucket. See `docs/operators/locked-storage.md`.

An object's name holds its whole checkpoint, so one listing is enough to compare every checkpoint
with the log. Nothing can be removed from the bucket, so an object that is not what its name says is
passed over. If it were an error, one stray upload would stop every restore for good.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from typing import NamedTuple, TypeVar

from minutebook.domain import errors, limits
from minutebook.store.locked_storage.bucket import Bucket, Stored
from minutebook.store.proofs.checkpoints import KEY_FILE, Folder
from minutebook.store.recovery import ledger
from minutebook.store.recovery.seen_events import SeenEvent
from minutebook.wire import notes
from minutebook.wire.notes import Checkpoint, PublicKey, key_name

_OF_CHECKPOINT = re.compile(
    r"checkpoints/(minutebook(?:/[0-9a-f]{32}){1,2})/([0-9]{16})-([0-9a-f]{64})"
    r"\.(tsr|[0-9]+\.checkpoint)"
)
LEDGER_ENTRY = re.compile(r"ledger/([0-9]{19})-([0-9]{19})\.entry")
_READERS, _PAGE_OBJECTS = 8, 256
_T = TypeVar("_T")
_R = TypeVar("_R")


def note_name(checkpoint: Checkpoint, note: str) -> str:
    """A note that has gained a cosignature gets a new name, since no object is ever replaced."""
    signatures = note.rpartition("\n\n")[2].count("\n")
    return f"{_stem(checkpoint)}.{signatures}.checkpoint"


def timestamp_name(checkpoint: Checkpoint) -> str:
    return f"{_stem(checkpoint)}.tsr"


def entry_text(name: str, entry: bytes, key: PublicKey) -> str:
    """What the log's key signs of a ledger entry. No checkpoint or handover has this form."""
    return f"minutebook/ledger/v1\n{key.name}\n{name}\n{sha256(entry).hexdigest()}\n"


def _stem(checkpoint: Checkpoint) -> str:
    return f"checkpoints/{checkpoint.origin}/{checkpoint.size:016}-{checkpoint.root.hex()}"


class Listed(NamedTuple):
    """An object, and the checkpoint that its name claims it is about."""

    checkpoint: Checkpoint
    stored: Stored


class Contents:
    """What a bucket held at one moment. List it before reading the log, so that it is not ahead."""

    def __init__(self, bucket: Bucket, since: tuple[str, int] | None = None) -> None:
        """With `since`, an origin and a size, the earlier checkpoints are not listed."""
        self.bucket = bucket
        self.default_lock_days = bucket.require_lock()
        origin, after = (f"{since[0]}/", f"{since[1]:016}") if since else ("", "")
        self.notes: list[Listed] = []
        """Largest first. Of one checkpoint's notes, the last to be written comes first."""
        hourly: dict[float, Listed] = {}
        for stored in bucket.listed(f"checkpoints/{origin}", after):
            if not (found := _OF_CHECKPOINT.fullmatch(stored.name)):
                continue
            checkpoint = Checkpoint(sys.intern(found[1]), int(found[2]), bytes.fromhex(found[3]))
            if found[4] == "tsr":
                hourly[stored.written_at.timestamp() // 3600] = Listed(checkpoint, stored)
            else:
                self.notes.append(Listed(checkpoint, stored))
        self.notes.sort(key=lambda it: (it.checkpoint.size, it.stored.written_at), reverse=True)
        self.timestamps = list(hourly.values())
        """The last timestamp of each hour in which any was written."""
        self.ledger = [it for it in bucket.listed("ledger/") if LEDGER_ENTRY.fullmatch(it.name)]
        self._key_object = bucket.find(KEY_FILE)
        self.public_key = self._public_key(self._key_object) if self._key_object else None
        """The log's first key. It is written once the bucket has the whole ledger."""

    def is_of_another_log(self, first_epoch: str) -> bool:
        return bool(self.public_key and self.public_key.name != key_name(first_epoch))

    def require_own(self, first_epoch: str) -> None:
        if self.is_of_another_log(first_epoch):
            raise errors.Misconfigured(
                f"{self.bucket.url} belongs to another log. Give each log a path of its own in "
                "checkpoint_bucket."
            )

    def note(self, listed: Listed, keys: Collection[PublicKey] = ()) -> str | None:
        """The note, if the bucket's key or one of `keys` signed what its name says."""
        note = self.bucket.read(listed.stored, limits.NOTE_BYTES.value + 1).decode(errors="replace")
        # One key at a time, so that no signature line can make another one fail.
        for key in filter(None, [self.public_key, *keys]):
            with suppress(errors.CheckpointUntrusted):
                if Checkpoint.verified(note, [key]) == listed.checkpoint:
                    return note
        return None

    def is_stray(self, listed: Listed, keys: Collection[PublicKey]) -> bool:
        """Whether the object is certainly no checkpoint of this log.

        The bucket's key is older than every checkpoint, unless its lock has ended and someone has
        replaced it. A new key must not make the earlier checkpoints look unsigned.
        """
        key = self._key_object
        is_later = key is not None and key.written_at <= listed.stored.written_at
        return is_later and not self.note(listed, keys)

    def hourly_timestamps(self) -> Iterator[tuple[Checkpoint, bytes]]:
        def read(listed: Listed) -> tuple[Checkpoint, bytes]:
            return listed.checkpoint, self.bucket.read(listed.stored, limits.TIMESTAMP_BYTES.value)

        return _in_threads(read, self.timestamps)

    def entries(
        self, wanted: Iterable[Stored], keys: Collection[PublicKey] = ()
    ) -> Iterator[SeenEvent]:
        """The entries that the bucket's key or one of `keys` signed.

        A restore erases what an entry names, so the right to write to the bucket is not enough.
        """

        def read(stored: Stored) -> SeenEvent | None:
            data = self.bucket.read(stored, limits.EVENT_BYTES.value + limits.NOTE_BYTES.value)
            entry, _, rest = data.partition(b"\n")
            note = rest.decode(errors="replace")
            for key in filter(None, [self.public_key, *keys]):
                with suppress(errors.CheckpointUntrusted):
                    signers = notes.keys_in_force([key], notes.handovers_in(note))
                    expected = entry_text(stored.name, entry, key.for_every_epoch())
                    if notes.signed_text(note, signers) == expected:
                        return ledger.parsed(stored.name, entry)
            return None

        return filter(None, _in_threads(read, wanted))

    def copy_ledger_to(self, folder: Folder) -> None:
        """Put back every entry that the folder has lost, or that was changed there."""
        if self.public_key and not folder.public_key():
            folder.write(KEY_FILE, f"{self.public_key}\n")
        for entry in self.entries(self.ledger):
            ledger.Ledger(folder).put_back(entry)

    def _public_key(self, stored: Stored) -> PublicKey:
        data = self.bucket.read(stored, limits.NOTE_BYTES.value)
        try:
            return PublicKey.parse(data.decode(errors="replace"))
        except errors.InvalidArgument:
            raise errors.Misconfigured(
                f"{self.bucket.url}/{KEY_FILE} is not a log's key. Check checkpoint_bucket."
            ) from None


def _in_threads(read: Callable[[_T], _R], items: Iterable[_T]) -> Iterator[_R]:
    remaining = iter(items)
    with ThreadPoolExecutor(_READERS) as threads:
        while page := list(islice(remaining, _PAGE_OBJECTS)):
            yield from threads.map(read, page)
