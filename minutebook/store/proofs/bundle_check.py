"""Verifies an evidence bundle using only public keys: no database, server or master key."""

from codecs import BOM_UTF8
from collections.abc import Callable
from hashlib import sha256
from typing import IO, Any, NamedTuple

import orjson
from pydantic import ValidationError

from minutebook.api.audit import EvidenceChunk, EvidenceStream, ProvenEvent
from minutebook.api.bundle_file import Carried, Line, Opening, blobs_named
from minutebook.domain import errors, limits
from minutebook.domain.attestation import ContentAttested
from minutebook.domain.session.events import ContentRedacted, KeyDestroyed, SessionCreated
from minutebook.domain.values import from_micros
from minutebook.store.keys.sealing import KEY_BYTES, Key, nonce_of
from minutebook.wire.envelope import COMMITMENT, SALT_BYTES, commitment
from minutebook.wire.notes import PublicKey
from minutebook.wire.trust import Trust, Verdict


class Checked(NamedTuple):
    session_id: str
    version: int
    events: int
    blobs: int
    ancestors: list[str]
    erased_streams: list[str]
    origin: str
    tree_size: int
    withheld: list[str]
    """The events that are proven without their content, each as `ID@VERSION`."""
    attested_events: int
    """The number of events whose content is proven only by a later attestation."""
    attested_at: str | None
    """When the last of those attestations was recorded."""
    owner: str
    verdict: Verdict


def check_bundle(file: IO[bytes], trust: Trust | list[PublicKey]) -> Checked:
    """Verify a bundle line by line, and raise at the first line that is wrong."""
    reader = _Reader(file, Trust.of(trust))
    try:
        return reader.check()
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        # Whoever holds the signing key can sign any bytes, so even a proven event may be malformed.
        raise reader.failure("the proven bytes are not a Minutebook event") from None


