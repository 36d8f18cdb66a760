"""A timestamp as it travels with a bundle."""

from minutebook.domain.values import Count, Model
from minutebook.wire.notes import Checkpoint
from minutebook.wire.timestamps import Timestamp


class ProvenTimestamp(Model):
    """A timestamp of one checkpoint, with the proof that a later checkpoint continues that one."""

    origin: str
    size: Count
    root: bytes
    response: bytes
    """The authority's RFC 3161 response over the checkpoint's three lines of text."""
    hashes: list[bytes] = []
    """The consistency proof. It is empty if the two checkpoints are the same."""

    def as_timestamp(self) -> Timestamp:
        return Timestamp(Checkpoint(self.origin, self.size, self.root), self.response, self.hashes)
