"""Lets a collector adopt a session that its owner imported before, without trusting that import.

Adopting keeps one conversation in one session. But the owner chose what the session holds, and
could have claimed a line's record for other text so that the real line is dropped as a duplicate.
The collector therefore sends each file again, and a message counts as stored only if it really is.
"""

import hashlib
from collections.abc import Iterable
from threading import Lock

from cachetools import LRUCache, cached

from minutebook.domain import limits
from minutebook.domain.entries import Compaction, Entry, FrameworkState, NewMessage
from minutebook.domain.events import Event, Facts
from minutebook.domain.large_bodies import body_of
from minutebook.domain.messages import Part
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.session import events as e
from minutebook.domain.session.collected import uncontested_id
from minutebook.domain.session.reparse import SessionReparsed
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log

_Compared = e.MessageFacts | e.StateRecorded
"""Messages, and the state in which the pieces of a document are stored."""
_OWN_WRITERS = ("sdk", "acp")
"""The runtimes of sessions that another program still writes to, and would be locked out of."""
_CACHED_SESSIONS = 32


def may_adopt(log: Log, session: Session, wanted: Facts) -> bool:
    """Whether the session is only an import of what the collector calls `wanted`.

    Any other session stays its owner's, and the collector creates its own beside it.
    """
    origin, asked, live = vars(session.origin), vars(wanted), session.live
    parents = (name for name in ("parent_id", "parent_key") if origin[name] and asked[name])
    return (
        all(origin[name] == asked[name] for name in ("kind", "harness", *parents))
        and session.origin.kind in ("main", "subagent")
        and session.origin.harness is not None
        and session.origin.runtime not in _OWN_WRITERS
        and not (session.deleted or session.key_destroyed)
        and not (live.run or live.ever_claimed or live.briefing or session.successor_id)
        and len(session.sources) < limits.SESSION_SOURCES.value // 2
        and all(it.facts.source for it in _events(log, session) if isinstance(it.facts, _Compared))
        and not _only_its_owner_redacted(log, session)
    )


def verified(log: Log, session: Session, entries: list[Entry], naming: NameHasher) -> list[Entry]:
    """Gives a new record id to each message or piece whose own was claimed for something else."""
    if not session.adopted_version:
        return entries
    earlier = _claimed_before(log, session.id, session.adopted_version)
    contested = {
        index: earlier[record]
        for index, it in enumerate(entries)
        if isinstance(it, NewMessage | Compaction | FrameworkState)
        if it.source and it.source.record_id
        if (record := naming.for_stream("record", it.source.record_id)) in earlier
    }
    stored = log.fetch((session.id, version) for version in contested.values())
    entries = list(entries)
    for index, version in contested.items():
        entry, event = entries[index], stored.get((session.id, version))
        if entry.source and not (event and _holds(log, event, entry)):
            record_id = uncontested_id(entry.source.record_id, naming)
            entries[index] = entry.changed(
                {"source": entry.source.changed({"record_id": record_id})}
            )
    return entries


def _events(log: Log, session: Session, *types: str) -> Iterable[Event]:
    return log.stream(session.id, up_to=session.version, types=types, sealed=False)


def _only_its_owner_redacted(log: Log, session: Session) -> bool:
    """If an admin has redacted anything, the session is adopted, so that it stays redacted."""
    redactions = _events(log, session, e.ContentRedacted.type)
    starts = log.fetch((it.facts_as(e.ContentRedacted).erasure, 1) for it in redactions).values()
    return bool(starts) and not any(vars(it.facts)["by_admin"] for it in starts)


@cached(LRUCache(_CACHED_SESSIONS), lambda log, *which: (log.database.epoch, *which), Lock())
def _claimed_before(log: Log, session_id: str, adopted_version: int) -> dict[str, int]:
    """Maps each record that was claimed before the adoption to its event's version, or to 0.

    Some events claim a record without naming it, so this starts from the claims. They are read
    first, so that the events include every later one that took a claim.
    """
    claims = log.claims.in_scope(session_id, after="@", before="A")
    versions = {claim.digest[1:]: 0 for claim, _ in claims}
    seen: set[str] = set()
    for event in log.stream(session_id, sealed=False):
        if isinstance(event.facts, SessionReparsed) and event.version < adopted_version:
            replaced = set(event.facts.replaced)
            versions |= {record: 0 for record, at in versions.items() if at in replaced}
        source = event.facts.source if isinstance(event.facts, e.SessionFacts) else None
        if not (source and (record := source.record)):
            continue
        if event.version < adopted_version:
            seen.add(record)
            if isinstance(event.facts, _Compared):
                versions[record] = event.version
        elif record not in seen and isinstance(event.facts, _Compared):
            versions.pop(record, None)
    return versions


def _holds(log: Log, event: Event, entry: Entry) -> bool:
    """Whether the stored event says everything that the entry says, or an admin redacted it."""
    content, facts, said = log.open(event, original=True), event.facts, vars(entry)
    if content is None or event.sealed is None:  # A purge leaves content, but not as it was.
        return event.has_content
    if isinstance(entry, FrameworkState):
        return isinstance(facts, e.StateRecorded) and content.original == entry.original
    return (
        isinstance(facts, e.MessageFacts)
        and isinstance(content, e.MessageContent)
        and all(vars(facts).get(name) == said.get(name) for name in ("role", "visibility"))
        and (facts.describes_session or said["inherited"] or said["visibility"] == "context")
        and _bodies(said["parts"]) <= _bodies(content.parts)
    )


def _bodies(parts: Iterable[Part]) -> set[tuple[str, str]]:
    """Each part's type and its body's SHA-256, which is the same whether or not it is a blob."""

    def digest(body: str | bytes) -> str:
        return hashlib.sha256(body.encode() if isinstance(body, str) else body).hexdigest()

    return {(it.type, it.blob.sha256 if it.blob else digest(body_of(it))) for it in parts}
