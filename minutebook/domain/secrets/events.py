"""The events of a purge, and its claims. The docstrings go into the reference."""

from typing import Literal

from minutebook.domain.events import Caller, Claim, Event, Facts
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.values import Model

PURGING = "purging"
"""The claim scope of the purges that have begun and are not complete."""

Reason = Literal["held", "collected", "retained", "name", "outside_sessions", "still_arriving"]
Unreached = Literal["backups", "exports", "agent_files", "kafka_topic"]


class PurgeStarted(Facts):
    """A purge of a secret or of a text began, in the owner's sessions or in the `whole_tenant`.

    The purge's id is the stream's id. `traces` are keyed digests by which the text is recognised,
    encrypted with the tenant's key. The text itself is not stored. A purge that is `by_admin`
    reaches collected sessions, and `with_reason` too it overrides a minimum retention.
    """

    type = "secret.purge_started"

    fingerprint: str
    traces: str
    whole_tenant: bool = False
    by_admin: bool = False
    with_reason: bool = False


class KeptCopies(Model):
    """A stream in which the purge's last scan still found the text."""

    stream_id: str
    reason: Reason
    """Why: held (a legal hold covers it), collected (a collector brought it, so only an admin may
    purge it), retained (the minimum retention covers it), name (the text is in an id or a name,
    which cannot change), outside_sessions (the stream is not a session, such as a schedule) or
    still_arriving (an agent keeps writing the text).
    """
    events: int = 0
    """The number of events that have the text."""


class PurgeCompleted(Facts):
    """The purge masked `events` in `sessions`, scanned again, and the read models have followed.

    `questions` counts the audit events that lost what was asked, since that quoted the text.
    `kept` lists where the last scan still found the text, and `unlisted` counts the streams that
    did not fit in that list. `unreached` names the places outside the store that may have a copy.
    """

    type = "secret.purge_completed"

    fingerprint: str
    whole_tenant: bool = False
    sessions: int = 0
    events: int = 0
    questions: int = 0
    kept: list[KeptCopies] = []
    unlisted: int = 0
    unreached: list[Unreached] = []


def purger(started: Event, owner: str) -> Caller:
    """Who began a purge, acting on one owner's data with the role that says how far it reaches."""
    facts = started.facts_as(PurgeStarted)
    return Caller(
        started.tenant,
        owner,
        started.actor,
        role="admin" if facts.by_admin else "member",
        overrides_retention=facts.by_admin and facts.with_reason,
    )


def scope_of(started: Event) -> OwnerScope:
    whole_tenant = started.facts_as(PurgeStarted).whole_tenant
    return OwnerScope(started.tenant, None if whole_tenant else frozenset({started.owner}))


def under_way(caller: Caller, facts: PurgeStarted) -> Claim:
    """The claim that makes a repeated request join the purge that is running."""
    return Claim(PURGING, f"{facts.fingerprint}/{_barring(caller, facts)}")


def bar(caller: Caller, facts: PurgeStarted, purge_id: str) -> Claim:
    """The claim that makes later imports mask the purged text."""
    return Claim(_barring(caller, facts), purge_id)


def bar_scopes(tenant: str, owner: str, *, collected: bool) -> list[str]:
    """The scopes of the bars on a session. What an owner purged does not bind a collector."""
    scopes = [f"purged-in:{tenant}", f"purged-for:{owner}", f"purged-by:{owner}"]
    return scopes[:2] if collected else scopes


def _barring(caller: Caller, facts: PurgeStarted) -> str:
    in_tenant, for_owner, by_owner = bar_scopes(caller.tenant, caller.owner, collected=False)
    return in_tenant if facts.whole_tenant else for_owner if facts.by_admin else by_owner
