"""Reads a linear session's transcript straight from the log, with no read model to wait for.

Most sessions are linear: every message is one event, and no later event moves or changes it. Their
transcript and active branch are then simply their messages in order. The pages and page tokens are
the same as those of `query.page`, so a session may stop being linear between two pages.
"""

from contextlib import closing
from datetime import datetime
from itertools import chain

import orjson

from minutebook.api.sessions import GetTranscript, TranscriptPage
from minutebook.domain import limits
from minutebook.domain.session.events import MessageAppended
from minutebook.domain.session.state import Session
from minutebook.projections.query_support.page_tokens import page_token
from minutebook.projections.transcript.messages import message_at
from minutebook.projections.transcript.query import resumed
from minutebook.projections.transcript.splicing import spliced
from minutebook.store.log.event_log import Log
from minutebook.store.log.mapper import event_of
from minutebook.store.log.rows import Body
from minutebook.wire.json_replies import JsonReply, SendAhead

_AHEAD_MESSAGES = 200


def can_read(session: Session, query: GetTranscript) -> bool:
    return session.is_linear and query.view != "context"


def page(
    log: Log,
    session: Session,
    version: int,
    query: GetTranscript,
    as_of: datetime | None = None,
    send_ahead: SendAhead | None = None,
) -> JsonReply[TranscriptPage]:
    """Returns one page. If given, `send_ahead` takes its first messages as they become ready."""
    version, resume = resumed(session, version, query)
    first, last = 1, version
    if resume is not None:
        first, last = (1, min(resume - 1, version)) if query.backward else (resume + 1, version)
    wanted, originals, key = query.page_size, query.originals, log.keys.get(session.id)
    messages: list[object] = []
    reply = {"messages": messages, "version": version, "as_of": as_of}
    room, taken, taken_version = limits.PAGE_BYTES.value, 0, 0
    fetched = log.rows.bodies_of_type(
        session.id, MessageAppended.type, first, last, wanted + 1, backward=query.backward
    )
    with closing(fetched):
        for body in chain.from_iterable(fetched):
            if taken < wanted:  # One more row was fetched, only to show that a next page exists.
                message, size = (key and spliced(body, key, originals)) or _built(
                    log, body, originals
                )
                room -= size
            if taken == wanted or (taken and room < 0):
                reply["next_page_token"] = page_token(query, version, taken_version)
                break
            if send_ahead and len(messages) == _AHEAD_MESSAGES and not query.backward:
                send_ahead(orjson.dumps(reply))
                messages.clear()
            messages.append(message)
            taken, taken_version = taken + 1, body[0]
    if query.backward:
        messages.reverse()
    return JsonReply(TranscriptPage, orjson.dumps(reply))


def _built(log: Log, body: Body, originals: bool) -> tuple[orjson.Fragment, int]:
    data = JsonReply.of(message_at(log, event_of(*body[1:]), body[0], original=originals)).data
    return orjson.Fragment(data), len(data)
