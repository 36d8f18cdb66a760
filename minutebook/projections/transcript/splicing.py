"""Writes a stored message as JSON without parsing its content, which was validated when appended.

This covers a complete message of the current schema. `messages.message_at` builds every other kind,
and the tests check that both give the same result.
"""

from base64 import urlsafe_b64encode
from typing import Any

import orjson

from minutebook.domain.session.events import MessageAppended
from minutebook.domain.values import from_micros
from minutebook.store.keys.sealing import Key
from minutebook.store.log.mapper import place_of
from minutebook.store.log.rows import Body

_TYPE, _SCHEMA_VERSION = MessageAppended.type, MessageAppended.schema_version
_SHOWN_FACTS = frozenset(
    {"parent_id", "model", "stop_reason", "injected", "inherited", "untrusted"}
)
_FIELDS_BYTES = 512
"""What a message adds to a page besides its content, with ids of the usual length."""
# Quotes inside a JSON string are escaped, so these cannot match any text of the message.
_PARTS, _PREVIEW = b'"parts":[', b',"preview":"'
_WITH_ORIGINAL, _WITH_WHOLE_ORIGINAL = b'{"original":', b'{"original":{"splices":[]},'
_WITH_NAMES = b'{"names":'


def spliced(body: Body, key: Key, originals: bool) -> tuple[dict[str, Any], int] | None:
    """Returns the message's fields, ready for `orjson`, and about how large it is.

    Returns None if the message must be built by `messages.message_at` instead.
    """
    version, position, recorded_micros, envelope, sealed = body
    header = orjson.loads(envelope)
    if not sealed or header["type"] != _TYPE or header["schema_version"] != _SCHEMA_VERSION:
        return None
    session_id, facts = header["stream_id"], header["facts"]
    document, _, original = key.open(sealed, place_of(session_id, version, _TYPE)).partition(b"\n")
    if document.startswith(_WITH_NAMES):
        return None
    end = -1 if document.endswith(b"]}") else document.rindex(_PREVIEW)
    parts = document[document.index(_PARTS) + len(_PARTS) - 1 : end]
    message = {
        "id": facts["message_id"],
        "role": facts["role"],
        "parts": orjson.Fragment(parts),
        "session_id": session_id,
        "version": version,
        "position": position,
        "occurred_at": header.get("occurred_at") or from_micros(recorded_micros),
    }
    for name in facts:
        if name in _SHOWN_FACTS:
            message[name] = facts[name]
    if "counted_elsewhere" in facts:
        del message["inherited"]
    if "run_id" in header:
        message["run_id"] = header["run_id"]
    if not (originals and document.startswith(_WITH_ORIGINAL)):
        return message, len(parts) + _FIELDS_BYTES
    if not document.startswith(_WITH_WHOLE_ORIGINAL):
        return None
    message["original"] = {"data": (data := urlsafe_b64encode(original).decode())}
    return message, len(parts) + len(data) + _FIELDS_BYTES
