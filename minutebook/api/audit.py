"""The audit service's queries and answers. Each has a twin in `proto/minutebook/v1/audit.proto`."""

from collections.abc import Collection
from hashlib import sha256
from typing import Annotated

from minutebook.domain import limits
from minutebook.domain.errors import VerificationFailed
from minutebook.domain.values import Count, Model, Name, Text, at_most
from minutebook.wire import merkle
from minutebook.wire.leaves import leaf_hash
from minutebook.wire.notes import Checkpoint, PublicKey


class GetCheckpoint(Model):
    stored: bool = False


class SignedCheckpoint(Model):
    note: str
    public_key: str
    origin: str
    size: int
    root: str
    unsigned_events: int = 0

    def verified(self, keys: Collection[PublicKey]) -> Checkpoint:
        return Checkpoint.verified(self.note, keys)


class ProvenEvent(Model):
    epoch: str
    position: int
    recorded_micros: int
    envelope: bytes
    content_digest: bytes | None = None
    sealed: bytes | None = None
    hashes: list[bytes] = []
    salt: bytes | None = None
    content: bytes | None = None

    def verify(self, checkpoint: Checkpoint) -> None:
        """Raises unless the checkpoint's tree holds exactly this envelope at this position."""
        if self.sealed is not None and sha256(self.sealed).digest() != self.content_digest:
            raise VerificationFailed.at(self.position, "the content is not what was recorded")
        leaf, at = self._leaf(), self.position
        if not merkle.includes(checkpoint.root, checkpoint.size, at - 1, leaf, self.hashes):
            raise VerificationFailed.at(at, "the checkpoint does not include this event")

    def _leaf(self) -> bytes:
        # The leaf's fields are padded or cut to size, which would let other values hash alike.
        digest = self.content_digest
        fits = len(self.epoch) == 32 and not self.epoch.strip("0123456789abcdef")
        fits &= digest is None or (len(digest) == merkle.HASH_BYTES and any(digest))
        if not (fits and 0 < self.position < 2**63 and abs(self.recorded_micros) < 2**63):
            raise VerificationFailed.at(self.position, "the event is malformed")
        envelope = sha256(self.envelope).digest()
        return leaf_hash(self.epoch, self.position, self.recorded_micros, envelope, digest)


class GetInclusionProof(Model):
    session_id: Name
    version: Count
    tree_size: Count | None = None


class InclusionProof(Model):
    event: ProvenEvent
    tree_size: int
    checkpoint: SignedCheckpoint | None = None


class GetConsistencyProof(Model):
    old_size: Count
    tree_size: Count | None = None


class ConsistencyProof(Model):
    hashes: list[bytes] = []
    tree_size: int
    checkpoint: SignedCheckpoint | None = None

    def verify(self, old: Checkpoint, new: Checkpoint) -> None:
        """Raises unless the new tree is the old one with events added."""
        if not merkle.extends(new.root, new.size, old.root, old.size, self.hashes):
            problem = "the later checkpoint does not continue the earlier one"
            raise VerificationFailed.at(1, problem, last=old.size)


class VerifyLog(Model):
    checkpoints: Annotated[
        list[Annotated[Text, at_most(limits.NOTE_BYTES)]], at_most(limits.FILTER_VALUES)
    ] = []


class VerifiedLog(Model):
    events: int = 0
    checkpoints: int = 0
    signed: int = 0
    erased_contents: int = 0


class GetEvidence(Model):
    session_id: Name
    format: Count = 1
    withhold: Annotated[list[Name], at_most(limits.WITHHELD_MESSAGES)] = []


class EvidenceStream(Model):
    stream_id: str
    version: int
    key: bytes | None = None
    destroyed: ProvenEvent | None = None
    redactions: list[ProvenEvent] = []
    withheld: list[int] = []


class Evidence(Model):
    checkpoint: SignedCheckpoint
    streams: list[EvidenceStream] = []
    unsigned_versions: int = 0


class ListEvidence(Model):
    session_id: Name
    stream_id: Name
    after_version: Count = 0
    tree_size: Count


class EvidencePage(Model):
    events: list[ProvenEvent] = []
    attestation: ProvenEvent | None = None


class GetEvidenceChunk(Model):
    session_id: Name
    stream_id: Name
    version: Count
    blob_id: Name
    number: Count = 0


class EvidenceChunk(Model):
    data: bytes = b""
    last: bool = False
