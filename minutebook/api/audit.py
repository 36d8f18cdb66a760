"""Methods that give checkpoints, proofs and the evidence for bundles."""

from collections.abc import Collection
from hashlib import sha256
from typing import Annotated

from minutebook.api.access import ADMINS, ANYONE, EXPORT, READ, Access
from minutebook.api.declarations import BY_HAND, GET, POST, ApiService, ClientCall
from minutebook.api.timestamps import ProvenTimestamp
from minutebook.domain import limits
from minutebook.domain.errors import VerificationFailed
from minutebook.domain.values import Count, Instant, Model, Name, Text, at_most
from minutebook.wire import merkle
from minutebook.wire.leaves import leaf_hash
from minutebook.wire.notes import Checkpoint, PublicKey, handovers_in, keys_in_force
from minutebook.wire.timestamps import Timestamp
from minutebook.wire.trust import Trust, Verdict


class GetCheckpoint(Model):
    stored: bool = False
    """Whether to return the latest stored checkpoint, even if the log has grown since or the signer
    refuses to sign.
    """


class Positions(Model):
    first: int
    last: int


class SignedCheckpoint(Model):
    note: str
    """A C2SP signed note, with any cosignatures. Only the note is evidence: origin, size and root
    are copied from it.
    """
    public_key: str
    """The key that the server says it signs with. Verify with a key that you got beforehand."""
    origin: str
    size: int
    root: str
    """The root hash of the tree, in base64."""
    unsigned_events: int = 0
    """The number of events that were committed after this checkpoint."""
    missing_anchors: list[str] = []
    """The witnesses and other anchors that have not accepted this checkpoint."""
    timestamp: bytes | None = None
    """A timestamp authority's RFC 3161 response over the note's text, without its signatures."""
    rehashed: list[Positions] = []
    """The events that the signer read and hashed again for this reply. For all others it relied on
    stored hashes, so a change to them may not have been noticed yet.
    """
    refusal: str | None = None
    """Why and where the signer has refused the log since. Only a `stored` checkpoint has this."""

    def keys_after(self, keys: Collection[PublicKey]) -> list[PublicKey]:
        """`keys`, updated by this note's handovers. Keep the result, to refuse retired keys."""
        of_origins = [it for it in keys if it != it.for_every_epoch()]  # They accept a restore.
        return [*keys_in_force(keys, handovers_in(self.note)), *of_origins]

    def verified(self, keys: Collection[PublicKey] | Trust) -> Checkpoint:
        return self.verdict(Trust.of(keys)).checkpoint

    def verdict(self, trust: Trust) -> Verdict:
        checkpoint = trust.read(self.note).checkpoint
        own = [Timestamp(checkpoint, self.timestamp)] if self.timestamp else []
        return trust.check(self.note, own)


class ProvenEvent(Model):
    """An event with its inclusion proof: the inputs of its leaf hash, and the path to the root."""

    epoch: str
    position: int
    recorded_micros: int
    envelope: bytes
    """The event's header and facts, exactly as they are stored."""
    content_digest: bytes | None = None
    sealed: bytes | None = None
    """The encrypted content. The server never sends it, but bundles of format 1 contain it."""
    hashes: list[bytes] = []
    salt: bytes | None = None
    """Only ListEvidence sets salt and content. SHA-256(salt + content) is content_commitment."""
    content: bytes | None = None

    def verify(self, checkpoint: Checkpoint) -> None:
        """Raises unless the checkpoint's tree holds exactly this envelope at this position."""
        if self.sealed is not None and sha256(self.sealed).digest() != self.content_digest:
            raise VerificationFailed.at(self.position, "the content is not what was recorded")
        leaf, at = self._leaf(), self.position
        if not merkle.includes(checkpoint.root, checkpoint.size, at - 1, leaf, self.hashes):
            raise VerificationFailed.at(at, "the checkpoint does not include this event")

    def _leaf(self) -> bytes:
        # Refuse fields of the wrong size. They are padded or cut for hashing, so could collide.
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
    """The size of a checkpoint that you hold. By default the latest checkpoint is used."""


