"""The JSON Schemas of the topic's values, and of each event's facts and content."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from minutebook.domain.events import Facts, Json
from minutebook.wire.cloudevents import WATERMARK

URN = "urn:minutebook:schema:"
_DIALECT = "https://json-schema.org/draft/2020-12/schema"

_TEXT = {"type": "string"}
_ORDINAL = {"type": "integer", "minimum": 1}
_TIME = {"type": "string", "format": "date-time"}
_SHA256 = {"type": "string", "pattern": "^[0-9a-f]{64}$"}

_PLACE = {
    "epoch": {"type": "string", "pattern": "^[0-9a-f]{32}$"},
    "position": _ORDINAL,
    "recorded_at": _TIME,
    "leaf_hash": _SHA256,
}
_REQUIRED = {
    "stream_id": _TEXT,
    "version": _ORDINAL,
    "type": _TEXT,
    "schema_version": _ORDINAL,
    "tenant": _TEXT,
    "owner": _TEXT,
    "actor": _TEXT,
    "command_id": _TEXT,
    "facts": {"type": "object"},
    **_PLACE,
}
_OPTIONAL = {
    "occurred_at": _TIME,
    "run_id": _TEXT,
    "caused_by": _ORDINAL,
    "trace_id": _TEXT,
    "key_commitment": _SHA256,
    "content_commitment": {"type": "string", "contentEncoding": "base64"},
    "blobs": {"type": "array", "items": _TEXT},
    "blob_digests": {"type": "object", "additionalProperties": _SHA256},
    "content_digest": _SHA256,
    "sealed": {"type": "string", "contentEncoding": "base64"},
}


class _WithEveryDefault(GenerateJsonSchema):
    """Adds the defaults of `default_factory` fields. Events omit defaults, so readers need them."""

    def get_default_value(self, schema: Any) -> Any:
        factory = schema.get("default_factory")
        return factory() if factory else super().get_default_value(schema)


def schemas(event_types: Mapping[str, type[Facts]]) -> dict[str, Json]:
    """Returns each schema by its name, which is its file's stem and the end of its `$id`."""
    found = {
        "event": _object("What the value of every event has, of any type.", _REQUIRED, _OPTIONAL),
        f"{WATERMARK}.v1": _object(
            "The partition has been sent every event of its own up to `position`.",
            _naming(WATERMARK, 1) | _PLACE,
        ),
    }
    for event_type, facts in event_types.items():
        name = f"{event_type}.v{facts.schema_version}"
        own = _naming(event_type, facts.schema_version) | {"facts": {"$ref": f"{URN}{name}.facts"}}
        about = f"The value of a `{event_type}` record."
        found[name] = {"allOf": [{"$ref": f"{URN}event"}]} | _object(about, own)
        for part, model in (("facts", facts), ("content", facts.content_model)):
            text = json.dumps(model.model_json_schema(schema_generator=_WithEveryDefault))
            # Readers must tolerate a field that a later release adds.
            text = text.replace('"additionalProperties": false', '"additionalProperties": true')
            found[f"{name}.{part}"] = json.loads(text)
    return {name: {"$schema": _DIALECT, "$id": URN + name} | it for name, it in found.items()}


def _naming(event_type: str, schema_version: int) -> Json:
    return {
        "type": {"type": "string", "const": event_type},
        "schema_version": {"type": "integer", "const": schema_version},
    }


def _object(description: str, required: Json, optional: Json | None = None) -> Json:
    return {
        "description": description,
        "type": "object",
        "properties": required | (optional or {}),
        "required": list(required),
    }
