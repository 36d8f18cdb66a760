"""The registry of event types, and the functions that upcast and parse stored events."""

from collections.abc import Mapping
from importlib import import_module

import orjson

from minutebook.domain.events import Content, Facts, Json, UnknownContent, UnknownFacts, Upcast

_MODULES = (
    *("identity.owner", "session.events", "runs.events", "session.briefing", "schedules.events"),
    *("memory.events", "services.events", "identity.events", "privacy.erasure", "store_events"),
    *(
        "aggregate",
        "privacy.retention",
        "privacy.matters",
        "attestation",
        "bundle_statements",
        "session.reparse",
        "secrets.events",
        "spend.budgets",
        "identity.groups",
        "scores.events",
    ),
)
"""The modules that declare events. Each class in them that sets `type` is registered."""

EVENT_TYPES: dict[str, type[Facts]] = {
    it.type: it
    for module in (import_module(f"minutebook.domain.{name}") for name in _MODULES)
    for it in vars(module).values()
    if isinstance(it, type) and issubclass(it, Facts)
    if it.__module__ == module.__name__ and hasattr(it, "type")
}


def read_facts(event_type: str, schema_version: int, body: Json) -> Facts:
    model = _known(event_type, schema_version)
    if model is None:
        return UnknownFacts.model_validate(body)
    body = _upcast(body, model.upcasts, schema_version, model.schema_version)
    return model.model_validate(body, extra="ignore")


def read_content(event_type: str, schema_version: int, document: bytes) -> Content:
    facts = _known(event_type, schema_version)
    if facts is None:
        return UnknownContent.model_validate_json(document)
    model = facts.content_model
    if schema_version < facts.schema_version:
        body = _upcast(orjson.loads(document), model.upcasts, schema_version, facts.schema_version)
        document = orjson.dumps(body)
    return model.model_validate_json(document, extra="ignore")


def _known(event_type: str, schema_version: int) -> type[Facts] | None:
    model = EVENT_TYPES.get(event_type)
    return model if model and schema_version <= model.schema_version else None


def _upcast(body: Json, steps: Mapping[int, Upcast], stored: int, current: int) -> Json:
    for version in sorted(steps):
        if stored <= version < current:
            body = steps[version](body)
    return body
