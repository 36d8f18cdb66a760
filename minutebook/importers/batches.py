"""Sends a file's entries in batches."""

import hashlib
from collections.abc import Callable

from minutebook.api.options import NewSession
from minutebook.client.blocking import Client
from minutebook.domain import errors, limits
from minutebook.domain.entries import Entry
from minutebook.domain.session.inline_subagents import without_bytes_of
from minutebook.formats.file_reader import Read, Reading

BATCH_ENTRIES = 400
BATCH_BYTES = 2 * limits.MIB
# This many entries fit in one request, even if each has the maximum size.
LARGE_ENTRIES = limits.REQUEST_BYTES.value // (2 * limits.INLINE_BYTES.value) // 2


class Batch:
    """The entries of some consecutive lines, by the session that they go to."""

    def __init__(self) -> None:
        self.own: list[Entry] = []
        self.children: dict[str, tuple[NewSession, list[Entry]]] = {}
        self.entry_count = self.line_count = 0
        self.awaits_response = False
        """Whether a response's aliases may yet show that the latest entries are copies."""
        self._has_aliases = False

    def add(self, read: Read) -> None:
        for child, entry in read.children:
            self.children.setdefault(child["key"] or "", (child, []))[1].append(entry)
        self.own += read.own
        self.entry_count += len(read.own) + len(read.children)
        self.line_count += 1
        has_aliases = any(it.type == "usage" and it.aliases for it in read.own)
        self._has_aliases |= has_aliases
        self.awaits_response = self._has_aliases and not has_aliases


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
        self._batch = Batch()
        self._sent = False

    def add(self, read: Read) -> None:
        if len(read.own) > LARGE_ENTRIES:
            if self._batch.own:
                self._flush()
            *ahead, last = read.own
            for start in range(0, len(ahead), LARGE_ENTRIES):
                self._book.append(self._session_id, ahead[start : start + LARGE_ENTRIES])
            read = read._replace(own=[last])
        self._batch.add(read)
        self._reached = read.reached
        size = read.reached.end - self._start
        fullness = max(self._batch.entry_count / BATCH_ENTRIES, size / BATCH_BYTES)
        if fullness >= 2 or (fullness >= 1 and not self._batch.awaits_response):
            self._flush()

    def finish(self, stored_tail: str) -> bool:
        """Store what is left, and say whether anything was new."""
        tail = self._reading.lines.rest
        has_lines = self._batch.line_count or self._sent
        if not has_lines and hashlib.sha256(tail).hexdigest() == stored_tail:
            return False
        self._batch.own += self._reading.closing()
        self._flush(tail)
        return True

    def _flush(self, tail: bytes = b"") -> None:
        if self._batch.children and self._book.get_session(self._session_id).erased:
            raise errors.SessionErased
        for child, entries in self._batch.children.values():
            # Given the parent's id, the server refuses the child if the parent has gone since.
            named: NewSession = {**child, "parent_id": self._session_id}
            try:
                self._book.append(self._book.create_session(**named).id, entries)
            except errors.SessionErased:
                self._batch.own = [*without_bytes_of(entries, self._batch.own)]
        mark = self._reading.mark(self._start, self._reached, tail)
        self._book.append(self._session_id, [*self._batch.own, mark])
        self._on_stored(self._batch.line_count, self._reached.end - self._start)
        self._start, self._batch, self._sent = self._reached.end, Batch(), True
