"""Who the opaque owner ids stand for. The log never holds a name, so an entry can be erased."""

import uuid
from contextlib import suppress

from minutebook.domain.events import Caller, Change
from minutebook.domain.owner import OwnerRegistered
from minutebook.store.log import Log
from minutebook.store.pending import Pending
from minutebook.store.sealing import Key
from minutebook.store.terms import Overtaken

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
