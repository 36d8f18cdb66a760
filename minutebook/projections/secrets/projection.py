"""The secrets read model: where each secret is, by its keyed fingerprint.

A deleted session's rows stay until its key is destroyed, since a hold or a fork may need it.
"""

from collections.abc import Iterable, Iterator, Sequence

from minutebook.domain import limits
from minutebook.domain.events import Event, Facts
from minutebook.domain.secrets.detection import Secret, may_hold_secret
from minutebook.domain.session import events as e
from minutebook.domain.values import to_micros
from minutebook.projections.engine import sqlite_purge
from minutebook.projections.engine.projection import Projection
from minutebook.projections.engine.purged_sessions import reading_purged_sessions_again
from minutebook.store.database import Transaction, insert
from minutebook.store.keys.secret_digests import SecretDigests
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.secret_scans import secrets_of
from minutebook.store.lookups.session_content import Body, bodies_of, chunk_bodies, stored_bytes

_TESTED_AT_ONCE_BYTES = 64 * limits.KIB
_Found = dict[Secret, set[str]]
"""Each secret, with the kinds of body that have it."""


def project(tx: Transaction, events: Sequence[Event], log: Log) -> None:
    readable = [it for it in events if it.has_content and it.type.startswith("session.")]
    log.keys.get_many({it.stream_id for it in readable})  # Caches them with one query.
    for event in _suspects(readable, log):
        _store(tx, event, _found(bodies_of(log, event, joined=False), log), log)
    for event in events:
        facts = event.facts
        if isinstance(facts, e.OutputClosed):
            _scan_whole_message(tx, event, facts.started, log)
        elif isinstance(facts, e.ContentRedacted):
            for version in facts.versions:
                _remove(tx, "session_id = ? AND version = ?", [event.stream_id, version])
        elif _ends(facts):
            _remove(tx, "session_id = ?", [event.stream_id])


def _ends(facts: Facts) -> bool:
    return isinstance(facts, e.KeyDestroyed)


PROJECTION = Projection(
    "secrets", "1", reading_purged_sessions_again(project), forgets_on=_ends, scrub="VACUUM"
)


def _suspects(events: Sequence[Event], log: Log) -> Iterator[Event]:
    """Yields the events that may hold a secret. Few do, so many are tested at once, unparsed."""
    group: list[tuple[Event, bytes]] = []
    size = 0
    for event in events:
        if (data := stored_bytes(log, event)) is None:
            yield event
        else:
            group.append((event, data))
            size += len(data)
        if size >= _TESTED_AT_ONCE_BYTES or event is events[-1]:
            if may_hold_secret(b"\n".join(data for _, data in group)):
                yield from (event for event, data in group if may_hold_secret(data))
            group, size = [], 0


def _scan_whole_message(tx: Transaction, closed: Event, started: int, log: Log) -> None:
    """Replaces what was found in single chunks, since a chunk may have only a part of a secret."""
    [first] = log.fetch([(closed.stream_id, started)]).values()
    spoken = (it for it in bodies_of(log, first, up_to=closed.version) if it.kind != "original")
    whole = _found(spoken, log)
    if _remove(tx, "session_id = ? AND version = ?", [first.stream_id, started]):
        bodies = chunk_bodies(log, first, closed.version)
        for secret in _found((it for it in bodies if it.kind == "original"), log):
            if not any(secret.identity in it.identity for it in whole):
                whole[secret] = {"original"}
    _store(tx, first, whole, log)


def _found(bodies: Iterable[Body], log: Log) -> _Found:
    found: _Found = {}
    for body in bodies:
        for secret in secrets_of(log, body):
            found.setdefault(secret, set()).add(body.kind)
    return found


def _store(tx: Transaction, event: Event, found: _Found, log: Log) -> None:
    if not found:
        return
    digests = SecretDigests(log, event.tenant)
    by_fingerprint: dict[str, tuple[str, set[str]]] = {}
    for secret, places in found.items():
        fingerprint = digests.fingerprint(secret.identity)
        by_fingerprint.setdefault(fingerprint, (secret.kind, set()))[1].update(places)
    where = (event.tenant, event.owner, event.stream_id, e.first_version(event))
    when = to_micros(event.happened_at)
    rows = [
        (event.position, number, *where, when, fingerprint, kind, " ".join(sorted(places)))
        for number, (fingerprint, (kind, places)) in enumerate(by_fingerprint.items())
    ]
    insert(tx, "findings", rows)


def _remove(tx: Transaction, where: str, values: Sequence[object]) -> bool:
    if removed := tx.execute(f"DELETE FROM findings WHERE {where} RETURNING 1", values).fetchall():
        sqlite_purge.note_removal(tx)
    return bool(removed)
