"""Pages through the transcript, branch or context view, in either direction and at any version."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import orjson

from minutebook.api.sessions import GetTranscript, Message, TranscriptPage
from minutebook.domain import errors, limits
from minutebook.domain.messages import MediaPart, Part, ToolCallPart, ToolResultPart
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.session.state import Session
from minutebook.domain.session.views import Paired, Span, clip, pair_tail, pair_tools
from minutebook.projections.engine.projection import Reader
from minutebook.projections.query_support.page_tokens import page_token, parse_page_token
from minutebook.projections.transcript.history import History, Marks, Place
from minutebook.projections.transcript.messages import message_at
from minutebook.projections.transcript.splicing import spliced
from minutebook.store.log.event_log import Log
from minutebook.store.log.mapper import event_of
from minutebook.store.log.rows import FETCH_BODIES
from minutebook.wire.json_replies import JsonReply


class _Step(NamedTuple):
    """One message, in paging order."""

    place: Place
    resume: int
    """Where the next page would resume after this message."""
    may_stop: bool = True
    """Whether a page may end with this message."""
    paired: Paired | None = None


def page(
    model: Reader,
    log: Log,
    session: Session,
    version: int,
    query: GetTranscript,
    as_of: datetime | None = None,
    *,
    for_fork: bool = False,
) -> JsonReply[TranscriptPage]:
    """Return one page of messages. `for_fork` pairs tool calls as a fork at `version` would."""
    version, resume = resumed(session, version, query)
    lineage = [(session.id, version), *list(log.lineage(session))[1:]]
    with model.read() as tx:
        history = History(tx, lineage)
        if query.view == "context":
            steps = _context_steps(history, "" if for_fork else session.id, query, resume)
        else:
            steps = _steps(history, query, resume)
        marks = history.marks()
    wanted = steps[: _stop_near(steps, query.page_size)]
    messages: list[object] = []
    room = limits.PAGE_BYTES.value
    with closing(_messages(log, session, marks, wanted, query.originals)) as found:
        for message, size in found:
            room -= size
            if messages and room < 0:
                del messages[_stop_before(steps, len(messages)) or len(messages) :]
                break
            messages.append(message)
    reply = {"messages": messages[::-1] if query.backward else messages, "version": version}
    if len(messages) < len(steps):
        reply["next_page_token"] = page_token(query, version, steps[len(messages) - 1].resume)
    return JsonReply(TranscriptPage, orjson.dumps(reply | {"as_of": as_of}))


def resumed(session: Session, version: int, query: GetTranscript) -> tuple[int, int | None]:
    """The version to read, and where the page before this one ended.

    Later pages read the session at the same version as the first, so new appends do not shift them.
    """
    if not query.page_token:
        return version, None
    version, resume = parse_page_token(query, query.page_token, 2)
    if not 1 <= version <= session.version or resume < 0:
        raise errors.CursorMalformed
    return version, resume


def all_messages(
    model: Reader, log: Log, session: Session, version: int, query: GetTranscript
) -> Iterator[Message]:
    """Yield the messages of every page. They come newest first if the query is `backward`."""
    while True:
        found = page(model, log, session, version, query).parsed()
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
    return [_Step(place, place.ordinal) for place in places]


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
    log: Log, session: Session, marks: Marks, steps: Sequence[_Step], originals: bool
) -> Generator[tuple[object, int], None, None]:
    """Yields each step's message, in a form that `orjson` can write, and about how large it is."""
    groups = []
    for session_id, run in groupby(steps, key=attrgetter("place.session_id")):
        own, key = list(run), log.keys.get(session_id)
        for start in range(0, len(own), FETCH_BODIES):
            groups.append((session_id, key, own[start : start + FETCH_BODIES]))
    wanted = (
        (id_, {at for step in some for at in (step.place.version, step.place.correction) if at})
        for id_, _, some in groups
    )
    with closing(log.rows.bodies(wanted)) as fetched:
        for (session_id, key, some), rows in zip(groups, fetched, strict=True):
            bodies = {body[0]: body for body in rows}
            is_inherited = session_id != session.id
            for place, _, _, paired in some:
                body, marked = bodies[place.version], marks(place)
                if is_inherited:
                    marked["inherited"] = True
                is_repaired = paired and place.tools and _needs_repair(place, paired)
                is_as_stored = not (is_repaired or place.correction)
                if key and is_as_stored and (found := spliced(body, key, originals)):
                    yield found[0] | marked if marked else found[0], found[1]
                    continue
                event = event_of(*body[1:])
                if place.correction:
                    first, event = event, event_of(*bodies[place.correction][1:])
                message = message_at(log, event, place.last_version, original=originals, **marked)
                if place.correction:
                    message = message.changed(
                        {"version": first.version, "position": first.position}
                    )
                if paired and is_repaired:
                    naming = log.owner_name_hasher(session.owner)
                    parts = list(_paired_parts(message.parts, paired, naming))
                    message = message.changed({"parts": parts})
                yield orjson.Fragment(data := JsonReply.of(message).data), len(data)


def _needs_repair(place: Place, paired: Paired) -> bool:
    turn = place.turn(place.session_id)
    repeats_an_id = any(len(set(ids)) < len(ids) for ids in (turn.calls, turn.results))
    return bool(paired.unanswered or paired.uncalled or repeats_an_id)


def _paired_parts(parts: Sequence[Part], paired: Paired, naming: OwnerNameHasher) -> Iterator[Part]:
    """Drop unpaired calls and results. If a message repeats a call id, keep only the first."""
    left_out = {"tool_call": set(paired.unanswered), "tool_result": set(paired.uncalled)}
    for part in parts:
        if isinstance(part, ToolCallPart | ToolResultPart):
            call_id = naming.name(part.call_id) or ""
            if call_id not in left_out[part.type]:
                left_out[part.type].add(call_id)
                yield part
        elif isinstance(part, MediaPart) and part.call_id:
            if naming.name(part.call_id) not in paired.uncalled:
                yield part
        elif not paired.only_results:
            yield part