class InclusionProof(Model):
    event: ProvenEvent
    tree_size: int
    checkpoint: SignedCheckpoint | None = None
    """The latest checkpoint. It is present only if its size is tree_size."""


class GetConsistencyProof(Model):
    old_size: Count
    """The size of the earlier tree, which must be at least 1."""
    tree_size: Count | None = None
    """The size of a checkpoint that you hold. By default the latest checkpoint is used."""


class ConsistencyProof(Model):
    hashes: list[bytes] = []
    tree_size: int
    checkpoint: SignedCheckpoint | None = None
    """The latest checkpoint. It is present only if its size is tree_size."""

    def verify(self, old: Checkpoint, new: Checkpoint) -> None:
        """Raises unless the new tree is the old one with events added."""
        if not merkle.extends(new.root, new.size, old.root, old.size, self.hashes):
            problem = "the later checkpoint does not continue the earlier one"
            raise VerificationFailed.at(1, problem, last=old.size)


class VerifyLog(Model):
    checkpoints: Annotated[
        list[Annotated[Text, at_most(limits.NOTE_BYTES)]], at_most(limits.FILTER_VALUES)
    ] = []
    """Signed notes to check the log against. The server's latest checkpoint is always checked."""


class VerifiedLog(Model):
    events: int = 0
    checkpoints: int = 0
    signed: int = 0
    """The last position that the checkpoints cover."""
    erased_contents: int = 0
    """The number of events whose content was removed by a recorded erasure."""
    unchecked_blobs: int = 0
    """The number of blobs from release 0.1.0, which are present but have no digest in the log."""


class BeginBundle(Model):
    session_id: Name
    withhold: Annotated[list[Name], at_most(limits.WITHHELD_MESSAGES)] = []
    """The messages whose content to leave out, each as VERSION or as ID@VERSION."""
    at_version: Count | None = None
    """The last version to include. By default it is the session's latest. A bundle that stops at
    an earlier version only lists the subagents.
    """
    since: Instant | None = None
    """Bounds on the messages' times: since is included and until is not. If any of the history is
    outside them, all content is withheld except that of the messages between them.
    """
    until: Instant | None = None
    subagents: bool | None = None
    """If false, the bundle only lists the session's subagents. By default it holds them."""


class BegunBundle(Model):
    statement: bytes
    """The JSON document that says what the bundle must hold. Pass it to GetEvidence."""


class GetEvidence(BeginBundle):
    format: Count = 1
    """The bundle's format, which must be 2."""
    statement: Annotated[bytes, at_most(limits.STATEMENT_BYTES)] = b""
    """What BeginBundle returned. Without it, this call begins the bundle, from the other fields."""


class SignedStatement(Model):
    text: bytes
    event: ProvenEvent
    """The bundle.stated event, which has the SHA-256 of `text`."""


class EvidenceStream(Model):
    stream_id: str
    version: int
    """The last version that belongs to the evidence."""
    key: bytes | None = None
    """The stream's secret key. The server never sends it, but bundles of format 1 contain it."""
    destroyed: ProvenEvent | None = None
    """The event that destroyed the stream's key, and with it all of its content."""
    redactions: list[ProvenEvent] = []
    """The redaction events. They explain content that is gone while the stream's key exists."""
    withheld: list[int] = []
    """The versions whose content the bundle must leave out: those in `withhold`, and any others
    that would reveal withheld or redacted text.
    """


class Evidence(Model):
    checkpoint: SignedCheckpoint
    streams: list[EvidenceStream] = []
    """The session, then each ancestor up to the version that was forked, and then the subagents."""
    unsigned_versions: int = 0
    """It is always 0, because the checkpoint covers every version in the statement."""
    statement: SignedStatement
    timestamps: list[ProvenTimestamp] = []
    """The first timestamp that covers the streams' events, and that of the checkpoint itself."""


class ListEvidence(Model):
    session_id: Name
    stream_id: Name
    """The id of the session itself, or of one of its ancestors."""
    after_version: Count = 0
    tree_size: Count
    """The size of the checkpoint that GetEvidence returned."""


