"""Reads the content of events in many streams at once, for pages that describe many sessions."""

from collections.abc import Collection

import orjson

from minutebook.domain.event_types import read_content
from minutebook.domain.events import Content
from minutebook.store.database import lookup
from minutebook.store.log.event_log import Log, Ref
from minutebook.store.log.mapper import place_of

_SEALED = """
    SELECT stream_id, version, type, envelope, content_digest IS NOT NULL,
           (SELECT sealed FROM contents WHERE contents.position = events.position)
    FROM {keys} CROSS JOIN events WHERE stream_id = column1 AND version = column2
"""


def of_many_streams(log: Log, refs: Collection[Ref]) -> dict[Ref, Content]:
    """Like `Log.contents`, but it loads all keys in one query and does not build the events.

    If a content has an `original`, its bytes are not loaded.
    """
    with log.database.connection() as tx:
        every = list(lookup(tx, _SEALED, refs))
    rows = [row for row in every if row[-1]]
    keys = log.keys.get_many({row[0] for row in every if row[-2]})
    # Content that is gone may have been replaced by a purge.
    found = log.contents(
        (row[0], row[1]) for row in every if row[0] in keys and row[-2] and not row[-1]
    )
    for stream_id, version, type_, envelope, _, sealed in rows:
        if key := keys.get(stream_id):
            document, _, _ = key.open(sealed, place_of(stream_id, version, type_)).partition(b"\n")
            schema_version = orjson.loads(envelope)["schema_version"]
            found[stream_id, version] = read_content(type_, schema_version, document)
    return found
