"""The key that a run's credentials are derived from, and whom such a credential stands for."""

import hmac

from minutebook.domain import errors
from minutebook.domain.events import Caller
from minutebook.domain.runs.credentials import RunGrant, claimed_by, credential
from minutebook.domain.session.state import Session
from minutebook.domain.values import to_micros
from minutebook.store.log.event_log import Log

_OVER = "This credential holds only while its run lasts."


def credential_key(log: Log, session: Session) -> str:
    """Empty unless a runner has a run of the session.

    After a restore the same version can be claimed again, so the time of the claim counts too.
    """
    run = session.live.run
    if not (run and run.claim and (key := log.keys.get(session.id))):
        return ""
    return key.digest("run-credential", f"{run.lease}/{to_micros(run.claim.claimed_at)}")


def holder_of(log: Log, token: str) -> Caller:
    """The session's owner as a member, whatever role the owner has, held to the token's grant."""
    session_id, grant = claimed_by(token) or ("", "")
    session = log.load(session_id) if session_id else None
    if not (session and session.live.run and (key := credential_key(log, session))):
        raise errors.Unauthenticated(_OVER)
    if not hmac.compare_digest(credential(key, session_id, grant), token):
        raise errors.Unauthenticated(_OVER)
    run = RunGrant(session_id, session.live.run.lease, grant)
    return Caller(session.tenant, session.owner, session.owner, credential=session_id, run=run)


def session_of(log: Log, held: RunGrant) -> Session:
    """As it is now. A gateway remembers whom a token stands for, and its run may be over."""
    session = log.load(held.session_id)
    if not (session and session.live.run and session.live.run.lease == held.lease):
        raise errors.Unauthenticated(_OVER)
    return session
