"""Maps opaque owner ids to identities. Names stay out of the log, so that they can be erased."""

import hashlib
import uuid
from contextlib import suppress

import orjson

from minutebook.api.identity import ListPrincipals, Principal, PrincipalPage
from minutebook.domain import limits
from minutebook.domain.errors import Overloaded, OwnerNotFound, Unauthenticated
from minutebook.domain.events import Caller, Change, Claim
from minutebook.domain.identity.events import OwnerLinked, principal_of, subject_of
from minutebook.domain.identity.owner import OwnerRegistered
from minutebook.domain.memory.events import ProposalStaged
from minutebook.domain.schedules.events import ScheduleCreated
from minutebook.domain.services.events import ServiceCreated
from minutebook.domain.session.events import SessionCreated
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_conditions import KeyAlive, ScopeEmpty, WriteConflict
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork

_ENTRIES = "SELECT id, tenant, issuer, subject, name, email FROM directory WHERE tenant = ?"
_FIND = "SELECT id FROM directory WHERE tenant = ? AND issuer = ? AND subject = ?"
_WORK = [it.type for it in (SessionCreated, ScheduleCreated, ServiceCreated, ProposalStaged)]


def caller_for(log: Log, tenant: str, issuer: str, subject: str, sub: str | None = None) -> Caller:
    """Return the caller for (issuer, subject) in a tenant, registering them if they are new.

    Pass the token's `sub` when the issuer's subjects come from another claim. Someone already
    registered under that `sub` then keeps their principal, which is linked to `subject`.
    """
    if sub is not None:
        return _caller(tenant, _linked_owner(log, tenant, issuer, subject, sub))
    if owner := _signs_in_as(log, _digest(tenant, issuer, subject)):
        return _caller(tenant, owner)
    return _registered(log, tenant, issuer, subject)


def principal(log: Log, tenant: str, principal_id: str) -> Principal:
    rows = log.database.rows(f"{_ENTRIES} AND id = ?", [tenant, principal_id])
    if not rows:
        raise OwnerNotFound
    return _principal(*rows[0])


def principals(log: Log, tenant: str, query: ListPrincipals) -> PrincipalPage:
    size = query.page_size
    sql = f"{_ENTRIES} AND id > ? ORDER BY id LIMIT ?"
    rows = log.database.rows(sql, [tenant, query.page_token, size + 1])
    return PrincipalPage(
        principals=[_principal(*row) for row in rows[:size]],
        next_page_token=rows[size - 1][0] if rows[size:] else "",
    )


def describe(log: Log, principal_id: str, name: str | None, email: str | None) -> None:
    """Stores what an issuer calls a person. A value that the token lacks stays as it is."""
    sql = "SELECT name, email FROM directory WHERE id = ?"
    for stored in log.database.rows(sql, [principal_id]):
        if (given := (name or stored[0], email or stored[1])) != tuple(stored):
            with log.database.write() as tx:
                sql = "UPDATE directory SET name = ?, email = ? WHERE id = ?"
                tx.execute(sql, [*given, principal_id])


def _principal(
    id_: str, tenant: str, issuer: str, subject: str, name: str | None, email: str | None
) -> Principal:
    shown = name or email or subject
    return Principal(id=id_, tenant=tenant, issuer=issuer, subject=subject, name=shown, email=email)


def _caller(tenant: str, owner: str) -> Caller:
    return Caller(tenant=tenant, owner=owner, actor=owner)


def _registered(log: Log, tenant: str, issuer: str, subject: str) -> Caller:
    who = [tenant, issuer, subject]
    if not log.database.rows(_FIND, who):
        with log.database.write() as tx:
            tx.execute(
                "INSERT INTO directory (id, tenant, issuer, subject) VALUES (?, ?, ?, ?)"
                " ON CONFLICT DO NOTHING",
                [str(uuid.uuid4()), *who],
            )
    [(owner,)] = log.database.rows(_FIND, who)
    caller = _caller(tenant, owner)
    if not log.rows.of_stream(owner, limit=1):
        pending = UnitOfWork(caller)
        pending.start(Key.generate(owner), log.keys.master, Change(OwnerRegistered()))
        with suppress(WriteConflict):
            log.save(*pending.drafts, conditions=pending.conditions)
    return caller


def _linked_owner(log: Log, tenant: str, issuer: str, subject: str, sub: str) -> str:
    """Link the directory entries for `sub` and `subject`, and return the owner to sign in as.

    Each attempt links one entry. An entry keeps its name, so API tokens and gateways without
    `subject_claim` still find it. An entry is linked only once, so reassigning a `sub` later gives
    its new holder no access.
    """
    digest = _digest(tenant, issuer, subject)
    for _ in range(limits.COMMAND_ATTEMPTS.value):
        current = _signs_in_as(log, digest)
        links = {
            name: [claim.digest for claim, _ in log.claims.in_scope(subject_of(owner))]
            for name in dict.fromkeys([sub, subject])
            for (owner,) in log.database.rows(_FIND, [tenant, issuer, name])
        }
        # If the current principal was erased, another entry linked to this subject may take over.
        free = [name for name, to in links.items() if not to or (to == [digest] and not current)]
        if not free and current:
            return current
        if not free and subject in links:
            raise Unauthenticated(
                "The token's subject is the name of someone else's principal; "
                "the administrator must choose a subject_claim whose values are never reused."
            )
        name = free[0] if free else subject
        with suppress(WriteConflict):
            entry = _registered(log, tenant, issuer, name)
            _link(log, entry, digest, current, is_linked=bool(links.get(name)))
    raise Overloaded


def _link(log: Log, entry: Caller, digest: str, current: str | None, *, is_linked: bool) -> None:
    """Link an entry to a subject. It replaces `current` if it owns data and `current` has none."""
    owner, scope = entry.owner, principal_of(digest)
    signs_in = current is None or (_has_work(log, owner) and not _has_work(log, current))
    pending = UnitOfWork(entry)
    pending.note(OwnerLinked(same_person=current, signs_in=signs_in))
    # The owner holds both claims, so erasing the person removes them with the directory's entry.
    pending.conditions.guards.append(KeyAlive(owner))
    if not is_linked:
        pending.conditions.guards.append(ScopeEmpty(subject_of(owner)))
        pending.conditions.claims.append((Claim(subject_of(owner), digest), owner))
    if signs_in:
        pending.conditions.claims.append((Claim(scope, owner), owner))
        if current:
            pending.conditions.drops.append(Claim(scope, current))
        else:
            pending.conditions.guards.append(ScopeEmpty(scope))
    log.save(*pending.drafts, conditions=pending.conditions)


def _signs_in_as(log: Log, digest: str) -> str | None:
    return next(iter(log.claims.holders_in(principal_of(digest), limit=1)), None)


def _has_work(log: Log, owner: str) -> bool:
    return bool(log.rows.from_position(1, 1, topics=_WORK, owner=owner, sealed=False))


def _digest(tenant: str, issuer: str, subject: str) -> str:
    return hashlib.sha256(orjson.dumps([tenant, issuer, subject])).hexdigest()
