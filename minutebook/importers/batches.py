"""Sends a file's entries in batches."""

import hashlib
from collections.abc import Callable

from minutebook.api.options import NewSession
from minutebook.client.blocking import Client
from minutebook.domain import limits
from minutebook.domain.entries import Entry
from minutebook.formats.file_reader import Read, Reading

_BATCH_ENTRIES = 400
_BATCH_BYTES = 2 * limits.MIB
# This many entries fit in one request, even if each has the maximum size.
_LARGE_ENTRIES = limits.REQUEST_BYTES.value // (2 * limits.INLINE_BYTES.value) // 2


class Batches:
    """Each batch ends with a `SourceMark` that says how much of the file has been stored.

    Entries that cannot share that commit (a subagent's, or those of a very large record) are sent
    first. If the import stops in between, the next one resends them, and the server drops the
    duplicates by record id.
    """

    def __init__(
        self, book: Client, session_id: str, reading: Reading, on_stored: Callable[[int, int], None]
    ) -> None:
        """`on_stored` is called with each batch's line and byte counts, once it is durable."""
        self._book = book
        self._session_id = session_id
        self._reading = reading
        self._on_stored = on_stored
        self._start = reading.end
        self._reached = reading.reached
        self._own: list[Entry] = []
        self._children: dict[str, tuple[NewSession, list[Entry]]] = {}
        self._count = self._lines = 0
        self._sent = False

    def add(self, read: Read) -> None:
        if len(read.own) > _LARGE_ENTRIES:
            if self._own:
                self._flush()
            *ahead, last = read.own
            for start in range(0, len(ahead), _LARGE_ENTRIES):
                self._book.append(self._session_id, ahead[start : start + _LARGE_ENTRIES])
            read = read._replace(own=[last])
        for child, entry in read.children:
            self._children.setdefault(child["key"] or "", (child, []))[1].append(entry)
        self._own += read.own
        self._count += len(read.own) + len(read.children)
        self._lines += 1
        self._reached = read.reached
        if self._count >= _BATCH_ENTRIES or read.reached.end - self._start >= _BATCH_BYTES:
            self._flush()

    def finish(self, stored_tail: str) -> bool:
        """Store what is left, and say whether anything was new."""
        tail = self._reading.lines.rest
        if not (self._own or self._sent) and hashlib.sha256(tail).hexdigest() == stored_tail:
            return False
        self._own += self._reading.closing()
        self._flush(tail)
        return True

    def _flush(self, tail: bytes = b"") -> None:
        for child, entries in self._children.values():
            self._book.append(self._book.create_session(**child).id, entries)
        mark = self._reading.mark(self._start, self._reached, tail)
        self._book.append(self._session_id, [*self._own, mark])
        self._on_stored(self._lines, self._reached.end - self._start)
        self._start, self._own, self._children, self._count = self._reached.end, [], {}, 0
        self._lines, self._sent = 0, True
