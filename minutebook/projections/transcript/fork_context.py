"""The model context that a fork would start with, with the line that each message was read from."""

from collections.abc import Sequence

from minutebook.api.resume import ContextPage, ExportContext
from minutebook.api.sessions import GetTranscript, Message
from minutebook.domain import limits
from minutebook.domain.messages import Original
from minutebook.domain.session import events as e
from minutebook.domain.session.commands import ForkPoint
from minutebook.domain.session.lifecycle import existing_version
from minutebook.domain.session.reparse import Revised
from minutebook.domain.session.state import Session
from minutebook.projections.engine.projection import Reader
from minutebook.projections.transcript import query as transcript
from minutebook.store.log.event_log import Log, Ref
from minutebook.wire.json_replies import JsonReply

_LINE_EVENTS = 8
"""How many events a line's bytes are looked for in. A line of a response gives two or three."""


def page(model: Reader, log: Log, session: Session, query: ExportContext) -> JsonReply[ContextPage]:
    limits.FORK_DEPTH.check(session.fork_depth + 1)
    version = existing_version(session.version, query.at_version)
    asked = GetTranscript(view="context", **vars(query))
    while True:
        found = transcript.page(model, log, session, version, asked, for_fork=True).parsed()
        [event] = log.page(session.id, found.version - 1, 1)
        lines = _lines(log, found.messages)
        reply = JsonReply.of(
            ContextPage(
                messages=[it.changed({"original": lines.get(_ref(it))}) for it in found.messages],
                next_page_token=found.next_page_token,
                fork_point=ForkPoint(
                    id=session.id,
                    version=found.version,
                    recorded_at=event.recorded_at,
                    owned_by=session.owner,
                ),
                position=event.position,
                tip=log.as_of(session, found.version).tip or "",
            )
        )
        fewer = min(asked.page_size, len(found.messages)) // 2
        if len(reply.data) <= limits.PAGE_BYTES.value or not fewer:
            return reply
        asked = asked.changed({"page_size": fewer})


def _lines(log: Log, messages: Sequence[Message]) -> dict[Ref, Original]:
    """A line's bytes are stored with the last of its events, which often reports its usage."""
    waiting: dict[Ref, tuple[e.SourceRange, int]] = {}
    for ref, event in log.fetch(_ref(it) for it in messages if not it.erased).items():
        facts = event.facts_as(e.MessageFacts)
        first = facts.line.version if isinstance(facts, Revised) and facts.line else event.version
        if facts.source:
            waiting[ref] = facts.source, first
    lines = {}
    for step in range(_LINE_EVENTS):
        events = log.fetch((id_, first + step) for (id_, _), (_, first) in waiting.items())
        for ref, (line, first) in list(waiting.items()):
            later = events.get((ref[0], first + step))
            source = (
                later.facts.source if later and isinstance(later.facts, e.SessionFacts) else None
            )
            if not (later and source and source.changed({"record": line.record}) == line):
                del waiting[ref]
            elif (content := log.open(later, original=True)) and content.original:
                lines[ref] = content.original
                del waiting[ref]
    return lines


def _ref(message: Message) -> Ref:
    return message.session_id, message.version
