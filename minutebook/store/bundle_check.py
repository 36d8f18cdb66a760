"""Checks a bundle with nothing but public keys: no database, server or master key."""

from codecs import BOM_UTF8
from hashlib import sha256
from typing import IO, Any, NamedTuple

import orjson
from pydantic import ValidationError

from minutebook.domain import errors, limits
from minutebook.domain.session.events import ContentRedacted, KeyDestroyed, SessionCreated
from minutebook.store.sealing import KEY_BYTES, Key
from minutebook.wire.bundle import Carried, Line, Opening
from minutebook.wire.notes import Checkpoint, PublicKey
from minutebook.wire.proofs import EvidenceChunk, EvidenceStream, ProvenEvent


class Checked(NamedTuple):
    session_id: str
    version: int
    events: int
    blobs: int
    ancestors: list[str]
    erased_streams: list[str]
    origin: str
    tree_size: int


def check_bundle(file: IO[bytes], keys: list[PublicKey]) -> Checked:
    """Reads a line at a time, and raises at the first that is wrong."""
    return _Reader(file, keys).check()


class _Reader:
    def __init__(self, file: IO[bytes], keys: list[PublicKey]) -> None:
        self._file = file
        self._number = self._blobs = 0
        self._opening: Opening = self._next("bundle", "a bundle's opening")
        self._checkpoint = Checkpoint.verified(self._opening.checkpoint, keys)

    def check(self) -> Checked:
        streams: list[EvidenceStream] = []
        # Which ancestors must follow is read from proven events, not from what the bundle claims.
        wanted: tuple[str, int | None] | None = (self._opening.session_id, None)
        while wanted:
            stream: EvidenceStream = self._next("stream", "the session, or what it inherits")
            stream_id, version = wanted
            if stream.stream_id != stream_id or version not in (None, stream.version):
                raise self._failure("this is not the session, or not what it inherits")
            streams.append(stream)
            limits.FORK_DEPTH.check(len(streams) - 1)
            wanted = self._stream(stream)
        if any(rest.strip() for rest in iter(self._line, b"")):
            raise self._failure("the bundle goes on after this, its last event")
        return Checked(
            session_id=self._opening.session_id,
            version=streams[0].version,
            events=sum(stream.version for stream in streams),
            blobs=self._blobs,
            ancestors=[stream.stream_id for stream in streams[1:]],
            erased_streams=[stream.stream_id for stream in streams if stream.key is None],
            origin=self._checkpoint.origin,
            tree_size=self._checkpoint.size,
        )

    def _stream(self, stream: EvidenceStream) -> tuple[str, int] | None:
        """Returns the stream and the version that it was forked from."""
        if stream.key is None:
            end = self._proven(stream.destroyed) if stream.destroyed else {}
            if (end.get("stream_id"), end.get("type")) != (stream.stream_id, KeyDestroyed.type):
                raise self._failure("the key is missing, and no event accounts for it")
        redacted: set[int] = set()
        for redaction in map(self._proven, stream.redactions):
            if (redaction["stream_id"], redaction["type"]) != (
                stream.stream_id,
                ContentRedacted.type,
            ):
                raise self._failure("this is no redaction of the stream")
            redacted.update(redaction["facts"]["versions"])
        key, carried, parent = None, Carried(), None
        if stream.version < 1:
            raise self._failure("a stream has at least one event")
        for version in range(1, stream.version + 1):
            event: ProvenEvent = self._next("event", f"version {version}")
            header = self._proven(event)
            if (header["stream_id"], header["version"]) != (stream.stream_id, version):
                raise self._failure(f"version {version} is missing")
            if version == 1:
                key, parent = self._key(stream, header), _forked_from(header)
            if key and not (version in redacted and event.sealed is None):
                self._content(key, event, f"{key.id}/{version}/{header['type']}")
                for blob_id in carried.new(header.get("blobs", ())):
                    self._blob(key, blob_id)
        return parent

    def _proven(self, event: ProvenEvent) -> dict[str, Any]:
        try:
            event.verify(self._checkpoint)
        except errors.VerificationFailed as error:
            raise self._failure(error.details["problem"]) from None
        header: dict[str, Any] = orjson.loads(event.envelope)
        return header

    def _key(self, stream: EvidenceStream, first: dict[str, Any]) -> Key | None:
        if stream.key is None:
            return None
        key = Key(stream.stream_id, stream.key)
        if len(stream.key) != KEY_BYTES or key.commitment != first.get("key_commitment"):
            raise self._failure("the stream's key is not the one that this event commits to")
        return key

    def _content(self, key: Key, event: ProvenEvent, place: str) -> None:
        if event.sealed is not None:
            try:
                key.open(event.sealed, place)
            except errors.StoreCorrupt:
                raise self._failure("the content does not open with the stream's key") from None
        elif event.content_digest is not None:
            raise self._failure("the content is gone, and no event accounts for it")

    def _blob(self, key: Key, blob_id: str) -> None:
        digest, size, last = sha256(), 0, False
        while not last:
            chunk: EvidenceChunk = self._next("chunk", "a chunk of a blob")
            digest.update(chunk.data)
            size, last = size + len(chunk.data), chunk.last
        if key.digest("blob", f"{digest.hexdigest()}:{size}") != blob_id:
            raise self._failure("the blob is not the one that its event refers to")
        self._blobs += 1

    def _next(self, field: str, what: str) -> Any:
        self._number += 1
        try:
            line = Line.model_validate_json(self._line().removeprefix(BOM_UTF8))
        except ValidationError:
            line = Line()
        if line.model_fields_set != {field} or (value := getattr(line, field)) is None:
            raise self._failure(f"{what} should be here")
        return value

    def _line(self) -> bytes:
        return self._file.readline(limits.BUNDLE_LINE_BYTES.value)

    def _failure(self, problem: str) -> errors.VerificationFailed:
        message = f"At line {self._number} of the bundle, {problem}."
        return errors.VerificationFailed(message, line=self._number, problem=problem)


def _forked_from(first: dict[str, Any]) -> tuple[str, int] | None:
    facts = first["facts"]
    if first["type"] == SessionCreated.type and facts.get("fork"):
        return facts["parent_id"], facts["fork"]["version"]
    return None
