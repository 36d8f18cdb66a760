"""Every known event type, and how a stored body becomes today's model."""

from collections.abc import Mapping

import orjson

from minutebook.domain.attestation import ContentAttested
from minutebook.domain.events import (
    Content,
    Facts,
    Json,
    UnknownContent,
    UnknownFacts,
    Upcast,
)
from minutebook.domain.identity.events import IDENTITY_EVENTS
from minutebook.domain.identity.owner import OwnerRegistered
from minutebook.domain.memory.events import MEMORY_EVENTS
from minutebook.domain.privacy.erasure import ERASURE_EVENTS
from minutebook.domain.privacy.retention import RETENTION_EVENTS
from minutebook.domain.runs.events import RUN_EVENTS
from minutebook.domain.schedules.events import SCHEDULE_EVENTS
from minutebook.domain.services.events import SERVICE_EVENTS
from minutebook.domain.session.briefing import BRIEFING_EVENTS
from minutebook.domain.session.events import SESSION_EVENTS
from minutebook.domain.store_events import STORE_EVENTS

_MODELS: tuple[type[Facts], ...] = (
    OwnerRegistered,
    *SESSION_EVENTS,
    *RUN_EVENTS,
    *BRIEFING_EVENTS,
    *SCHEDULE_EVENTS,
    *MEMORY_EVENTS,
    *SERVICE_EVENTS,
    *IDENTITY_EVENTS,
    *ERASURE_EVENTS,
    *STORE_EVENTS,
    *RETENTION_EVENTS,
    ContentAttested,
)
EVENT_TYPES = {facts.type: facts for facts in _MODELS}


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
