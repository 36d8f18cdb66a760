"""Finds the sessions of many owners that have a label, from the log and never from a read model.

The facts name a label by a digest that each owner's key makes differently. They are searched
through the index of event types, so the cost grows with the sessions and not with their messages.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from minutebook.domain.events import Event
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.privacy.erasure import (
    ErasureDetails,
    ErasureStarted,
    HoldPlaced,
    OwnersLabels,
)
from minutebook.domain.session import events as e
from minutebook.domain.session.lifecycle import forks_of
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import event_indexes, label_holds
from minutebook.store.lookups.owners import owners_with_keys

_FETCHED_EVENTS = 500
_LABELLING = (e.SessionCreated.type, e.SessionUpdated.type)


class Labelled(NamedTuple):
    """Sessions by id, each with its owner."""

    now: dict[str, str]
    formerly: dict[str, str]
    """The sessions that had the labels once, and have had them replaced."""
    replaced_at: dict[str, int]
    """For each of those, the position at which it last lost them."""


def wanted_by(
    log: Log, owners: Iterable[str], labels: Mapping[str, str]
) -> dict[str, OwnersLabels]:
    """Digests the labels for each owner who is not erased."""
    hashers = {id_: OwnerNameHasher(key.digest) for id_, key in log.keys.get_many(owners).items()}
    return {
        owner: OwnersLabels(
            labels=[hasher.label(*label) for label in labels.items()],
            keys=[hasher.label(key, "") for key in labels],
        )
        for owner, hasher in hashers.items()
    }


def _events_of(
    log: Log, owners: Collection[str], types: Sequence[str], up_to: int
) -> Iterator[Event]:
    """Yields these owners' events of some infrequent types, in order and without content."""
    entries = event_indexes.matching(log, 0, up_to, session_id="", types=types, actor="")
    positions = (it.position for it in entries or () if it.owner in owners)
    while some := list(islice(positions, _FETCHED_EVENTS)):
        yield from map(log.mapper.to_domain_event, log.rows.headers_at(some))


def labelled(log: Log, wanted: Mapping[str, OwnersLabels], up_to: int) -> Labelled:
    """The sessions that have all the labels at a position, whether or not they are deleted."""
    return _after(_events_of(log, wanted, _LABELLING, up_to), wanted)


def labelled_among(
    log: Log, session_ids: Collection[str], wanted: Mapping[str, OwnersLabels], up_to: int
) -> Labelled:
    """Like `labelled`, but it reads only these sessions."""
    events = (it for type_ in _LABELLING for it in log.of_type(session_ids, type_))
    in_time = (it for it in events if it.position <= up_to and it.owner in wanted)
    return _after(sorted(in_time, key=lambda it: it.position), wanted)


def released_holds(log: Log, started: Event) -> list[Event]:
    """The first events of the released holds that name the labels of this erasure."""
    details, tenant = log.open(started), started.tenant
    if not (isinstance(details, ErasureDetails) and details.labels):
        return []
    erased = {*label_holds.digests(log, tenant, details.labels)}
    is_wide = started.facts_as(ErasureStarted).whole_tenant
    owners = {*owners_with_keys(log, tenant)} if is_wide else {started.owner}
    return [
        hold
        for hold in _events_of(log, owners, [HoldPlaced.type], started.position)
        if erased <= {*(facts := hold.facts_as(HoldPlaced)).labels}
        and (is_wide or not facts.whole_tenant)
        and log.page(hold.stream_id, 1, 1)
    ]


def _after(events: Iterable[Event], wanted: Mapping[str, OwnersLabels]) -> Labelled:
    found = Labelled({}, {}, {})
    for event in events:
        id_, labels = event.stream_id, vars(event.facts).get("labels")
        if labels is None:
            continue
        if all(it in labels for it in wanted[event.owner].labels):
            found.now[id_] = event.owner
            found.formerly.pop(id_, None)
        elif found.now.pop(id_, None):
            found.formerly[id_], found.replaced_at[id_] = event.owner, event.position
    return found


def with_offshoots(
    log: Log, sessions: Mapping[str, str], wanted: Mapping[str, OwnersLabels]
) -> dict[str, str]:
    """Adds the sessions' subagents and forks, which go on with a conversation but copy no label.

    A fork is left out if it has a label of its own with the same key and another value.
    """
    found = dict(sessions)
    for session_id in (waiting := list(found)):
        [first] = log.stream(session_id, up_to=1, sealed=False)
        forks = log.claims.holders_in(forks_of(session_id))
        own = [it for it in forks if not _is_labelled_otherwise(log, it, wanted[first.owner])]
        for child_id in (*log.spawned(session_id, first.facts_as(e.SessionCreated).key), *own):
            if child_id not in found:
                found[child_id] = first.owner
                waiting.append(child_id)
    return found


def _is_labelled_otherwise(log: Log, session_id: str, wanted: OwnersLabels) -> bool:
    if (session := log.load(session_id)) is None:
        return False
    [event] = log.page(session_id, session.labels_version - 1, 1)
    labels = vars(event.facts).get("labels") or ()
    pairs = zip(wanted.keys, wanted.labels, strict=True)
    return any(key in labels and label not in labels for key, label in pairs)
