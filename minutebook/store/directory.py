"""Who the opaque owner ids stand for. The log never holds a name, so an entry can be erased."""

import uuid
from contextlib import suppress

from minutebook.domain.errors import OwnerNotFound
from minutebook.domain.events import Caller, Change
from minutebook.domain.owner import OwnerRegistered
from minutebook.store.log import Log
from minutebook.store.pending import Pending
from minutebook.store.sealing import Key
from minutebook.store.terms import Overtaken
from minutebook.wire.identity import ListPrincipals, Principal, PrincipalPage

_ENTRIES = "SELECT id, tenant, issuer, subject FROM directory WHERE tenant = ?"
_FIND = "SELECT id FROM directory WHERE tenant = ? AND issuer = ? AND subject = ?"


def caller_for(log: Log, tenant: str, issuer: str, subject: str) -> Caller:
    """The identity of (issuer, subject) within a tenant, registered at first sight."""
    who = [tenant, issuer, subject]
    if not log.database.rows(_FIND, who):
        with log.database.write() as tx:
            tx.execute(
                "INSERT INTO directory VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                [str(uuid.uuid4()), *who],
            )
    [(owner,)] = log.database.rows(_FIND, who)
    caller = Caller(tenant=tenant, owner=owner, actor=owner)
    if not log.recorder.select_events(owner, limit=1):
        pending = Pending(caller)
        pending.start(Key.generate(owner), log.keys.master, Change(OwnerRegistered()))
        with suppress(Overtaken):
            log.save(*pending.drafts, terms=pending.terms)
    return caller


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


def _principal(id_: str, tenant: str, issuer: str, subject: str) -> Principal:
    return Principal(id=id_, tenant=tenant, issuer=issuer, subject=subject)
