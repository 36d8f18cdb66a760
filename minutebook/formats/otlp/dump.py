"""Reads dumps of spans and logs: OTLP's JSON or Tempo's, whole or with one export on each line."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import PurePath
from typing import NamedTuple

from minutebook.domain import limits
from minutebook.domain.errors import InvalidArgument
from minutebook.formats import base as f
from minutebook.formats.documents import Conversation, Derived, DocumentFormat
from minutebook.formats.lines import Json
from minutebook.formats.otlp import conversations as c
from minutebook.formats.otlp.conventions import observe
from minutebook.formats.otlp.entries import plan
from minutebook.formats.otlp.messages import essence
from minutebook.formats.otlp.observations import GENERIC, Observation
from minutebook.formats.otlp.records import Located, Signal, export_of, from_json
from minutebook.formats.otlp.timeline import Timeline

_SIGNALS: tuple[Signal, ...] = ("traces", "logs")
_RESPONSE_DETAILS = ("model", "provider", "stop_reason")
_NEVER = 2**63
"""A file is complete, so it is read at a time when every wait for further records is over."""


class _Read(NamedTuple):
    signal: Signal
    place: Located
    trace: str
    observations: list[Observation]


class OtlpDump(DocumentFormat):
    harness = GENERIC
    record_paths = (
        "resourceSpans.*.scopeSpans.*.spans.*",
        "batches.*.scopeSpans.*.spans.*",
        "batches.*.instrumentationLibrarySpans.*.spans.*",
        "resourceLogs.*.scopeLogs.*.logRecords.*",
    )

    @staticmethod
    def recognises(document: Json) -> bool:
        if any(isinstance(document.get(it), list) for it in ("resourceSpans", "resourceLogs")):
            return True
        inner = ("scopeSpans", "instrumentationLibrarySpans")
        return any(not it.keys().isdisjoint(inner) for it in f.objects(document.get("batches")))

    @staticmethod
    def identity(record: Json) -> object:
        is_span = "startTimeUnixNano" in record
        return [record.get("traceId"), record.get("spanId")] if is_span else None

    @classmethod
    def split(cls, documents: list[Json]) -> dict[str, list[Json]]:
        """A record that belongs to no conversation goes with those that share its trace."""
        records = list(_read(documents))
        keys: dict[Observation, str] = {}
        by_trace: dict[str, set[str]] = {}
        for conversation in _conversations(records):
            key = conversation.session.get("parent_key") or conversation.key
            for seen in conversation.observations:
                keys[seen] = key
                by_trace.setdefault(seen.trace, set()).add(key)
        shares: dict[str, list[_Read]] = {}
        for record in records:
            own = {keys[seen] for seen in record.observations if seen in keys}
            named = {seen.session_key for seen in record.observations} - {""}
            nearby = by_trace.get(record.trace, set())
            for key in sorted(own or (nearby & named if named else nearby)):
                shares.setdefault(key, []).append(record)
        return {key: list(_exports(share)) for key, share in shares.items()}

    @classmethod
    def read(cls, path: PurePath, documents: list[Json]) -> Conversation:
        records = list(_read(documents))
        if not (found := _conversations(records)):
            raise InvalidArgument("None of the file's spans or logs is about an agent.")
        quoting = [it.place.item for it in records if any(map(_is_about_agents, it.observations))]
        return Conversation(found[0].session, _entries(found, quoting))


def _read(documents: list[Json]) -> Iterator[_Read]:
    seen_before: set[str] = set()
    for document in documents:
        for signal in _SIGNALS:
            in_document = set()
            for record, place in from_json(document, signal):
                # An exporter that retries writes the same record in a second export.
                in_document.add(digest := f.digest(place.item))
                is_new = record.is_valid and digest not in seen_before
                yield _Read(signal, place, record.trace, observe(record, 1) if is_new else [])
            seen_before |= in_document


def _conversations(records: list[_Read]) -> list[c.Conversation]:
    found = c.conversations((seen for it in records for seen in it.observations), _NEVER)
    return [it.as_embeddings() if it.only_embeds else it for it in found]


def _is_about_agents(seen: Observation) -> bool:
    return seen.kind != "context"


def _exports(records: list[_Read]) -> Iterator[Json]:
    for _, run in groupby(records, key=lambda it: id(it.place.scope)):
        first, *rest = run
        yield export_of(first.place, first.signal, [it.place.item for it in (first, *rest)])


def _entries(found: list[c.Conversation], quoting: list[Json]) -> Iterator[Derived]:
    """A message's id depends on those before it, so that it is the same in another trace's dump.

    Any record may repeat any message, so redacting a message removes them all from the original.
    Naming more messages for a record than fit in its tags already has that effect.
    """
    for conversation in found:
        child = conversation.session if conversation.session.get("parent_key") else None
        timeline = Timeline()
        timeline.add_all(conversation.steps)
        chain, ids = "", {}
        for item in timeline.items:
            chain = f.digest(item.id if item.has_own_id else [chain, essence(item.message)])
            ids[item.id] = f"otlp {chain}"
        said = 0
        for planned in plan(timeline, conversation.key).entries:
            entry, records = planned.entry, []
            if entry["type"] == "usage":
                entry = entry | {"message_id": ids.get(entry["message_id"], "")}
            else:  # A later trace's history has the same turn without the response's details.
                entry = {name: it for name, it in entry.items() if name not in _RESPONSE_DETAILS}
            if entry["type"] == "message":
                entry |= {"id": ids[entry["id"]], "parent_id": None}
                records = quoting if (said := said + 1) <= limits.FILTER_VALUES.value else []
            yield Derived(entry, records, child)
