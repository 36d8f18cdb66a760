"""Turns Kafka records into typed events, and fetches their decrypted content from the server."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import orjson
from pydantic import ValidationError

from minutebook.api.events import EventRecord
from minutebook.client.blocking import Client
from minutebook.domain import errors, limits
from minutebook.domain.event_types import read_content, read_facts
from minutebook.domain.events import Content, Event, Facts, Json, UnknownContent, UnknownFacts
from minutebook.domain.values import from_micros
from minutebook.wire.cloudevents import Published
from minutebook.wire.envelope import foreign_event_fields


def event_of(record: Published) -> Event | None:
    """The record's event, or None for a watermark. Raises `ValueError` for a bad envelope."""
    if record.envelope is None:
        return None
    return Event(
        **foreign_event_fields(record.envelope, _facts),
        epoch=record.epoch,
        position=record.position,
        recorded_at=from_micros(record.recorded_micros),
        leaf_hash=record.leaf_hash,
        has_content=record.content_digest is not None,
    )


def contents(
    client: Client, events: Iterable[Event], refuse: Callable[[errors.MinutebookError], None]
) -> dict[bytes, Content]:
    """The events' content by leaf hash, with one query per session.

    Content that is erased, or that the client may not read, is left out.
    """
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


def _facts(event_type: str, schema_version: int, body: Json) -> Facts:
    try:
        return read_facts(event_type, schema_version, body)
    except ValidationError:
        # A newer release may add an enumeration value, which must not stop this consumer.
        return UnknownFacts.model_validate(body)
