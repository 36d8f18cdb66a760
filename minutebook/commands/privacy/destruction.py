"""Builds the commits in which an erasure destroys keys or content.

Each has guards that make it fail if a legal hold or a minimum retention comes before it commits.
"""

from contextlib import suppress

from minutebook.commands.privacy import side_files
from minutebook.commands.privacy.inline_originals import Share, plan_for_holder
from minutebook.commands.privacy.redaction import RedactionPlan, plan_of, plan_redaction
from minutebook.domain import errors
from minutebook.domain.aggregate import OtherKeyDestroyed
from minutebook.domain.events import Caller, Change, Claim, Event, Facts
from minutebook.domain.identity.events import TokenCreated, TokenRevoked
from minutebook.domain.privacy import erasure as rules
from minutebook.domain.schedules.events import ScheduleCreated, ScheduleDeleted
from minutebook.domain.services.events import ServiceCreated, ServiceDeleted
from minutebook.domain.session import collected
from minutebook.domain.session import events as e
from minutebook.domain.session.event_batch import abandon
from minutebook.domain.session.redaction_bars import bar
from minutebook.domain.session.state import Session
from minutebook.store.keys.sealing import Key, KeyWrapper
from minutebook.store.log.commit_conditions import Removal, ScopeEmpty
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups.holds import HoldCheck
from minutebook.store.lookups.minimum_retention import guards_for_erasure

_ENDINGS: dict[type[Facts], type[Facts]] = {
    TokenCreated: TokenRevoked,
    ScheduleCreated: ScheduleDeleted,
    ServiceCreated: ServiceDeleted,
}


def beginning(
    caller: Caller,
    facts: rules.ErasureStarted,
    erasure_id: str,
    sealed: tuple[KeyWrapper, rules.ErasureDetails] | None = None,
) -> UnitOfWork:
    """Start an erasure's stream. It gets a key only if there are details to seal."""
    pending = UnitOfWork(caller)
    if sealed:
        master, details = sealed
        pending.start(Key.generate(erasure_id), master, Change(facts, details))
    else:
        pending.note(facts, erasure_id)
    pending.conditions.claims.append((Claim(rules.ERASING, erasure_id), erasure_id))
    return pending


def barred_key(session: Session) -> str | None:
    """Return the session key to block with a tombstone, or None if none is needed.

    The tombstone stops an import or a spool from recreating the erased session.

    A state session needs no tombstone, since no file or spool can recreate it. Its key must also
    stay usable, in case the user or application that it describes comes back.
    """
    return None if session.origin.kind == "state" else session.origin.key


def erase(
    log: Log,
    caller: Caller,
    session: Session,
    erasure_id: str,
    *,
    hide: bool,
    holds: HoldCheck | None = None,
) -> UnitOfWork:
    """Destroy a session's key. If a delete has destroyed it already, only add the tombstone.

    A caller that erases many sessions passes the same `holds` for all of them.
    """
    collected.check_destroyer(session, caller)
    pending = UnitOfWork(caller)
    changes = []
    key = None if hide else barred_key(session)
    if not session.deleted and (hide or not session.key_destroyed):
        changes += abandon(session, "erased")
        changes += [Change(e.SessionDeleted())] * hide
    if not session.key_destroyed:
        _unless_session_held(holds or HoldCheck(log), pending, session)
        pending.conditions.guards += guards_for_erasure(log, caller, session.id)
        changes.append(Change(e.KeyDestroyed(erasure=erasure_id, key=key)))
        pending.conditions.destroys = [session.id]
    for version, change in enumerate(changes, start=session.version + 1):
        pending.note(change.facts, session.id, version, run_id=change.run_id)
    if key:
        tombstone = rules.tombstone(caller, key)
        if not log.claims.holders([tombstone]):
            pending.conditions.claims.append((tombstone, erasure_id))
    return pending


def redact(log: Log, caller: Caller, session: Session, version: int, erasure_id: str) -> UnitOfWork:
    if session.key_destroyed:
        return UnitOfWork(caller)
    return _redaction(log, caller, session, plan_redaction(log, session, version), erasure_id)


def redact_share(log: Log, caller: Caller, share: Share, erasure_id: str) -> UnitOfWork:
    """Redact the bytes that an inline subagent's erased events were read from."""
    holder = log.session(caller.scope, share.holder_id, deleted=True)
    if holder.key_destroyed:
        return UnitOfWork(caller)
    return _redaction(log, caller, holder, plan_for_holder(log, holder, share.erased), erasure_id)


