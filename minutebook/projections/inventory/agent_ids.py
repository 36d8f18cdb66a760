"""Indexes and finds sessions by the id that their agent gave them, `harness_session_id`.

That id is content, so the index holds a digest of it under the owner's key, and drops the digest
when the content goes. It is one of the inventory's facets. Digests of the id's first few characters
narrow a search by prefix to the few sessions whose content must be read.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from minutebook.domain import errors
from minutebook.domain.events import Event
from minutebook.domain.session import events as e
from minutebook.projections.engine import checkpoints
from minutebook.projections.engine.projection import Reader
from minutebook.store.database import Transaction, insert, lookup
from minutebook.store.keys.sealing import Key
from minutebook.store.log.event_log import Log

_FACET = "agent_id"
_NAMING = (e.SessionCreated, e.SessionUpdated, e.RunStarted)
_NAMING_TYPES = [kind.type for kind in _NAMING]
_REMOVING = (e.ContentRedacted, e.KeyDestroyed)
_PAGE_EVENTS = 500
_START_CHARS = (4, 8)
_MOST_COMPARED = 500
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_INDEXED = f"""
    SELECT session_id FROM {{keys}} CROSS JOIN facets WHERE name = '{_FACET}' AND value = column1
"""


def project(tx: Transaction, events: Sequence[Event], log: Log) -> None:
    _index(tx, [event for event in events if type(event.facts) in _NAMING], log)
    for event in (event for event in events if type(event.facts) in _REMOVING):
        # The id may have been in the content that went, so index what is left from the start.
        tx.execute(
            "DELETE FROM facets WHERE session_id = ? AND name = ?", [event.stream_id, _FACET]
        )
        if isinstance(event.facts, e.ContentRedacted):
            last = max(it.version for it in events if it.stream_id == event.stream_id)
            left = log.stream(event.stream_id, up_to=last, types=_NAMING_TYPES, sealed=False)
            _index(tx, list(left), log)


def sessions_with(inventory: Reader, log: Log, owners: Collection[str], name: str) -> set[str]:
    """The ids of these owners' sessions that have had this id. Some may have been erased since.

    If none has, and the name ends in `*`, it stands for the ids that begin with the rest of it.

    It does not wait for the inventory, because a command must work while that is behind. It reads
    the events that the inventory has yet to apply from the log instead.
    """
    keys = log.keys.get_many(owners)
    found = _with_digests(inventory, log, keys, {_digest(key, name) for key in keys.values()})
    prefix = name.removesuffix("*").lower()
    if found or not name.endswith("*") or not (starts := _starts(prefix)):
        return found
    found = _with_digests(inventory, log, keys, {it.digest(*starts[-1]) for it in keys.values()})
    if len(found) > _MOST_COMPARED:
        raise errors.AmbiguousId("Too many of the agents' ids begin alike; give the whole id.")

    def has_prefix(session_id: str) -> bool:
        naming = log.stream(session_id, types=_NAMING_TYPES, sealed=False)
        return any(id_.lower().startswith(prefix) for _, id_ in _given(naming, log))

    return set(filter(has_prefix, found))


def _with_digests(
    inventory: Reader, log: Log, keys: Mapping[str, Key], digests: set[str]
) -> set[str]:
    with inventory.read() as tx:
        after = checkpoints.position(tx)
        found = {session_id for (session_id,) in lookup(tx, _INDEXED, zip(digests))}
    only = min(keys) if len(keys) == 1 else None
    while rows := log.rows.headers(after, 2**62, _PAGE_EVENTS, only, _NAMING_TYPES, ()):
        recent = (it for it in map(log.mapper.to_domain_event, rows) if it.owner in keys)
        found.update(it.stream_id for it, id_ in _digested(recent, keys, log) if id_ in digests)
        after = rows[-1].id
    return found


def _index(tx: Transaction, events: Sequence[Event], log: Log) -> None:
    keys: dict[str, Key] = {}
    for owner in {event.owner for event in events}:
        with suppress(errors.StoreCorrupt):
            keys |= log.keys.get_many([owner])
    rows = [
        (event.stream_id, _FACET, digest, event.position, event.owner)
        for event, digest in _digested((it for it in events if it.owner in keys), keys, log)
    ]
    insert(tx, "facets", rows, then="ON CONFLICT DO NOTHING")


def _digested(
    events: Iterable[Event], owner_keys: Mapping[str, Key], log: Log
) -> Iterator[tuple[Event, str]]:
    for event, agent_id in _given(events, log):
        key = owner_keys[event.owner]
        yield event, _digest(key, agent_id)
        yield from ((event, key.digest(*start)) for start in _starts(agent_id.lower()))


def _starts(agent_id: str) -> list[tuple[str, str]]:
    return [("agent id start", agent_id[:it]) for it in _START_CHARS if it <= len(agent_id)]


def _given(events: Iterable[Event], log: Log) -> Iterator[tuple[Event, str]]:
    """Yields each of the events that gives an agent's id, with the id.

    Damaged content gives no id, so that it cannot keep its session out of every list.
    """
    whole = log.fetch((event.stream_id, event.version) for event in events if event.has_content)
    with suppress(errors.StoreCorrupt):
        log.keys.get_many({stream_id for stream_id, _ in whole})  # Caches them with one query.
    for event in whole.values():
        content = None
        with suppress(errors.StoreCorrupt):
            content = log.open(event)
        if isinstance(content, e.Details) and content.harness_session_id:
            yield event, content.harness_session_id


def _digest(owner_key: Key, agent_id: str) -> str:
    return owner_key.digest("agent id", agent_id.lower() if _UUID.fullmatch(agent_id) else agent_id)
