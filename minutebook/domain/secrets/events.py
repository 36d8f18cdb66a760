"""The events of a purge, and its claims. The docstrings go into the reference."""

from typing import Literal

from minutebook.domain.events import Caller, Claim, Event, Facts
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.values import Model

PURGING = "purging"
"""The claim scope of the purges that have begun and are not complete."""

Reason = Literal[
    "held", "collected", "retained", "name", "outside_sessions", "still_arriving", "too_common"
]
Unreached = Literal["backups", "exports", "agent_files", "kafka_topic"]


class PurgeStarted(Facts):
    """A purge of a secret or of a text began, in the owner's sessions or in the `whole_tenant`.

    The purge's id is the stream's id. `traces` are keyed digests by which the text is recognised,
    encrypted with the tenant's key. The text itself is not stored. A purge that is `by_admin`
    reaches collected sessions, and `with_reason` too it overrides a minimum retention. If more than
    `most_events` have the text, the purge masks nothing.
    """

    type = "secret.purge_started"

    fingerprint: str
    traces: str
    whole_tenant: bool = False
    by_admin: bool = False
    with_reason: bool = False
    most_events: int | None = None


class KeptCopies(Model):
    """A stream in which the purge's last scan still found the text."""

    stream_id: str
    reason: Reason
    """Why: held (a legal hold covers it), collected (a collector brought it, so only an admin may
    purge it), retained (the minimum retention covers it), name (the text is in an id or a name,
    which cannot change), outside_sessions (the stream is an admin's record, such as a hold),
    still_arriving (an agent keeps writing the text) or too_common (so many events have the text
    that the purge stopped before it masked any).
    """
    events: int = 0
    """The number of events that have the text."""


class PurgeCompleted(Facts):
    """The purge masked `events`, scanned again, and the read models have followed.

    The events were in `sessions`, and in `records` such as schedules, services and memory.
    `questions` counts the audit events in which what was asked was masked.
    `kept` lists where the last scan still found the text, and `unlisted` counts the streams that
    did not fit in that list. `unreached` names the places outside the store that may have a copy.
    """

    type = "secret.purge_completed"

    fingerprint: str
    whole_tenant: bool = False
    sessions: int = 0
    records: int = 0
    events: int = 0
    questions: int = 0
    kept: list[KeptCopies] = []
    unlisted: int = 0
    unreached: list[Unreached] = []


class PurgeLifted(Facts):
    """Later imports no longer have this purge's text masked. What was masked stays so."""

    type = "secret.purge_lifted"


class ContentMasked(Facts):
    """A purge masked its text in the event at version `replaces`, in a stream other than a session.

    This event has the masked content, which every read gives as that event's. It has the form of
    that event's type, in the schema version `content_schema`. The content at `versions` is gone.
    """

    type = "content.masked"

    purge: str
    replaces: int
    content_schema: int
    versions: list[int]


def was_refused(kept: list[KeptCopies]) -> bool:
    return any(it.reason == "too_common" for it in kept)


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


def bar(started: Event) -> Claim:
    """The claim that makes later imports mask the purged text."""
    scope = _barring(purger(started, started.owner), started.facts_as(PurgeStarted))
    return Claim(scope, started.stream_id)


def bar_scopes(tenant: str, owner: str, *, collected: bool) -> list[str]:
    """The scopes of the bars on a session. What an owner purged does not bind a collector."""
    scopes = [f"purged-in:{tenant}", f"purged-for:{owner}", f"purged-by:{owner}"]
    return scopes[:2] if collected else scopes


def _barring(caller: Caller, facts: PurgeStarted) -> str:
    in_tenant, for_owner, by_owner = bar_scopes(caller.tenant, caller.owner, collected=False)
    return in_tenant if facts.whole_tenant else for_owner if facts.by_admin else by_owner
