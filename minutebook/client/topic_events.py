"""The topic's records as typed events, and their content as a gateway opens it."""

import hashlib
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime

import orjson
from pydantic import ValidationError

from minutebook.client.blocking import Client
from minutebook.domain import errors, limits
from minutebook.domain.catalogue import read_content, read_facts
from minutebook.domain.events import Content, Event, UnknownContent, UnknownFacts
from minutebook.domain.values import from_micros
from minutebook.wire.cloudevents import Published
from minutebook.wire.models import EventRecord

_HEADER = Event._fields[: Event._fields.index("epoch")]


def event_of(record: Published) -> Event | None:
    """None for a watermark. Raises `ValueError` unless the record matches its leaf hash."""
    if record.envelope is None:
        return None
    if _leaf_hash(record, record.envelope) != record.leaf_hash:
        raise ValueError("the record does not match its leaf hash")
    header = orjson.loads(record.envelope)
    fields = {name: header[name] for name in _HEADER if name in header}
    try:
        fields["facts"] = read_facts(header["type"], header["schema_version"], header["facts"])
    except ValidationError:
        # A newer release may add a value to an enumeration, which must not stop this one.
        fields["facts"] = UnknownFacts.model_validate(header["facts"])
    if "occurred_at" in fields:
        fields["occurred_at"] = datetime.fromisoformat(fields["occurred_at"])
    fields["blobs"] = tuple(fields.get("blobs", ()))
    return Event(
        **fields,
        epoch=record.epoch,
        position=record.position,
        recorded_at=from_micros(record.recorded_micros),
        leaf_hash=record.leaf_hash,
        has_content=record.content_digest is not None,
    )


def contents(
    client: Client, events: Iterable[Event], refuse: Callable[[errors.MinutebookError], None]
) -> dict[bytes, Content]:
    """By leaf hash, with one query a session. What is erased or someone else's is left out."""
    sessions: defaultdict[str, list[Event]] = defaultdict(list)
    for event in events:
        if event.has_content:
            sessions[event.stream_id].append(event)
    opened = {}
    for session_id, own in sessions.items():
        try:
            stored = _stored(client, session_id, [event.version for event in own])
        except errors.SessionNotFound:
            continue
        for event in own:
            record = stored.get(event.leaf_hash.hex())
            if record is None:
                refuse(errors.EventNotInLog(position=event.position))
            elif record.content is not None:
                opened[event.leaf_hash] = _content(record)
    return opened


def _stored(client: Client, session_id: str, versions: list[int]) -> dict[str, EventRecord]:
    after, last = min(versions) - 1, max(versions)
    page_size = min(last - after, limits.PAGE_MESSAGES.value)
    stored = {}
    for record in client.events(session_id, after_version=after, page_size=page_size):
        stored[record.leaf_hash] = record
        if record.version >= last:
            break
    return stored


def _content(record: EventRecord) -> Content:
    document = orjson.dumps(record.content)
    try:
        content = read_content(record.type, record.schema_version, document)
    except ValidationError:
        content = UnknownContent.model_validate_json(document)
    if content.original is None:
        return content
    return content.changed({"original": content.original.changed({"data": record.original or b""})})


def _leaf_hash(record: Published, envelope: bytes) -> bytes:
    """The bytes are those of `docs/storage-format.md`."""
    place = bytes.fromhex(record.epoch) + struct.pack(
        ">Qq", record.position, record.recorded_micros
    )
    digests = hashlib.sha256(envelope).digest() + (record.content_digest or bytes(32))
    return hashlib.sha256(b"\x00\x01" + place + digests).digest()