class EvidencePage(Model):
    events: list[ProvenEvent] = []
    """Events with consecutive versions. A page may be short, but is empty only at the end."""
    attestation: ProvenEvent | None = None
    """The content.attested event that covers the events with no content_commitment."""


class GetEvidenceChunk(Model):
    session_id: Name
    stream_id: Name
    """The stream's id. With `version`, it identifies the event that refers to the blob."""
    version: Count
    blob_id: Name
    """The blob's id as the envelope lists it, or SHA256:SIZE as the content names it."""
    number: Count = 0
    """The number of the chunk, counting from 0."""


class EvidenceChunk(Model):
    data: bytes = b""
    last: bool = False


AUDIT = ApiService(
    "AuditService",
    "audit.proto",
    "Proves what the log holds. The log is an RFC 6962 tree, whose leaf n - 1 is the event at "
    "position n.",
)

GET_CHECKPOINT = AUDIT.method(
    GetCheckpoint,
    SignedCheckpoint,
    GET("/audit/checkpoint"),
    doc="Returns a signed checkpoint of everything committed so far. With `stored`, or on a "
    "gateway that cannot sign, it returns the latest existing checkpoint.",
    access=ANYONE,
    client=ClientCall("checkpoint"),
)

GET_INCLUSION_PROOF = AUDIT.method(
    GetInclusionProof,
    InclusionProof,
    GET("/sessions/{session_id}/proofs/{version}"),
    doc="Returns the proof that a signed tree holds one event of a session. In Python, check "
    "it with `proof.event.verify(checkpoint)`.",
    access=READ,
    target="session_id",
    client=ClientCall("inclusion_proof"),
)

GET_CONSISTENCY_PROOF = AUDIT.method(
    GetConsistencyProof,
    ConsistencyProof,
    GET("/audit/consistency"),
    doc="Returns the proof that a signed tree extends an earlier tree. In Python, check it "
    "with `proof.verify(old, new)`.",
    access=ANYONE,
    client=ClientCall("consistency_proof"),
)

VERIFY_LOG = AUDIT.method(
    VerifyLog,
    VerifiedLog,
    POST("/audit/verify"),
    doc="Makes the server hash its whole log again, and check it against checkpoints. Only "
    "the operator may ask, and the answer is only as trustworthy as the server.",
    access=Access("read", ADMINS)._replace(operator=True),
    client=BY_HAND,
)

BEGIN_BUNDLE = AUDIT.method(
    BeginBundle,
    BegunBundle,
    POST("/sessions/{session_id}/bundles"),
    doc="Begins the export of a bundle. It lists the session, its ancestors and its subagents, "
    "each with its last version, and records the hash of that statement in the log.",
    access=EXPORT,
    target="session_id",
    client=ClientCall(),
)

GET_EVIDENCE = AUDIT.method(
    GetEvidence,
    Evidence,
    GET("/sessions/{session_id}/evidence"),
    doc="Returns a checkpoint that covers a bundle's statement, and the events that account for "
    "missing content. If it fails with `not_signed_yet`, call it again. If it fails with "
    "`version_conflict`, begin the bundle again.",
    access=EXPORT,
    target="session_id",
    client=BY_HAND,
)

LIST_EVIDENCE = AUDIT.method(
    ListEvidence,
    EvidencePage,
    GET("/sessions/{session_id}/evidence/{stream_id}"),
    doc="Returns a page of the session's own or inherited events for a bundle, each with its "
    "content and its proof.",
    access=EXPORT,
    target="session_id",
    client=BY_HAND,
)

GET_EVIDENCE_CHUNK = AUDIT.method(
    GetEvidenceChunk,
    EvidenceChunk,
    GET("/sessions/{session_id}/evidence/{stream_id}/{version}/{blob_id}/{number}"),
    doc="Returns one decrypted chunk of a blob that an event in a bundle refers to.",
    access=EXPORT,
    target="session_id",
    client=BY_HAND,
)
