"""Decides which of several sessions that share messages is the source of the others.

An append links a session to whichever had its messages first, which depends on the order of import.
This then links them all to the one that began first or, of two that began together, the one that
ends or goes its own way first.
"""

from asyncio import to_thread
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cmp_to_key, partial
from itertools import islice, zip_longest

from minutebook.commands.executor import Executor
from minutebook.domain import errors
from minutebook.domain.events import Caller, Change, Claim, Event
from minutebook.domain.session import events as e
from minutebook.domain.session import pieces
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork

_ENDED = (datetime.min.replace(tzinfo=UTC), False)


async def link_copies(
    log: Log, executor: Executor, caller: Caller, events: Iterable[Event], *after: Session
) -> list[Event]:
    """Corrects the links that these new events may have outdated, and returns what that appended.

    `after` are the states that an append has left, if the sessions are not new.
    """
    messages: defaultdict[str, list[e.MessageAppended]] = defaultdict(list)
    for event in events:
        if type(event.facts) is e.MessageAppended:
            messages[event.stream_id].append(event.facts)
    linked = [it for it in after if it.copied_from and it.id in messages]
    departed = {
        it.id for it in linked if await to_thread(_followed_a_copy, log, it, messages[it.id])
    }
    appended = []
    for session_id, own in messages.items():
        holders = {it.copy_of for it in own if it.copy_of} - {session_id}
        if holders or session_id in departed:
            still_copying = own[-1].copy_of is not None
            decide = partial(_decide, log, caller, session_id, holders, still_copying)
            with suppress(errors.SessionNotFound):  # One of them has just been erased.
                appended += await executor.commit_with_retry(decide)
    return appended


async def link_anew(log: Log, executor: Executor, caller: Caller, session_id: str) -> None:
    """Does the same for a session in which a reparse may have found copies."""
    await executor.commit_with_retry(partial(_decide, log, caller, session_id, set(), False))


def _followed_a_copy(log: Log, session: Session, added: Sequence[e.MessageAppended]) -> bool:
    """Whether the message before these was a copy, so that the session may have gone its way."""
    newest_first = log.backwards(session.id, session.version, [e.MessageAppended.type])
    before = islice(newest_first, len(added), len(added) + 1)
    return any(it.facts_as(e.MessageAppended).copy_of for it in before)


def _decide(
    log: Log, caller: Caller, session_id: str, holders: set[str], still_copying: bool
) -> UnitOfWork:
    pending = UnitOfWork(caller)
    if not (session := log.load(session_id)):
        return pending
    linked = {*holders, session.copied_from} if session.copied_from else set()
    links = {
        Claim(_linked_to(one), other)
        for holder in linked
        for one, other in ((session_id, holder), (holder, session_id))
    }
    # No session holds these claims, so that they still join two others after it has gone.
    pending.conditions.claims += [(it, it.scope) for it in links - log.claims.holders(links).keys()]
    family = [it for it in _family(log, [session_id, *linked]) if not _is_gone(it)]
    others = [it for it in family if it.id != session_id]
    sources = {_source_of(it) for it in others}
    is_shortest = all(session.updated_at < it.updated_at for it in others)
    if still_copying and is_shortest and sources == {session_id}:
        return pending  # It is still a beginning of the others, as it was a batch ago.
    # The others are in order among themselves, so only their sources need to be read.
    is_ordered = sources <= {it.id for it in others}
    rivals = [it for it in family if it.id in {session_id, *sources} or not is_ordered]
    source = min(rivals, key=cmp_to_key(partial(_compare, log)), default=session)
    for it in family if others else ():
        if _source_of(it) != source.id and not it.origin.relation:
            change = Change(e.SessionUpdated(copy_of=source.id), run_id=it.run_id)
            pending.extend(log.key(it.id), it.version, [change])
    return pending


def _family(log: Log, ids: list[str]) -> Iterator[Session]:
    waiting = list(dict.fromkeys(ids))
    for session_id in waiting:
        links = log.claims.in_scope(_linked_to(session_id))
        waiting += [claim.digest for claim, _ in links if claim.digest not in waiting]
        yield from filter(None, [log.load(session_id)])


def _compare(log: Log, one: Session, other: Session) -> int:
    """Is negative if `one` is the likelier source. It reads only as far as the two agree."""
    if one.created_at != other.created_at:
        return -1 if one.created_at < other.created_at else 1
    for its, others in zip_longest(_times(log, one), _times(log, other), fillvalue=_ENDED):
        if its != others:
            return -1 if its < others else 1
    return -1 if _name(log, one) < _name(log, other) else 1


def _times(log: Log, session: Session) -> Iterator[tuple[datetime, bool]]:
    """Each message's time, and whether it is from a document, as those of an export are."""
    types = [e.MessageAppended.type]
    for event in log.stream(session.id, up_to=session.version, types=types, sealed=False):
        source = event.facts_as(e.MessageAppended).source
        yield event.happened_at, bool(source and source.generation == pieces.GENERATION)


def _name(log: Log, session: Session) -> tuple[str, str]:
    details = log.contents([(session.id, 1)]).get((session.id, 1))
    agents_id = details.harness_session_id if isinstance(details, e.Details) else None
    return agents_id or "", session.origin.key or session.id


def _source_of(session: Session) -> str:
    return session.copy_of or session.copied_from or session.id


def _is_gone(session: Session) -> bool:
    return session.deleted or session.key_destroyed


def _linked_to(session_id: str) -> str:
    return f"shares-messages:{session_id}"
