"""Pages through the transcript, branch or context view, in either direction and at any version."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from minutebook.api.sessions import GetTranscript, Message, TranscriptPage
from minutebook.domain import errors, limits
from minutebook.domain.messages import MediaPart, Part, ToolCallPart, ToolResultPart
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.session.state import Session
from minutebook.domain.session.views import Paired, Span, clip, pair_tail, pair_tools, within
from minutebook.projections.engine.projection import Reader
from minutebook.projections.query_support.page_tokens import page_token, parse_page_token
from minutebook.projections.transcript.messages import message_at
from minutebook.projections.transcript.projection import History, Place
from minutebook.store.log.event_log import Log

_FETCH_MESSAGES = 64


class _Step(NamedTuple):
    """One message, in paging order."""

    place: Place
    resume: int
    """Where the next page would resume after this message."""
    may_stop: bool = True
    """Whether a page may end with this message."""
    paired: Paired | None = None


def page(
    model: Reader, log: Log, session: Session, version: int, query: GetTranscript
) -> TranscriptPage:
    """Return one page. Later pages keep the first page's version, so appends shift nothing."""
    resume = None
    if query.page_token:
        version, resume = parse_page_token(query, query.page_token, 2)
        if not 1 <= version <= session.version or resume < 0:
            raise errors.CursorMalformed
    lineage = [(session.id, version), *list(log.lineage(session))[1:]]
    with model.read() as tx:
        history = History(tx, lineage)
        if query.view == "context":
            steps = _context_steps(history, session.id, query, resume)
        else:
            steps = _steps(history, query, resume)
    wanted = steps[: _stop_near(steps, query.page_size)]
    messages: list[Message] = []
    size = 0
    for message in _messages(log, session, history, wanted, query.originals):
        size += len(message.model_dump_json(exclude={"text"}))
        if messages and size > limits.PAGE_BYTES.value:
            del messages[_stop_before(steps, len(messages)) or len(messages) :]
            break
        messages.append(message)
    more = len(messages) < len(steps)
    return TranscriptPage(
        messages=messages[::-1] if query.backward else messages,
        next_page_token=page_token(query, version, steps[len(messages) - 1].resume) if more else "",
        version=version,
    )


def all_messages(
    model: Reader, log: Log, session: Session, version: int, query: GetTranscript
) -> Iterator[Message]:
    """Yield the messages of every page. They come newest first if the query is `backward`."""
    while True:
        found = page(model, log, session, version, query)
        yield from reversed(found.messages) if query.backward else found.messages
        if not found.next_page_token:
            return
        query = query.changed({"page_token": found.next_page_token})


def _steps(history: History, query: GetTranscript, resume: int | None) -> list[_Step]:
    spans = history.active if query.view == "branch" else [Span(1, history.last)]
    if resume is not None:
        spans = clip(spans, *((1, resume - 1) if query.backward else (resume + 1, history.last)))
    places = history.places(
        spans, hiding="context", backward=query.backward, limit=query.page_size + 1
    )
    return [_Step(place, resume=place.ordinal) for place in places]


def _context_steps(
    history: History, session_id: str, query: GetTranscript, resume: int | None
) -> list[_Step]:
    """Return the context's steps. When paging backward, read only a little more than one page."""
    taken = resume or 0
    count = 2 * (taken + query.page_size + 1)
    while query.backward and (tail := history.context_tail(count)) is not None:
        paired = pair_tail([place.turn(session_id) for place in tail])
        steps = _travel(tail, paired, backward=True)[taken:-1]
        if any(step.may_stop for step in steps[query.page_size :]):
            return steps
        count *= 4
    whole = history.context()
    paired = pair_tools([place.turn(session_id) for place in whole])
    return _travel(whole, paired, query.backward)[taken:]


def _travel(places: Sequence[Place], paired: Sequence[Paired], backward: bool) -> list[_Step]:
    at = {place.ordinal: place for place in places}
    ends = [True, *(message.ends_exchange for message in paired)]
    travel = list(enumerate(paired))[:: -1 if backward else 1]
    return [
        _Step(at[message.ordinal], taken, ends[index + (not backward)], message)
        for taken, (index, message) in enumerate(travel, start=1)
    ]


def _stop_before(steps: Sequence[_Step], count: int) -> int:
    return next((n for n in range(min(count, len(steps)), 0, -1) if steps[n - 1].may_stop), 0)


def _stop_near(steps: Sequence[_Step], count: int) -> int:
    """Choose a page length that keeps calls with their results, if possible within `count`."""
    later = (n for n in range(count, len(steps)) if steps[n - 1].may_stop)
    return _stop_before(steps, count) or next(later, len(steps))


def _messages(
    log: Log, session: Session, history: History, steps: Sequence[_Step], originals: bool
) -> Iterator[Message]:
    for start in range(0, len(steps), _FETCH_MESSAGES):
        some = steps[start : start + _FETCH_MESSAGES]
        events = log.fetch((step.place.session_id, step.place.version) for step in some)
        for place, _, _, paired in some:
            active = within(history.active, place.ordinal)
            superseded = place.is_summary and place.ordinal != history.compaction
            message = message_at(
                log,
                events[place.session_id, place.version],
                place.last_version,
                original=originals,
                inherited=place.session_id != session.id,
                abandoned=not active,
                compacted=active and (superseded or place.ordinal < history.context_from),
            )
            if paired and place.tools:
                parts = _paired_parts(message.parts, paired, log.owner_name_hasher(session.owner))
                message = message.model_copy(update={"parts": list(parts)})
            yield message


def _paired_parts(parts: Sequence[Part], paired: Paired, naming: OwnerNameHasher) -> Iterator[Part]:
    """Drop unpaired calls and results. If a message repeats a call id, keep only the first."""
    left_out = {"tool_call": set(paired.unanswered), "tool_result": set(paired.uncalled)}
    for part in parts:
        if isinstance(part, ToolCallPart | ToolResultPart):
            call_id = naming.name(part.call_id) or ""
            if call_id not in left_out[part.type]:
                left_out[part.type].add(call_id)
                yield part
        elif not (isinstance(part, MediaPart) and naming.name(part.call_id) in paired.uncalled):
            yield part
