"""A client that masks secrets before they leave the machine.

Only what is sent is masked. The files stay as they are, and so do their hashes and offsets, by
which an import resumes.
"""

import hashlib
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

from cachetools import LRUCache

from minutebook.api.options import request
from minutebook.api.sessions import Receipt, SessionRow
from minutebook.client.blocking import Client
from minutebook.domain.entries import Entry, SourceMark
from minutebook.domain.secrets.detection import secrets_in
from minutebook.domain.secrets.masking import Masker, texts_in
from minutebook.domain.secrets.traces import Finder, traces_of
from minutebook.domain.session.commands import Append, ImportedSession

T = TypeVar("T")

_REMEMBERED_TEXTS = 500
_DESCRIPTION = ("title", "labels", "meta")
_LAST_WORD = re.compile(rb"(?<![\w+/=.-])[\w+/=.-]+\Z")


class MaskingClient(Client):
    """It overrides the three calls by which an importer sends content."""

    def append(self, session_id: str, entries: Any, **options: Any) -> Receipt:
        given = entries if isinstance(entries, list) else [entries]
        valid = request(Append, session_id=session_id, entries=given).entries
        return super().append(session_id, [*map(_without_cut_word, self._masked(valid))], **options)

    def create_session(self, **new: Any) -> SessionRow:  # type: ignore[override]
        described = {name: self._masked(new[name]) for name in _DESCRIPTION if new.get(name)}
        return super().create_session(**new | described)

    def import_sessions(self, sessions: Sequence[ImportedSession]) -> list[str]:  # type: ignore[override]
        masked = self._masked(list(sessions))
        return super().import_sessions(
            [it.changed({"entries": [*map(_without_cut_word, it.entries)]}) for it in masked]
        )

    @cached_property
    def _seen(self) -> "LRUCache[bytes, None]":
        """Recent secrets. A later line may repeat one without the words that gave it away."""
        return LRUCache(_REMEMBERED_TEXTS)

    def _masked(self, value: T) -> T:
        whole = b"\n".join(texts_in(value))
        found = {text for secret in secrets_in(whole) for text in secret.texts}
        finder = Finder(traces_of(found.union(self._seen), _digest), _digest)
        self._seen.update(dict.fromkeys(found))
        return Masker(finder).masked(value) if finder.occurs_in(whole) else value


def _without_cut_word(entry: Entry) -> Entry:
    """A line that is still being written may end in a secret that is too short to recognise yet."""
    if not (isinstance(entry, SourceMark) and entry.original) or entry.side_file:
        return entry
    data = _LAST_WORD.sub(lambda word: b"*" * len(word[0]), entry.original.data)
    return entry.changed({"original": entry.original.changed({"data": data})})


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()
