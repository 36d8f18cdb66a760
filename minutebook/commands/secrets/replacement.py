"""Builds the commit that replaces some events' content with masked content.

The log never changes. So the commit redacts the content, as any redaction does, and appends the
masked content in events of its own. `Log.open` then reads those in place of what is gone.
"""

from collections.abc import Collection, Iterable

from minutebook.commands.privacy import destruction
from minutebook.commands.secrets.masked_content import ContentMasker, blobs_in
from minutebook.domain import errors
from minutebook.domain.events import Caller, Change, Content, Event
from minutebook.domain.privacy.erasure import holds_on
from minutebook.domain.secrets.events import ContentMasked
from minutebook.domain.secrets.masking import Masker
from minutebook.domain.secrets.traces import Finder
from minutebook.domain.session import events as e
from minutebook.domain.session.state import Session
from minutebook.store.log.blobs import blob_id
from minutebook.store.log.commit_conditions import Removal, ScopeEmpty
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups import event_indexes
from minutebook.store.lookups.minimum_retention import guards_for_erasure
from minutebook.store.lookups.redactions import events_at

_NEVER_MASKED = ("key", "source_address")
"""A memory is looked up by its key, and a purge must not hide where an audited call came from."""


def replace_copies(
    log: Log, caller: Caller, session: Session, versions: Iterable[int], finder: Finder, id_: str
) -> UnitOfWork:
    """Masks the copies at these versions. Raises if a hold or the caller's role forbids that."""
    pending = UnitOfWork(caller)
    if session.key_destroyed:
        return pending
    destruction.check_may_redact(log, pending, caller, session)
    if not (masked := _masked(log, session, versions, finder)):
        return pending
    key, events = log.key(session.id), [event for event, _ in masked]
    earlier = log.replacements(session.id, [event.version for event in events])
    changes = [
        Change(
            e.ContentReplaced(replaces=event.version, content_schema=event.facts.schema_version),
            content,
            claims=(e.replacement_claim(session.id, event.version, version),),
            blobs=blobs_in(content),
        )
        for version, (event, content) in enumerate(masked, start=session.version + 1)
    ]
    gone = sorted(
        [*events, *events_at(log, session.id, earlier.values())], key=lambda it: it.version
    )
    in_use = {blob_id(key, blob) for change in changes for blob in change.blobs}
    blobs = sorted(_unshared_blobs(log, session, gone) - in_use)
    redacted = e.ContentRedacted(
        erasure=id_, versions=[event.version for event in gone], blobs=blobs, replaced=True
    )
    pending.extend(key, session.version, [*changes, Change(redacted, run_id=session.run_id)])
    pending.conditions.drops += (e.replacement_claim(session.id, *it) for it in earlier.items())
    pending.conditions.removes = Removal(session.id, [event.position for event in gone], blobs)
    return pending


def replace_in_record(
    log: Log, caller: Caller, stream_id: str, versions: Iterable[int], finder: Finder, id_: str
) -> UnitOfWork:
    """Like `replace_copies`, for a stream other than a session. Such a stream has no blobs."""
    pending, masker = UnitOfWork(caller), Masker(finder)
    if log.is_held(scopes := [holds_on(caller.owner), holds_on(stream_id)]):
        raise errors.OnHold
    pending.conditions.guards += map(ScopeEmpty, scopes)
    pending.conditions.guards += guards_for_erasure(log, caller, stream_id)
    version, gone = next(log.backwards(stream_id, 2**62, ())).version, []
    for event in events_at(log, stream_id, versions):
        if (content := log.open(event)) is None or (key := log.keys.get(stream_id)) is None:
            continue
        fields = ((name, it) for name, it in content if name not in _NEVER_MASKED)
        if (masked := content.changed({name: masker.masked(it) for name, it in fields})) == content:
            continue
        earlier = log.replacements(stream_id, [event.version])
        gone.append(earlier.get(event.version, event.version))
        schema = event.facts.schema_version
        facts = ContentMasked(
            purge=id_, replaces=event.version, content_schema=schema, versions=gone[-1:]
        )
        claim = e.replacement_claim(stream_id, event.version, version + 1)
        pending.extend(key, version, [Change(facts, masked, claims=(claim,))])
        pending.conditions.drops += (e.replacement_claim(stream_id, *it) for it in earlier.items())
        version += 1
    positions = [event.position for event in events_at(log, stream_id, gone)]
    pending.conditions.removes = Removal(stream_id, positions, [])
    return pending


def _masked(
    log: Log, session: Session, versions: Iterable[int], finder: Finder
) -> list[tuple[Event, Content]]:
    masker = ContentMasker(log, session.id, finder)
    found: dict[int, tuple[Event, Content]] = {}
    for event in events_at(log, session.id, versions):
        if isinstance(event.facts, e.ContentReplaced):
            continue
        if isinstance(event.facts, e.OutputStarted):
            found |= {chunk.version: (chunk, it) for chunk, it in masker.masked_chunks(event)}
        begun = found.get(event.version)
        content = begun[1] if begun else log.open(event, original=True)
        if content and (masked := masker.masked(content)) is not content:
            found[event.version] = event, masked
    return [found[version] for version in sorted(found)]


def _unshared_blobs(log: Log, session: Session, gone: Collection[Event]) -> set[str]:
    """The blobs of these events to which no other content refers."""
    if not (blobs := {blob for event in gone for blob in event.blobs}):
        return set()
    sharing = set(event_indexes.linking(log, session.id, with_any=blobs))
    others = events_at(log, session.id, sharing.difference(event.version for event in gone))
    return blobs.difference(blob for event in others if event.sealed for blob in event.blobs)
