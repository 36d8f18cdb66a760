"""Verifies an evidence bundle using only public keys: no database, server or master key."""

from codecs import BOM_UTF8
from collections.abc import Callable
from hashlib import sha256
from typing import IO, Any, NamedTuple, Protocol

import orjson
from pydantic import ValidationError

from minutebook.api.audit import EvidenceChunk, EvidenceStream, ProvenEvent, SignedStatement
from minutebook.api.bundle_file import Carried, Line, Opening, StatedStream, Statement, blobs_named
from minutebook.domain import errors, limits
from minutebook.domain.attestation import ContentAttested
from minutebook.domain.bundle_statements import BundleStated
from minutebook.domain.session.events import ContentRedacted, KeyDestroyed, SessionCreated
from minutebook.domain.values import from_micros
from minutebook.store.keys.sealing import KEY_BYTES, Key
from minutebook.wire.envelope import COMMITMENT, SALT_BYTES, commitment
from minutebook.wire.notes import PublicKey
from minutebook.wire.trust import Trust, Verdict


class Checked(NamedTuple):
    statement: Statement
    """What the bundle holds. A bundle of format 1 has no statement, so this is what was found."""
    stated_at: str | None
    """When the log recorded the statement. It is None for format 1."""
    blobs: int
    erased_streams: list[str]
    redacted: list[str]
    """The events whose content a redaction or a purge removed, each as `ID@VERSION`."""
    origin: str
    tree_size: int
    attested_events: int
    """The number of events whose content is proven only by a later attestation."""
    attested_at: str | None
    """When the last of those attestations was recorded."""
    owner: str
    verdict: Verdict


class Keeper(Protocol):
    """Is given a bundle's parts as they are read. It must show none until the whole has passed."""

    def keep_event(self, proven: ProvenEvent, content: bytes | None) -> None: ...

    def keep_chunk(self, data: bytes) -> None: ...

    def end_blob(self, sha256: str, size: int) -> None: ...


def check_bundle(
    file: IO[bytes], trust: Trust | list[PublicKey], keeper: Keeper | None = None
) -> Checked:
    """Verify a bundle line by line, and raise at the first line that is wrong."""
    reader = _Reader(file, Trust.of(trust), keeper)
    try:
        return reader.check()
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        # Whoever holds the signing key can sign any bytes, so even a proven event may be malformed.
        raise reader.failure("the proven bytes are not a Minutebook event") from None


