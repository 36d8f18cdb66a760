"""Turns stored events into API records, decrypting the content that the reader may see."""

from collections.abc import Sequence

from minutebook.api.events import EventRecord
from minutebook.domain import limits
from minutebook.domain.events import Claim, Event, UnknownFacts
from minutebook.domain.session.events import ContentReplaced
from minutebook.domain.session.lifecycle import DELETED
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.kept import kept_or_held

_WITHOUT_BYTES = {"original": {"data"}}


def open_events(log: Log, events: Sequence[Event], *, sees_held: bool = False) -> list[EventRecord]:
    """Decrypt as many of one owner's events as fit in a page, and at least one.

    A deleted session's content is withheld even while it has its key, unless it is kept or held
    and the reader `sees_held`. Content that was erased since the events were read is not opened.
    """
    hidden = {*log.claims.holders({Claim(DELETED, it.stream_id) for it in events}).values()}
    if hidden and sees_held:
        hidden -= kept_or_held(log, events[0].owner, hidden)
    present = log.rows.with_content([event.position for event in events if event.sealed])
    records: list[EventRecord] = []
    size = 0
    for event in events:
        current = event if event.position in present else event._replace(sealed=None)
        record = _record(log, current, withhold=event.stream_id in hidden)
        size += len(record.model_dump_json())
        if records and size > limits.PAGE_BYTES.value:
            break
        records.append(record)
    return records


def facts_of(log: Log, event: Event) -> EventRecord:
    return _record(log, event, withhold=True).changed({"erased": False})


def _record(log: Log, event: Event, *, withhold: bool) -> EventRecord:
    # A replacement's bytes are given with the event that it replaces.
    original = not isinstance(event.facts, ContentReplaced)
    content = None if withhold else log.open(event, original=original)
    known = not isinstance(event.facts, UnknownFacts)
    return EventRecord(
        epoch=event.epoch,
        position=event.position,
        stream_id=event.stream_id,
        version=event.version,
        type=event.type,
        schema_version=event.facts.schema_version if known else event.schema_version,
        recorded_at=event.recorded_at,
        occurred_at=event.occurred_at or event.recorded_at,
        tenant=event.tenant,
        owner=event.owner,
        actor=event.actor,
        command_id=event.command_id,
        run_id=event.run_id,
        caused_by=event.caused_by,
        trace_id=event.trace_id,
        key_commitment=event.key_commitment,
        blobs=list(event.blobs),
        leaf_hash=event.leaf_hash.hex(),
        facts=event.facts.model_dump(mode="json", exclude_none=known),
        content=content.model_dump(mode="json", exclude_none=known, exclude=_WITHOUT_BYTES)
        if content
        else None,
        original=content.original.data if content and content.original else None,
        erased=event.has_content and content is None,
    )
