"""Parses envelopes: an event's header and facts as JSON, the same in the log and in Kafka."""

from binascii import b2a_base64
from collections.abc import Callable, Iterable
from datetime import datetime
from hashlib import sha256
from typing import Any

import orjson

from minutebook.domain.event_types import read_facts
from minutebook.domain.events import Event, Facts, Json

HEADER = Event._fields[: Event._fields.index("epoch")]
COMMITMENT = "content_commitment"
BLOB_DIGESTS = "blob_digests"
SALT_BYTES = 16
_REQUIRED: dict[str, type] = {
    **dict.fromkeys(("stream_id", "type", "tenant", "owner", "actor", "command_id"), str),
    "version": int,
    "schema_version": int,
    "facts": dict,
}
_OPTIONAL: dict[str, type] = {
    **dict.fromkeys(("occurred_at", "run_id", "trace_id", "key_commitment"), str),
    "caused_by": int,
    "blobs": list,
}


def commitment(salt: bytes, content: bytes) -> str:
    """The salted content hash that an envelope holds in clear. The salt stops guessing attacks."""
    return b2a_base64(sha256(salt + content).digest(), newline=False).decode()


def blob_digest(size: int, sealed_chunks: Iterable[bytes]) -> bytes:
    """The digest that an envelope holds for a blob. Checking it needs no key."""
    digest = sha256(size.to_bytes(8))
    for sealed in sealed_chunks:
        digest.update(sha256(sealed).digest())
    return digest.digest()


def event_fields(envelope: bytes) -> dict[str, Any]:
    """The fields of `Event` that the envelope holds. Fields from a later release are ignored."""
    return _fields(orjson.loads(envelope), read_facts)


def foreign_event_fields(
    envelope: bytes, facts: Callable[[str, int, Json], Facts] = read_facts
) -> dict[str, Any]:
    """As `event_fields`, for an untrusted envelope. Raises `ValueError` if it is malformed."""
    header = orjson.loads(envelope)
    if not isinstance(header, dict):
        raise ValueError("the envelope is not an object")
    for name, kind in (_REQUIRED | _OPTIONAL).items():
        if (name in header or name in _REQUIRED) and type(header.get(name)) is not kind:
            raise ValueError(f"the envelope's {name} is missing or of the wrong type")
        if name in _REQUIRED and header[name] == "":
            raise ValueError(f"the envelope's {name} is empty")
    return _fields(header, facts)


def _fields(header: Json, facts: Callable[[str, int, Json], Facts]) -> dict[str, Any]:
    fields = {name: header[name] for name in HEADER if name in header}
    fields["facts"] = facts(header["type"], header["schema_version"], header["facts"])
    if "occurred_at" in fields:
        fields["occurred_at"] = datetime.fromisoformat(fields["occurred_at"])
    if "blobs" in fields:
        fields["blobs"] = tuple(fields["blobs"])
    return fields
