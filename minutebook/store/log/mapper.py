"""Maps events to rows and back: header and facts as one JSON envelope, content sealed beside it."""

from base64 import urlsafe_b64encode
from hashlib import sha256
from itertools import compress
from typing import Any, NamedTuple

import orjson
from eventsourcing.persistence import JSONTranscoder, Mapper

from minutebook.domain import limits
from minutebook.domain.event_types import read_content
from minutebook.domain.events import Content, Event
from minutebook.domain.session.events import MessageContent
from minutebook.domain.values import from_micros
from minutebook.store.keys.sealing import Key, nonce_of
from minutebook.wire.envelope import COMMITMENT, HEADER, commitment, event_fields

_WITHOUT_BYTES = {"original": {"data"}}


class Draft(NamedTuple):
    """An event on its way into the log, with its content still in clear."""

    event: Event
    content: Content | None
    key: Key | None

    @property
    def originator_id(self) -> str:
        return self.event.stream_id

    @property
    def originator_version(self) -> int:
        return self.event.version


# The two rows have the attributes of the library's `StoredEvent` and `Notification`. They are not
# subclasses, because a frozen dataclass takes several times as long to build as a tuple.
class NewRow(NamedTuple):
    """A row to insert. `state` is the envelope. Digests are computed before the lock is taken."""

    originator_id: str
    originator_version: int
    topic: str
    state: bytes
    owner: str
    envelope_digest: bytes
    sealed: bytes | None
    content_digest: bytes | None


class Row(NamedTuple):
    """A stored row. `id` is the position; `sealed` is None if absent, erased or not selected."""

    originator_id: str
    originator_version: int
    topic: str
    state: bytes
    id: int
    epoch: str
    recorded_micros: int
    leaf_hash: bytes
    content_digest: bytes | None
    sealed: bytes | None


class EventMapper(Mapper[str]):
    def __init__(self) -> None:
        super().__init__(JSONTranscoder())

    def to_stored_event(self, domain_event: Any) -> NewRow:  # type: ignore[override]
        draft: Draft = domain_event
        event, content, key = draft
        stream_id, version, event_type = event[:3]
        facts = event.facts
        header = dict(compress(zip(HEADER, event, strict=False), event))
        header["facts"] = orjson.Fragment(
            facts.__pydantic_serializer__.to_json(facts, exclude_defaults=True)
        )
        plain, sealed, digest = _plain(content) if content else b"", None, None
        if plain and key:
            sealed = key.seal(plain, place_of(stream_id, version, event_type))
            digest = sha256(sealed).digest()
            header[COMMITMENT] = commitment(key.salt(nonce_of(sealed)), plain)
        envelope = orjson.dumps(header, option=orjson.OPT_UTC_Z)
        limits.EVENT_BYTES.check(len(envelope) + len(plain))
        hashed = sha256(envelope).digest()
        return NewRow(stream_id, version, event_type, envelope, event.owner, hashed, sealed, digest)

    def to_domain_event(self, stored_event: Any) -> Any:
        row: Row = stored_event
        return Event(
            **event_fields(row.state),
            epoch=row.epoch,
            position=row.id,
            recorded_at=from_micros(row.recorded_micros),
            leaf_hash=row.leaf_hash,
            has_content=row.content_digest is not None,
            sealed=row.sealed,
        )


def event_of(position: int, recorded_micros: int, envelope: bytes, sealed: bytes | None) -> Event:
    """A message's event that can be opened and shown, but lacks what would prove it."""
    recorded_at = from_micros(recorded_micros)
    return Event(
        **event_fields(envelope),
        position=position,
        recorded_at=recorded_at,
        has_content=True,
        sealed=sealed,
    )


def parse_content(plain: bytes, event_type: str, schema_version: int, *, original: bool) -> Content:
    document, _, data = plain.partition(b"\n")
    content = read_content(event_type, schema_version, document)
    if content.original is None:
        return content
    whole = content.original.changed({"data": data}) if original else None
    return content.changed({"original": whole})


def disclose(row: Row, sealed: bytes, key: Key) -> tuple[bytes, bytes]:
    """Return the salt and the plaintext, from which a verifier recomputes the commitment."""
    place = place_of(row.originator_id, row.originator_version, row.topic)
    return key.salt(nonce_of(sealed)), key.open(sealed, place)


def place_of(stream_id: str, version: int, event_type: str) -> str:
    """The associated data that binds sealed content to its event."""
    return f"{stream_id}/{version}/{event_type}"


def _plain(content: Content) -> bytes:
    original = content.original
    if type(content) is MessageContent:
        # This gives the same bytes as the line below, and orjson escapes long text much faster.
        fields = _fields_given(content)
        if original:
            fields["original"] = {"splices": original.splices}
        document = orjson.dumps(fields, _fields_given)
    else:
        without = _WITHOUT_BYTES if original else None
        document = content.__pydantic_serializer__.to_json(
            content, exclude_none=True, exclude=without
        )
    # Append the original bytes raw: they mostly repeat the JSON, and base64 would hide that from
    # the compressor.
    return document + b"\n" + original.data if original else document


def _fields_given(value: object) -> Any:
    if type(value) is bytes:
        return urlsafe_b64encode(value).decode()
    return {name: given for name, given in value.__dict__.items() if given is not None}
