"""Masks an event's content, including its blobs and the other chunks of a streamed message."""

import hashlib
from collections.abc import Iterator, Sequence

from minutebook.domain.events import Content, Event
from minutebook.domain.large_bodies import pieces
from minutebook.domain.messages import Blob, Original, Part, Splice
from minutebook.domain.secrets.detection import LONGEST_BYTES
from minutebook.domain.secrets.masking import Masker
from minutebook.domain.secrets.traces import Finder, Span
from minutebook.domain.session import events as e
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.session_content import Body, streamed_chunks, windows


def spans_in(log: Log, finder: Finder, body: Body) -> Iterator[Span]:
    for offset, data, own in windows(body.chunks(log), LONGEST_BYTES):
        for start, end, is_base64 in finder.spans(data):
            if start in own:
                yield Span(offset + start, offset + end, is_base64)


def blobs_in(content: Content) -> tuple[Blob, ...]:
    splices = content.original.splices if content.original else []
    parts = content.parts if isinstance(content, e.MessageContent) else []
    return (*(it.blob for it in splices), *(it.blob for it in parts if it.blob))


class ContentMasker:
    """Masks one session's content. It stores each masked blob, for the caller to refer to."""

    def __init__(self, log: Log, session_id: str, finder: Finder) -> None:
        self._log = log
        self._session_id = session_id
        self._masker = Masker(finder)

    def masked(self, content: Content) -> Content:
        """Returns the same object if it has no copy."""
        changed = content
        if content.original and content.original.splices:
            changed = changed.changed({"original": self._original(content.original)})
        if isinstance(content, e.MessageContent):
            changed = changed.changed({"parts": [self._part(it) for it in content.parts]})
        changed = self._masker.masked(changed)
        return content if changed == content else changed

    def masked_chunks(self, first: Event) -> Iterator[tuple[Event, Content]]:
        """Yields the chunks of a streamed message that have a copy or a part of one, masked."""
        for chunks in streamed_chunks(self._log, first).values():
            texts = [content.text.encode() for _, content in chunks]
            for (event, content), text in zip(chunks, self._pieces(texts), strict=True):
                if isinstance(text, bytes) and text != content.text.encode():
                    # The chunk's own frame has the same part of the secret, which cannot be found.
                    yield event, content.changed({"text": text.decode(), "original": None})

    def _part(self, part: Part) -> Part:
        return part.changed({"blob": self._pieces([part.blob])[0]}) if part.blob else part

    def _original(self, original: Original) -> Original:
        data, splices = b"", []
        for piece in self._pieces([*pieces(original)]):
            if isinstance(piece, Blob):
                splices.append(Splice(offset=len(data), blob=piece))
            else:
                data += piece
        return Original(data=data, splices=splices)

    def _pieces(self, whole: Sequence[bytes | Blob]) -> list[bytes | Blob]:
        """Masks a body that is stored in pieces. A copy may begin in one and end in another."""
        body = Body(self._session_id, 0, "other", whole)
        spans, offset = list(spans_in(self._log, self._masker.finder, body)), 0
        masked: list[bytes | Blob] = []
        for piece in whole:
            if isinstance(piece, Blob):
                is_touched = any(it.start < offset + piece.size and it.end > offset for it in spans)
                masked.append(self._blob(piece, offset, spans) if is_touched else piece)
            else:
                masked.append(self._masker.overwritten(piece, offset, spans))
            offset += piece.size if isinstance(piece, Blob) else len(piece)
        return masked

    def _blob(self, blob: Blob, offset: int, spans: Sequence[Span]) -> Blob:
        """Reads the blob twice, since a chunk is stored under the hash of the whole."""
        key = self._log.key(self._session_id)

        def chunks() -> Iterator[bytes]:
            at = offset
            for chunk in self._log.blobs.chunks(key, blob):
                yield self._masker.overwritten(chunk, at, spans)
                at += len(chunk)

        digest = hashlib.sha256()
        for chunk in chunks():
            digest.update(chunk)
        masked = Blob(sha256=digest.hexdigest(), size=blob.size)
        for number, chunk in enumerate(chunks()):
            if self._log.blobs.put_chunk(key, masked, number, chunk):
                break
        return masked