def redact_side_files(
    log: Log, caller: Caller, holder: Session, subagent: Session, stems: set[str], erasure_id: str
) -> UnitOfWork:
    """Redact a subagent's side files in its ancestor, and bar those that are yet to be imported.

    Nothing is done if the subagent itself must be kept.
    """
    files = [*side_files.with_stems(log, holder, stems)]
    barred = side_files.digests_of(log, holder, stems)
    pending = _redaction(log, caller, holder, plan_of(log, holder, files, (), barred), erasure_id)
    if barred and not files:
        # An ancestor that must be kept goes on taking every file, and is no survivor.
        with suppress(errors.OnHold, errors.UnderRetention, errors.PermissionDenied):
            check_may_redact(log, pending, caller, holder)
            _bar(log, pending, holder, barred)
    if (files or pending.conditions.claims) and not subagent.key_destroyed:
        check_may_redact(log, pending, caller, subagent)
    return pending


def redact_events(
    log: Log, caller: Caller, session: Session, events: list[Event], erasure_id: str
) -> UnitOfWork:
    """Redact exactly these events, and none that repeats them."""
    return _redaction(log, caller, session, plan_of(log, session, events, (), set()), erasure_id)


def check_may_redact(log: Log, pending: UnitOfWork, caller: Caller, session: Session) -> None:
    """Raise unless the caller may remove content now, and guard the commit against a change."""
    collected.check_destroyer(session, caller)
    _unless_session_held(HoldCheck(log), pending, session)
    pending.conditions.guards += guards_for_erasure(log, caller, session.id)


def _redaction(
    log: Log, caller: Caller, session: Session, plan: RedactionPlan, erasure_id: str
) -> UnitOfWork:
    pending = UnitOfWork(caller)
    gone, kept_blobs, barred = plan
    if gone:
        check_may_redact(log, pending, caller, session)
        blobs = sorted({blob for event in gone for blob in event.blobs} - kept_blobs)
        versions = [event.version for event in gone]
        facts = e.ContentRedacted(erasure=erasure_id, versions=versions, blobs=blobs)
        pending.note(facts, session.id, session.version + 1, run_id=session.run_id)
        _bar(log, pending, session, barred)
        pending.conditions.removes = Removal(session.id, [event.position for event in gone], blobs)
    return pending


def _bar(log: Log, pending: UnitOfWork, session: Session, digests: set[str]) -> None:
    bars = {bar(session, digest) for digest in digests}
    pending.conditions.claims += [(it, session.id) for it in bars - {*log.claims.holders(bars)}]


def first_redacted(log: Log, session: Session, version: int) -> rules.Leaf:
    gone = plan_redaction(log, session, version).gone
    [first, *_] = gone or log.page(session.id, version - 1, 1)
    return rules.Leaf(version=first.version, leaf_hash=first.leaf_hash.hex())


def shares_a_blob(log: Log, session: Session, version: int) -> bool:
    """Whether another event, which is not redacted, shares a blob with the redacted one."""
    [target] = log.stream(session.id, after=version - 1, up_to=version, sealed=False)
    return bool(target.blobs) and not plan_redaction(log, session, version).kept_blobs.isdisjoint(
        target.blobs
    )


def destroy_other(log: Log, caller: Caller, stream_id: str, erasure_id: str) -> UnitOfWork:
    destroy_key(log, pending := UnitOfWork(caller), stream_id, erasure_id)
    return pending


def destroy_key(log: Log, pending: UnitOfWork, stream_id: str, erasure_id: str) -> None:
    """Destroy the key of a stream other than a session.

    Raises `OnHold` if the stream is under a hold, or is itself a hold that is still in force.
    Raises `UnderRetention` if the minimum retention keeps it from this caller.
    Destroying an owner's key also deletes their directory entry.
    """
    [first], last = log.page(stream_id, 0, 1), next(log.backwards(stream_id, 2**62, ()))
    if isinstance(last.facts, OtherKeyDestroyed):
        return
    if isinstance(last.facts, rules.HoldPlaced):
        raise errors.OnHold
    scopes = [rules.holds_on(first.owner), rules.holds_on(stream_id)]
    if stream_id == first.owner:
        scopes.append(rules.holds_below(first.owner))
        pending.conditions.forgets = stream_id
    _unless_held(log, pending, scopes)
    pending.conditions.guards += guards_for_erasure(log, pending.caller, stream_id)
    ending = _ENDINGS.get(type(first.facts))
    closing = [ending()] if ending and not isinstance(last.facts, ending) else []
    for version, facts in enumerate(
        [*closing, OtherKeyDestroyed(erasure=erasure_id)], start=last.version + 1
    ):
        pending.note(facts, stream_id, version)
    pending.conditions.destroys = [*pending.conditions.destroys, stream_id]


def _unless_session_held(holds: HoldCheck, pending: UnitOfWork, session: Session) -> None:
    if (guards := holds.guards(session)) is None:
        raise errors.OnHold
    pending.conditions.guards += guards


def _unless_held(log: Log, pending: UnitOfWork, scopes: list[str]) -> None:
    if log.is_held(scopes):
        raise errors.OnHold
    pending.conditions.guards += map(ScopeEmpty, scopes)
