"""The rules for collected sessions, which a collector brought and which are the tenant's record.

The owner of such a session may read, describe, fork and hide it. Only a collector or an admin adds
to it, and only an admin destroys any of it. A collector finds its sessions by claims of its own,
so nothing that the owner creates, deletes or erases under the same key gets in its way.
"""

from minutebook.domain import errors
from minutebook.domain.events import Caller, Change, Claim
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.session import events as e
from minutebook.domain.session.state import Session

REASON = "collected"
"""The `reason` in the details of each refusal here, and of an erasure's survivor."""
DELETED = "deleted"
"""The `reason` with which a collector is refused the key of a session that was deleted."""


def collected_keys_of(owner: str) -> str:
    """The claim scope of the keys of an owner's collected sessions. Hiding does not free one."""
    return f"collected:{owner}"


def lost_delete(key: str) -> Claim:
    """The claim that stands for an admin's delete of a session that a restored log lacks."""
    return Claim("lost-deletes", key)


def keys_of(caller: Caller) -> str:
    """The claim scope in which this caller finds a session by its key."""
    return collected_keys_of(caller.owner) if caller.role == "collector" else caller.owner


def is_protected(session: Session, caller: Caller) -> bool:
    """Whether the session's content must outlive this caller's delete, erasure or redaction."""
    return session.collected and caller.role != "admin"


def check_destroyer(session: Session, caller: Caller) -> None:
    if is_protected(session, caller):
        raise errors.PermissionDenied(
            "A collector brought this session, so only an admin may erase or redact it. "
            "Deleting it hides it from you.",
            reason=REASON,
        )


def check_writer(session: Session, caller: Caller) -> None:
    """Refuses anyone who could claim a record before the collector, and so have it dropped."""
    if session.collected and caller.role not in ("collector", "admin"):
        raise errors.PermissionDenied(
            "A collector keeps this session up to date, so you cannot add to it. Fork it instead.",
            reason=REASON,
        )


def check_may_run(session: Session) -> None:
    """Refuses to control a collected session's runs, since a runner's run locks out appends."""
    if session.collected:
        raise errors.PermissionDenied(
            "A collector keeps this session up to date, so it cannot be run, cancelled or cleared "
            "here. Fork it, and continue in the fork.",
            reason=REASON,
        )


def created(change: Change, owner: str, *, key_is_free: bool) -> Change:
    """Makes a session's first event that of a collected session.

    If one of the owner's own sessions has the key, that session keeps it for the owner's lookups.
    """
    facts = change.facts.changed({"collected": True})
    claims = [it for it in change.claims if key_is_free or it.scope != owner]
    claims += _key_claims(owner, vars(facts)["key"])
    return Change(facts, change.content, change.occurred_at, claims=tuple(claims))


def adopted(session: Session) -> Change:
    return Change(e.SessionCollected(), claims=_key_claims(session.owner, session.origin.key))


def uncontested_id(record_id: str, naming: NameHasher) -> str:
    """The id for a record whose own id was claimed for something else before the adoption.

    It is the same on every attempt, and nobody can predict it without the session's key.
    """
    return naming.for_stream("collected", record_id)


def _key_claims(owner: str, key: str | None) -> tuple[Claim, ...]:
    return (Claim(collected_keys_of(owner), key),) if key else ()
