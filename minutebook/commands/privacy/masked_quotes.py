"""Finds the records that quote a message in which a secret has been masked.

Such a record names the message by a digest of its beginning. The mask has changed that beginning,
so the record is found by its own bytes, which were masked in the same way.
"""

import re
from collections.abc import Iterable

from minutebook.domain.secrets.escapes import unescaped
from minutebook.domain.secrets.traces import MASK
from minutebook.domain.session import events as e
from minutebook.domain.values import headline
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import event_indexes
from minutebook.store.lookups.redactions import events_at
from minutebook.store.lookups.session_content import bodies_of

_QUOTED_CHARS = 150
_PADDING = re.compile(rb"[\s*]+")
_MASKED = re.compile(re.escape(MASK[:4].decode()) + r"|\*{6}")


def echoes_before_masking(log: Log, session_id: str, texts: Iterable[str]) -> set[str]:
    """The echoes of the records that quote any of these texts whose beginning has a mask."""
    starts = (headline(text, _QUOTED_CHARS) for text in texts)
    wanted = {_plain(it.encode()) for it in starts if _MASKED.search(it)} - {b""}
    quoting = event_indexes.linking(log, session_id, with_any=['"echoes":']) if wanted else []
    echoes: set[str] = set()
    for event in events_at(log, session_id, quoting):
        if isinstance(event.facts, e.HarnessEventRecorded):
            said = _plain(b"".join(it for body in bodies_of(log, event) for it in body.chunks(log)))
            if any(start in said for start in wanted):
                echoes.update(event.facts.echoes)
    return echoes


def _plain(data: bytes) -> bytes:
    return _PADDING.sub(b"", unescaped(data))
