"""The lines of a bundle file, one JSON object each. See `docs/reference/storage-format.md`."""

from collections.abc import Iterable, Iterator
from typing import Final, Literal

import orjson

from minutebook.api.audit import EvidenceChunk, EvidenceStream, ProvenEvent, SignedStatement
from minutebook.api.timestamps import ProvenTimestamp
from minutebook.domain.values import Model

FORMAT: Final = 2
_REMEMBERED_BLOBS = 10_000


class Opening(Model):
    format: Literal[1, 2]
    session_id: str
    checkpoint: str
    timestamps: list[ProvenTimestamp] | None = None


class StatedStream(Model):
    stream_id: str
    version: int
    """The last version in the bundle."""
    later_versions: int = 0
    """How many more versions the session had, if the exporter asked for an earlier one."""
    subagent_of: str | None = None
    withheld: list[int] = []


class LeftOut(Model):
    """A subagent that the bundle does not hold."""

    stream_id: str
    subagent_of: str
    reason: Literal["deleted", "not_asked", "after_fork"]


class Statement(Model):
    """What a bundle must hold. A `bundle.stated` event puts its hash under the checkpoint."""

    session_id: str
    streams: list[StatedStream]
    """The session, its ancestors from the nearest, and then their subagents, depth first."""
    left_out: list[LeftOut] = []

    @property
    def events(self) -> int:
        return sum(it.version for it in self.streams)

    @property
    def reasons_left_out(self) -> dict[str, str]:
        return {it.stream_id: it.reason for it in self.left_out}

    @property
    def ancestors(self) -> list[str]:
        return [it.stream_id for it in self.streams[1:] if not it.subagent_of]

    @property
    def subagents(self) -> list[str]:
        return [it.stream_id for it in self.streams if it.subagent_of]

    @property
    def withheld(self) -> list[str]:
        return [f"{it.stream_id}@{version}" for it in self.streams for version in it.withheld]


class Line(Model):
    """One line of a bundle. Exactly one field is set."""

    bundle: Opening | None = None
    statement: SignedStatement | None = None
    stream: EvidenceStream | None = None
    attestation: ProvenEvent | None = None
    event: ProvenEvent | None = None
    chunk: EvidenceChunk | None = None

    def encoded(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode() + b"\n"


def blobs_named(content: bytes) -> list[str]:
    """The blobs that decrypted content refers to, as `SHA256:SIZE`, in the bundle's order."""
    document = orjson.loads(content.partition(b"\n")[0])
    holders = [*document.get("original", {}).get("splices", ()), *document.get("parts", ())]
    return [f"{blob['sha256']}:{blob['size']}" for it in holders if (blob := it.get("blob"))]


class Carried:
    """Tracks the blobs already in a stream's part of a bundle, so that they are not repeated.

    The set of blobs is cleared when it is full, which happens at the same point for the bundle's
    writer and its reader.
    """

    def __init__(self) -> None:
        self._ids: set[str] = set()

    def new(self, blob_ids: Iterable[str]) -> Iterator[str]:
        for blob_id in blob_ids:
            if blob_id not in self._ids:
                if len(self._ids) == _REMEMBERED_BLOBS:
                    self._ids.clear()
                self._ids.add(blob_id)
                yield blob_id