class _Reader:
    def __init__(self, file: IO[bytes], trust: Trust) -> None:
        self._file = file
        self._number = self._blobs = self._attested_events = self._attested_micros = 0
        self._owner = ""
        self._attested: dict[tuple[str, int], str] = {}
        self._opening: Opening = self._next("bundle", "the header of a bundle")
        self._verdict = trust.check(self._opening.checkpoint)
        self._checkpoint = self._verdict.checkpoint

    def check(self) -> Checked:
        streams: list[EvidenceStream] = []
        # Take the list of ancestors from the proven events, and not from the bundle's own claims.
        wanted: tuple[str, int | None] | None = (self._opening.session_id, None)
        while wanted:
            stream: EvidenceStream = self._next(
                "stream", "the start of the session or of an ancestor"
            )
            stream_id, version = wanted
            if stream.stream_id != stream_id or version not in (None, stream.version):
                raise self.failure("the stream is not the expected session or ancestor")
            streams.append(stream)
            limits.FORK_DEPTH.check(len(streams) - 1)
            wanted = self._stream(stream)
        if any(rest.strip() for rest in iter(self._line, b"")):
            raise self.failure("more data follows the last event")
        return Checked(
            session_id=self._opening.session_id,
            version=streams[0].version,
            events=sum(stream.version for stream in streams),
            blobs=self._blobs,
            ancestors=[stream.stream_id for stream in streams[1:]],
            erased_streams=[stream.stream_id for stream in streams if stream.destroyed],
            origin=self._checkpoint.origin,
            tree_size=self._checkpoint.size,
            withheld=[f"{it.stream_id}@{version}" for it in streams for version in it.withheld],
            attested_events=self._attested_events,
            attested_at=from_micros(self._attested_micros).isoformat()
            if self._attested_events
            else None,
            owner=self._owner,
            verdict=self._verdict,
        )

    def _stream(self, stream: EvidenceStream) -> tuple[str, int] | None:
        """Verify one stream. Returns the (stream, version) that it was forked from, if any."""
        if stream.version < 1:
            raise self.failure("the stream has no events")
        if (stream.key is not None) != (self._opening.format == 1 and not stream.destroyed):
            raise self.failure(
                "a stream must have a key exactly when it is in format 1 and not erased"
            )
        withheld = set(stream.withheld)
        if any(not 1 <= version <= stream.version for version in withheld):
            raise self.failure("a version listed as withheld is not in the stream")
        redacted = self._removed(stream)
        key, carried, parent = None, Carried(), None
        for version in range(1, stream.version + 1):
            event = self._next_event(version)
            header = self._proven(event)
            if (header["stream_id"], header["version"]) != (stream.stream_id, version):
                raise self.failure(f"version {version} is missing")
            if version == 1:
                key, parent = self._key(stream, header), _forked_from(header)
                self._owner = header["owner"]
            if event.content is None and event.sealed is None:
                excused = stream.destroyed or version in redacted or version in withheld
                if event.content_digest is not None and not excused:
                    raise self.failure("the content is gone, and no event accounts for it")
            elif stream.destroyed or version in withheld:
                raise self.failure("the event has content, but is listed as erased or withheld")
            elif key:
                self._sealed_content(key, event, header, carried)
            else:
                self._content(event, header, carried)
        return parent

    def _removed(self, stream: EvidenceStream) -> set[int]:
        """Checks the events that account for missing content. Returns the redacted versions."""
        if stream.destroyed:
            end = self._proven(stream.destroyed)
            if (end["stream_id"], end["type"]) != (stream.stream_id, KeyDestroyed.type):
                raise self.failure("this event does not destroy the stream's key")
        redacted: set[int] = set()
        for header in map(self._proven, stream.redactions):
            if (header["stream_id"], header["type"]) != (stream.stream_id, ContentRedacted.type):
                raise self.failure("this event is not a redaction of the stream")
            redacted.update(header["facts"]["versions"])
        return redacted

    def _next_event(self, version: int) -> ProvenEvent:
        """Read the next event. An attestation line before it replaces the current attestation."""
        line = self._read()
        if line.attestation and line.model_fields_set == {"attestation"}:
            header = self._proven(line.attestation)
            if header["type"] != ContentAttested.type:
                raise self.failure("this event is not an attestation")
            facts = header["facts"]
            numbered = enumerate(facts["commitments"], start=facts["first"])
            self._attested = {(facts["session_id"], at): it for at, it in numbered}
            self._attested_micros = max(self._attested_micros, line.attestation.recorded_micros)
            line = self._read()
        event: ProvenEvent = self._only(line, "event", f"version {version}")
        return event

    def _proven(self, event: ProvenEvent) -> dict[str, Any]:
        try:
            event.verify(self._checkpoint)
        except errors.VerificationFailed as error:
            raise self.failure(error.details["problem"]) from None
        header: dict[str, Any] = orjson.loads(event.envelope)
        return header

    def _content(self, event: ProvenEvent, header: dict[str, Any], carried: Carried) -> None:
        # Require the exact salt length, or bytes could be moved between the content and the salt.
        if event.content is None or event.salt is None or len(event.salt) != SALT_BYTES:
            raise self.failure("the content or its salt is missing")
        if (committed := header.get(COMMITMENT)) is None and event.content_digest:
            committed = self._attested.get((header["stream_id"], header["version"]))
            self._attested_events += 1
        if commitment(event.salt, event.content) != committed:
            raise self.failure("the content is not what was recorded")
        for blob in carried.new(blobs_named(event.content)):
            self._blob(blob, lambda name: name)

    # Bundle format 1, which carries sealed content and the stream's key

    def _key(self, stream: EvidenceStream, first: dict[str, Any]) -> Key | None:
        if stream.key is None:
            return None
        key = Key(stream.stream_id, stream.key)
        if len(stream.key) != KEY_BYTES or key.commitment != first.get("key_commitment"):
            raise self.failure("the stream's key is not the one that this event commits to")
        return key

    def _sealed_content(
        self, key: Key, event: ProvenEvent, header: dict[str, Any], carried: Carried
    ) -> None:
        if event.sealed is None or event.content is not None:
            raise self.failure("the content is not sealed, which format 1 requires")
        try:
            plain = key.open(event.sealed, f"{key.id}/{header['version']}/{header['type']}")
        except errors.StoreCorrupt:
            raise self.failure("the content does not open with the stream's key") from None
        # Check the commitment too, or formats 1 and 2 could prove different content for one event.
        opened = commitment(key.salt(nonce_of(event.sealed)), plain)
        if header.get(COMMITMENT, opened) != opened:
            raise self.failure("the content is not what was recorded")
        for blob_id in carried.new(header.get("blobs", ())):
            self._blob(blob_id, lambda name: key.digest("blob", name))

    def _blob(self, expected: str, id_of: Callable[[str], str]) -> None:
        digest, size, last = sha256(), 0, False
        while not last:
            chunk: EvidenceChunk = self._next("chunk", "a chunk of a blob")
            digest.update(chunk.data)
            size, last = size + len(chunk.data), chunk.last
        if id_of(f"{digest.hexdigest()}:{size}") != expected:
            raise self.failure("the blob is not the one that its event refers to")
        self._blobs += 1

    def _next(self, field: str, what: str) -> Any:
        return self._only(self._read(), field, what)

    def _only(self, line: Line, field: str, what: str) -> Any:
        if line.model_fields_set != {field} or (value := getattr(line, field)) is None:
            raise self.failure(f"the line is not {what}")
        return value

    def _read(self) -> Line:
        self._number += 1
        try:
            return Line.model_validate_json(self._line().removeprefix(BOM_UTF8))
        except ValidationError:
            return Line()

    def _line(self) -> bytes:
        return self._file.readline(limits.BUNDLE_LINE_BYTES.value)

    def failure(self, problem: str) -> errors.VerificationFailed:
        message = f"At line {self._number} of the bundle, {problem}."
        return errors.VerificationFailed(message, line=self._number, problem=problem)


def _forked_from(first: dict[str, Any]) -> tuple[str, int] | None:
    facts = first["facts"]
    if first["type"] == SessionCreated.type and facts.get("fork"):
        return facts["parent_id"], facts["fork"]["version"]
    return None
