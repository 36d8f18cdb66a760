"""Reads an envelope: an event's header and facts as JSON, alike in the log and on the topic."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import orjson

from minutebook.domain.catalogue import read_facts
from minutebook.domain.events import Event, Facts, Json

HEADER = Event._fields[: Event._fields.index("epoch")]


def event_fields(
    envelope: bytes, facts: Callable[[str, int, Json], Facts] = read_facts
) -> dict[str, Any]:
    """Those of `Event` that its writer decided. A later release's are left out."""
    header = orjson.loads(envelope)
    fields = {name: header[name] for name in HEADER if name in header}
    fields["facts"] = facts(header["type"], header["schema_version"], header["facts"])
    if "occurred_at" in fields:
        fields["occurred_at"] = datetime.fromisoformat(fields["occurred_at"])
    if "blobs" in fields:
        fields["blobs"] = tuple(fields["blobs"])
    return fields
