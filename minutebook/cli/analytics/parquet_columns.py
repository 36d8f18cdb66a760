"""Converts an event to a Parquet row. `docs/developers/analytics.md` describes the columns."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from minutebook.api.events import EventRecord
from minutebook.domain.event_types import EVENT_TYPES
from minutebook.domain.events import Json
from minutebook.domain.scores.events import ScoreAdded, ScoreWithdrawn
from minutebook.domain.scores.values import kind_of
from minutebook.domain.session.reparse import Revised

_TEXT, _COUNT, _TIME = pa.string(), pa.int64(), pa.timestamp("us", tz="UTC")
_USAGE = pa.struct(
    {
        "input_tokens": _COUNT,
        "output_tokens": _COUNT,
        "cache_read_tokens": _COUNT,
        "cache_write_tokens": _COUNT,
        "reasoning_tokens": _COUNT,
        "cost_usd": pa.float64(),
        "cache_write_1h_tokens": _COUNT,
        "unreported_responses": _COUNT,
    }
)
_HEADER = {
    "epoch": _TEXT,
    "position": _COUNT,
    "stream_id": _TEXT,
    "version": _COUNT,
    "type": _TEXT,
    "schema_version": _COUNT,
    "recorded_at": _TIME,
    "occurred_at": _TIME,
    "tenant": _TEXT,
    "owner": _TEXT,
    "actor": _TEXT,
    "command_id": _TEXT,
    "run_id": _TEXT,
    "caused_by": _COUNT,
    "trace_id": _TEXT,
    "key_commitment": _TEXT,
    "blobs": pa.list_(_TEXT),
    "leaf_hash": _TEXT,
}
_FACTS = {
    "kind": _TEXT,
    "relation": _TEXT,
    "project": _TEXT,
    "harness": _TEXT,
    "provider": _TEXT,
    "model": _TEXT,
    "message_id": _TEXT,
    "role": _TEXT,
    "inherited": pa.bool_(),
    "visibility": _TEXT,
    "stop_reason": _TEXT,
    "outcome": _TEXT,
    "response": _TEXT,
    "usage": _USAGE,
    "previous": _USAGE,
    "calls": pa.list_(pa.struct({"id": _TEXT, "tool": _TEXT})),
    "results": pa.list_(pa.struct({"id": _TEXT, "tool": _TEXT, "failed": pa.bool_()})),
}
_SCORE = pa.struct(
    {
        "name": _TEXT,
        "number": pa.float64(),
        "boolean": pa.bool_(),
        "category": _TEXT,
        "at_version": _COUNT,
        "model_labelled": pa.bool_(),
        "model": _TEXT,
        "harness": _TEXT,
        "project": _TEXT,
        "active_at": _TIME,
    }
)
_ENDS_SCORE = {ScoreAdded.type: "replaces", ScoreWithdrawn.type: "withdraws"}
SCHEMA = pa.schema({**_HEADER, **_FACTS, "facts": _TEXT, "score": _SCORE, "ends_score": _COUNT})


def batch(events: Sequence[EventRecord]) -> Any:
    known = [event.facts if _is_known(event) else {} for event in events]
    columns = {
        **{name: [getattr(event, name) for event in events] for name in _HEADER},
        **{name: [facts.get(name) for facts in known] for name in _FACTS},
        "facts": [json.dumps(event.facts, separators=(",", ":")) for event in events],
        "score": list(map(_score, events, known)),
        "ends_score": list(map(_ended_score, events, known)),
    }
    return pa.RecordBatch.from_pydict(columns, schema=SCHEMA)


def _score(event: EventRecord, known: Json) -> Json | None:
    if event.type != ScoreAdded.type or not known:
        return None
    added = ScoreAdded.model_validate(known, extra="ignore")
    return vars(added) | vars(added.scored) | {kind_of(added.value): added.value}


def _ended_score(event: EventRecord, known: Json) -> int | None:
    """The version of the score that the event replaces or withdraws."""
    return known.get(_ENDS_SCORE.get(event.type, ""))


def _is_known(event: EventRecord) -> bool:
    """Whether to fill the typed columns. An unknown schema may give a field another meaning."""
    model = EVENT_TYPES.get(event.type)
    if model is None or issubclass(model, Revised):  # A query must not count its calls again.
        return False
    return model.schema_version == event.schema_version
