"""Keeps a collector from bringing back a collected session that an admin or retention deleted.

The file is still on the laptop, so the delete would otherwise last only until the next import.
"""

from datetime import datetime

from minutebook.domain import errors
from minutebook.domain.session import events as e
from minutebook.domain.session.collected import DELETED, lost_delete
from minutebook.domain.session.lifecycle import ever_keyed
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log

_BY_AN_ADMIN = "An admin deleted the session."


def refusal(
    log: Log, key: str, parent_id: str | None, starts_at: datetime | None
) -> errors.SessionErased | None:
    """Why a collector may not create a session with the key of this digest, if it may not.

    An admin's delete is final. Retention counts from the last activity, so a conversation that goes
    on after it expired is wanted again. Its new session must start after that last activity.
    """
    if log.claims.holders([lost_delete(key)]):
        return errors.SessionErased(_BY_AN_ADMIN, reason=DELETED)
    earlier = (log.load(claim.digest) for claim, _ in log.claims.in_scope(ever_keyed(key)))
    collected = (it for it in earlier if it and it.collected and it.origin.kind != "state")
    last = max(collected, key=lambda it: it.position, default=None)
    if last is None or not last.deleted or last.kept:
        return None
    if parent_id and (parent := log.spawner(last)) and parent.id != parent_id:
        return None  # Its parent has gone on in a new session.
    if not _has_expired(log, last):
        return errors.SessionErased(_BY_AN_ADMIN, reason=DELETED)
    if starts_at and starts_at > last.updated_at:
        return None
    return errors.SessionErased(
        "The session has expired.", reason=DELETED, last_active_at=last.updated_at.isoformat()
    )


def _has_expired(log: Log, session: Session | None) -> bool:
    """Whether a cleanup deleted the session, by itself or together with a session above it."""
    seen: set[str] = set()
    while session and session.deleted and session.id not in seen:
        seen.add(session.id)
        deletion = next(log.backwards(session.id, session.version, [e.SessionDeleted.type]))
        if deletion.facts_as(e.SessionDeleted).cleanup:
            return True
        session = log.spawner(session)
    return False