class _Reader:
    def __init__(self, file: IO[bytes], trust: Trust, keeper: Keeper | None) -> None:
        self._file = file
        self._keeper = keeper
        self._number = self._blobs = self._attested_events = self._attested_micros = 0
        self._owner = ""
        self._erased: list[str] = []
        self._redacted: list[str] = []
        self._attested: dict[tuple[str, int], str] = {}
        self._opening: Opening = self._next("bundle", "the header of a bundle")
        stamped = [it.as_timestamp() for it in self._opening.timestamps or ()]
        self._verdict = trust.check(self._opening.checkpoint, stamped)
        self._checkpoint = self._verdict.checkpoint

    def check(self) -> Checked:
        if self._opening.format == 1:
            statement, stated_at = self._unstated_streams(), None
        else:
            signed = self._next("statement", "the signed statement of what the bundle holds")
            statement = self._statement(signed)
            stated_at = from_micros(signed.event.recorded_micros).isoformat()
            self._stated_streams(statement)
        if self._object():
            raise self.failure("more data follows the last event")
        return Checked(
            statement=statement,
            stated_at=stated_at,
            blobs=self._blobs,
            erased_streams=self._erased,
            redacted=self._redacted,
            origin=self._checkpoint.origin,
            tree_size=self._checkpoint.size,
            attested_events=self._attested_events,
            attested_at=from_micros(self._attested_micros).isoformat()
            if self._attested_events
            else None,
            owner=self._owner,
            verdict=self._verdict,
        )

    def _statement(self, signed: SignedStatement) -> Statement:
        header = self._proven(signed.event)
        if header["type"] != BundleStated.type:
            raise self.failure("this event does not sign a statement")
        if header["facts"]["statement_sha256"] != sha256(signed.text).hexdigest():
            raise self.failure("the statement is not the one that was signed")
        statement = Statement.model_validate_json(signed.text)
        if statement.session_id != self._opening.session_id:
            raise self.failure("the statement is about another session")
        return statement

    def _stated_streams(self, statement: Statement) -> None:
        """Each stream must be as it was stated, and related to the others as its own events say."""
        due: tuple[str, int] | None = (statement.session_id, statement.streams[0].version)
        for stated in statement.streams:
            id_ = stated.stream_id
            stream: EvidenceStream = self._next("stream", f"the start of the session {id_}")
            if stream.stream_id != id_:
                raise self.failure(f"the session {id_} is missing")
            if stream.version != stated.version:
                raise self.failure(
                    f"the session {id_} ends at version {stream.version}, and the signed statement "
                    f"says {stated.version}"
                )
            if stream.withheld != stated.withheld:
                raise self.failure("the withheld versions are not those of the signed statement")
            if due != (None if stated.subagent_of else (id_, stated.version)):
                raise self.failure("the stream is not the expected session or ancestor")
            created = self._stream(stream)
            due = _forked_from(created)
            if stated.subagent_of and not _is_subagent(created, stated.subagent_of):
                raise self.failure(f"the session {id_} is not a subagent of {stated.subagent_of}")
        if due:
            raise self.failure(f"the ancestor {due[0]} is missing")

    def _stream(self, stream: EvidenceStream) -> dict[str, Any]:
        """Verify one stream, and return the facts of its creation."""
        if stream.version < 1:
            raise self.failure("the stream has no events")
        if (stream.key is not None) != (self._opening.format == 1 and not stream.destroyed):
            raise self.failure(
                "a stream must have a key exactly when it is in format 1 and not erased"
            )
        withheld, redacted = set(stream.withheld), self._removed(stream)
        key, carried, created = None, Carried(), {}
        for version in range(1, stream.version + 1):
            event = self._next_event(version)
            header = self._dated(event)
            if (header["stream_id"], header["version"]) != (stream.stream_id, version):
                raise self.failure(f"version {version} is missing")
            if self._opening.format == 1 and COMMITMENT in header:
                raise self.failure("the bundle claims format 1, but the event is newer than that")
            if version == 1:
                if header["type"] != SessionCreated.type:
                    raise self.failure("the stream is not a session")
                key, created = self._key(stream, header), header["facts"]
                self._owner = header["owner"]
            content = None
            if event.content is None and event.sealed is None:
                excused = stream.destroyed or version in redacted or version in withheld
                if event.content_digest is not None and not excused:
                    raise self.failure("the content is gone, and no event accounts for it")
            elif stream.destroyed or version in withheld:
                raise self.failure("the event has content, but is listed as erased or withheld")
            elif key:
                content = self._sealed_content(key, event, header, carried)
            else:
                content = self._content(event, header, carried)
            if self._keeper:
                self._keeper.keep_event(event, content)
        return created

    def _removed(self, stream: EvidenceStream) -> set[int]:
        """Checks the events that account for missing content. Returns the redacted versions."""
        if stream.destroyed:
            end = self._proven(stream.destroyed)
            if (end["stream_id"], end["type"]) != (stream.stream_id, KeyDestroyed.type):
                raise self.failure("this event does not destroy the stream's key")
            self._erased.append(stream.stream_id)
        redacted: set[int] = set()
        for header in map(self._proven, stream.redactions):
            if (header["stream_id"], header["type"]) != (stream.stream_id, ContentRedacted.type):
                raise self.failure("this event is not a redaction of the stream")
            redacted.update(header["facts"]["versions"])
        self._redacted += (
            f"{stream.stream_id}@{it}" for it in sorted(redacted) if it <= stream.version
        )
        return redacted

    def _next_event(self, version: int) -> ProvenEvent:
        """Read the next event. An attestation line before it replaces the current attestation."""
        line = self._read()
        if line.attestation and line.model_fields_set == {"attestation"}:
            header = self._dated(line.attestation)
            if header["type"] != ContentAttested.type:
                raise self.failure("this event is not an attestation")
            facts = header["facts"]
            numbered = enumerate(facts["commitments"], start=facts["first"])
            self._attested = {(facts["session_id"], at): it for at, it in numbered}
            self._attested_micros = max(self._attested_micros, line.attestation.recorded_micros)
            line = self._read()
        event: ProvenEvent = self._only(line, "event", f"version {version}")
        return event

    def _dated(self, event: ProvenEvent) -> dict[str, Any]:
        """Like `_proven`, for an event that the time in the bundle's verdict must be true of."""
        header = self._proven(event)
        self._verdict = self._verdict.covering(event.position, event.recorded_micros)
        return header

    def _proven(self, event: ProvenEvent) -> dict[str, Any]:
        try:
            event.verify(self._checkpoint)
        except errors.VerificationFailed as error:
            raise self.failure(error.details["problem"]) from None
        header: dict[str, Any] = orjson.loads(event.envelope)
        return header

    def _content(self, event: ProvenEvent, header: dict[str, Any], carried: Carried) -> bytes:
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
        return event.content

    def _blob(self, expected: str, id_of: Callable[[str], str]) -> None:
        digest, size, last = sha256(), 0, False
        while not last:
            chunk: EvidenceChunk = self._next("chunk", "a chunk of a blob")
            digest.update(chunk.data)
            size, last = size + len(chunk.data), chunk.last
            if self._keeper:
                self._keeper.keep_chunk(chunk.data)
        if id_of(f"{digest.hexdigest()}:{size}") != expected:
            raise self.failure("the blob is not the one that its event refers to")
        if self._keeper:
            self._keeper.end_blob(digest.hexdigest(), size)
        self._blobs += 1

    # Bundle format 1, which has no statement, and carries sealed content and the stream's key

    def _unstated_streams(self) -> Statement:
        found: list[StatedStream] = []
        # Take the list of ancestors from the proven events, and not from the bundle's own claims.
        due: tuple[str, int | None] | None = (self._opening.session_id, None)
        while due:
            stream = self._next("stream", "the start of the session or of an ancestor")
            if stream.stream_id != due[0] or due[1] not in (None, stream.version):
                raise self.failure("the stream is not the expected session or ancestor")
            if stream.withheld:
                raise self.failure("content is withheld, which format 1 does not allow")
            limits.FORK_DEPTH.check(len(found))
            found.append(StatedStream(stream_id=stream.stream_id, version=stream.version))
            due = _forked_from(self._stream(stream))
        return Statement(session_id=self._opening.session_id, streams=found)

    def _key(self, stream: EvidenceStream, first: dict[str, Any]) -> Key | None:
        if stream.key is None:
            return None
        key = Key(stream.stream_id, stream.key)
        if len(stream.key) != KEY_BYTES or key.commitment != first.get("key_commitment"):
            raise self.failure("the stream's key is not the one that this event commits to")
        return key

    def _sealed_content(
        self, key: Key, event: ProvenEvent, header: dict[str, Any], carried: Carried
    ) -> bytes:
        if event.sealed is None or event.content is not None:
            raise self.failure("the content is not sealed, which format 1 requires")
        try:
            plain = key.open(event.sealed, f"{key.id}/{header['version']}/{header['type']}")
        except errors.StoreCorrupt:
            raise self.failure("the content does not open with the stream's key") from None
        for blob_id in carried.new(header.get("blobs", ())):
            self._blob(blob_id, lambda name: key.digest("blob", name))
        return plain

    # Lines

    def _next(self, field: str, what: str) -> Any:
        return self._only(self._read(), field, what)

    def _only(self, line: Line, field: str, what: str) -> Any:
        if line.model_fields_set != {field} or (value := getattr(line, field)) is None:
            raise self.failure(f"{what} is missing or malformed")
        return value

    def _read(self) -> Line:
        try:
            return Line.model_validate_json(self._object())
        except ValidationError:
            return Line()

    def _object(self) -> bytes:
        """The text of the next object, which is empty at the end. Blank lines are skipped.

        If the file was pretty-printed, an object runs to the next brace that is not indented.
        """
        while (line := self._line()).isspace():
            pass
        text, is_pretty = bytearray(line), line.strip() == b"{"
        while (
            is_pretty and line[:1] not in (b"}", b"") and len(text) < limits.BUNDLE_LINE_BYTES.value
        ):
            text += (line := self._line())
        return bytes(text)

    def _line(self) -> bytes:
        self._number += 1
        return self._file.readline(limits.BUNDLE_LINE_BYTES.value).removeprefix(BOM_UTF8)

    def failure(self, problem: str) -> errors.VerificationFailed:
        message = f"At line {self._number} of the bundle, {problem}."
        return errors.VerificationFailed(message, line=self._number, problem=problem)


def _forked_from(created: dict[str, Any]) -> tuple[str, int] | None:
    return (created["parent_id"], created["fork"]["version"]) if created.get("fork") else None


def _is_subagent(created: dict[str, Any], parent_id: str) -> bool:
    """One that was recorded before its parent has no `parent_id`, so only the statement says."""
    return created.get("relation") == "subagent" and created.get("parent_id") in (None, parent_id)
