"""A bundle's file: one JSON object a line. `docs/reference/storage-format.md` gives their order."""

from collections.abc import Iterable, Iterator
from typing import Final, Literal

import orjson

from minutebook.api.audit import EvidenceChunk, EvidenceStream, ProvenEvent
from minutebook.domain.values import Model

FORMAT: Final = 2
_REMEMBERED_BLOBS = 10_000


class Opening(Model):
    format: Literal[1, 2]
    session_id: str
    checkpoint: str


class Line(Model):
    """Has exactly one of its fields."""

    bundle: Opening | None = None
    stream: EvidenceStream | None = None
    attestation: ProvenEvent | None = None
    event: ProvenEvent | None = None
    chunk: EvidenceChunk | None = None

    def encoded(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode() + b"\n"


def blobs_named(content: bytes) -> list[str]:
    """The blobs of an opened content, each as `SHA256:SIZE`, in the order that they follow it."""
    document = orjson.loads(content.partition(b"\n")[0])
    holders = [*document.get("original", {}).get("splices", ()), *document.get("parts", ())]
    return [f"{blob['sha256']}:{blob['size']}" for it in holders if (blob := it.get("blob"))]


class Carried:
    """The blobs that a stream's part of a bundle already has. Writer and reader forget alike."""

    def __init__(self) -> None:
        self._ids: set[str] = set()

    def new(self, blob_ids: Iterable[str]) -> Iterator[str]:
        for blob_id in blob_ids:
            if blob_id not in self._ids:
                if len(self._ids) == _REMEMBERED_BLOBS:
                    self._ids.clear()
                self._ids.add(blob_id)
                yield blob_id
