"""The events of legal holds and erasures, and the claims that keep the two from racing."""

from collections.abc import Iterable
from typing import Literal

from minutebook.domain.events import Caller, Claim, Content, Event, Facts
from minutebook.domain.session import events as e
from minutebook.domain.session.state import Session
from minutebook.domain.values import Model

ERASING = "erasing"
"""The claim scope of the erasures that have begun and are not complete."""

Reason = Literal[
    "held",
    "hold",
    "own_messages",
    "blob_shared",
    "memory",
    "collected",
    "retained",
    "former_label",
    "side_files",
]


def holds_on(stream_id: str) -> str:
    """The claim scope of the holds that need this stream's key.

    Those are holds on the stream itself, on a fork of it, or on a session that was briefed with it.
    """
    return f"holds:{stream_id}"


def holds_below(id_or_key: str) -> str:
    """The claim scope of holds on this session's subagents, or on some of a person's sessions."""
    return f"holds-below:{id_or_key}"


def holds_of_tenant(tenant: str) -> str:
    return f"holds-of:{tenant}"


def label_holds_of(tenant: str) -> str:
    """The claim scope of those of the tenant's holds that are on labels."""
    return f"label-holds:{tenant}"


def tombstones_of(owner: str) -> str:
    """The claim scope that keeps the `key` of each erased session from being used again."""
    return f"erased:{owner}"


def own_tombstones_of(owner: str) -> str:
    """Like `tombstones_of`, for what the owner erased. These do not keep a collector out."""
    return f"erased-own:{owner}"


def tombstone(eraser: Caller, key: str) -> Claim:
    scope_of = tombstones_of if eraser.role == "admin" else own_tombstones_of
    return Claim(scope_of(eraser.owner), key)


def tombstones(owner: str, key: str, *, for_collector: bool = False) -> list[Claim]:
    """The claims of which any one forbids a new session with this key."""
    scopes = [tombstones_of(owner)] + [own_tombstones_of(owner)] * (not for_collector)
    return [Claim(scope, key) for scope in scopes]


def copies_of(stream_id: str) -> str:
    return f"copies:{stream_id}"


def copy_claim(source: e.EventRef, copy: e.EventRef) -> Claim:
    """The claim that records a copy of an event, so that erasing the source can find the copy."""
    return Claim(copies_of(source.stream_id), f"{source.version}/{copy.stream_id}/{copy.version}")


def copy_in(claim: Claim) -> tuple[int, e.EventRef]:
    """Parses a `copy_claim` into the source's version and a reference to the copy."""
    source_version, stream_id, version = claim.digest.split("/")
    return int(source_version), e.EventRef(stream_id=stream_id, version=int(version))


def claimed_by_hold(hold: "HoldPlaced", tenant: str, owner: str) -> list[str]:
    if hold.labels:
        return [label_holds_of(tenant)]
    if hold.session_id is None:
        return [holds_on(owner)]
    keys = dict.fromkeys([hold.session_id, *hold.ancestors, *hold.told])
    covering = (hold.session_id, hold.key, owner)
    return [*map(holds_on, keys), *(holds_below(name) for name in covering if name)]


def protecting(session: Session, spawners: Iterable[Session]) -> list[str]:
    """The claim scopes in which a hold would forbid destroying any part of the session."""
    above = {scope for each in (session, *spawners) for scope in holds_of_parent(each)}
    return [holds_on(session.id), holds_on(session.owner), *sorted(above)]


def holds_of_parent(session: Session) -> list[str]:
    """The scopes of the holds on a subagent's parent. Any other session inherits no holds."""
    origin = session.origin
    names = (origin.parent_id, origin.parent_key) if origin.relation == "subagent" else ()
    return [holds_below(name) for name in names if name]


def copies_from_parent(session: Session) -> bool:
    """Whether the session's first event holds settings or aliased names copied from its parent."""
    origin = session.origin
    aliased = any(name and name.startswith("#") for name in (origin.project, origin.model))
    return origin.relation == "successor" or (origin.relation == "fork" and aliased)


def copied_versions(parent: Session, copy: Content | None) -> set[int]:
    """The parent's versions that the settings in a child's first event were copied from.

    If that event's content is gone (`copy` is None), returns every possible source version.
    """
    sources = {"labels": parent.labels_version, "meta": parent.meta_version, "names": 1}
    return {version for name, version in sources.items() if copy is None or getattr(copy, name)}


class HoldDetails(Content):
    reason: str = ""
    labels: dict[str, str] | None = None


class HoldPlaced(Facts):
    """A legal hold was placed on a session, on labels or, with neither, on all of the owner's data.

    The hold's id is the stream's id. `ancestors`, `told` (the streams in the session's briefing)
    and `key` (the digest of the session's key) say what else the hold covers. They are recorded so
    that the hold still covers them after a restore that loses the session.

    `labels` are keyed digests. Such a hold covers the owner's sessions that have all of them, or
    everyone's if it is for the `whole_tenant`. `owners_labels` are the same labels as each of those
    owners' sessions store them, for a restore that loses their text in both the hold and a session.
    """

    type = "hold.placed"
    content_model = HoldDetails

    session_id: str | None = None
    ancestors: list[str] = []
    told: list[str] = []
    key: str | None = None
    labels: list[str] = []
    whole_tenant: bool = False
    owners_labels: list[str] = []


class HoldReleased(Facts):
    """The legal hold was released, and no longer protects anything."""

    type = "hold.released"

    session_id: str | None = None


class Leaf(Model):
    """Identifies an event by its leaf hash too, since a restore can reuse its version."""

    version: int
    leaf_hash: str


class ErasureTarget(Facts):
    """Names the target of an erasure. If every field is absent, the target is the whole owner."""

    session_id: str | None = None
    proposal_id: str | None = None
    service_id: str | None = None
    slot: str | None = None
    by_label: bool = False
    whole_tenant: bool = False

    @property
    def of_person(self) -> bool:
        return not any(getattr(self, name) for name in ErasureTarget.model_fields)


class ErasureDetails(Content):
    """Why an erasure was asked for, and the labels of an erasure by label."""

    reason: str = ""
    labels: dict[str, str] = {}


class OwnersLabels(Model):
    """Labels as one owner's sessions store them: their digests, and those of their keys alone."""

    labels: list[str]
    keys: list[str]


class ErasureStarted(ErasureTarget):
    """An erasure began: of a session, one version of it, a proposal, a service or a memory key.

    An erasure `by_label` is of the sessions that have some labels, among the owner's or in the
    `whole_tenant`. `labelled` has those labels for each owner of such a session. If the event names
    no target, the whole owner is erased. The erasure's id is the id of the stream, which has a key
    only if this event has content.

    `key` is the digest of the session's `key`. `first` is the earliest event that a redaction
    removes. A backup without that event has nothing to redact. Unless it is `by_admin`, the erasure
    spares collected sessions and does not bar a collector. Unless it is also `with_reason`, it
    spares what a minimum retention keeps.
    """

    type = "erasure.started"
    content_model = ErasureDetails

    version: int | None = None
    key: str | None = None
    first: Leaf | None = None
    by_admin: bool = True
    with_reason: bool = False
    labelled: dict[str, OwnersLabels] = {}


def eraser(started: Event, owner: str = "") -> Caller:
    """Who began an erasure, with the rights that decide how far it reaches.

    Pass `owner` for an erasure that reaches the data of several owners.
    """
    facts = started.facts_as(ErasureStarted)
    return Caller(
        started.tenant,
        owner or started.owner,
        started.actor,
        role="admin" if facts.by_admin else "member",
        overrides_retention=facts.by_admin and facts.with_reason,
    )


class Survivor(Model):
    """A stream that is related to what was erased, but still has content."""

    stream_id: str
    reason: Reason
    """Why it remains: held (a legal hold covers it), hold (it is the hold itself), own_messages (a
    session that was given the erased content keeps its own messages), blob_shared (another message
    has the same blob), memory (a promoted proposal is based on what was erased), collected (a
    collector brought it, so only an admin may erase it), retained (the minimum retention keeps
    it), former_label (it had the erased label once, and has other labels now) or side_files (it may
    have side files of a subagent that was deleted, and whose messages can no longer name them).
    """


class ErasureCompleted(ErasureTarget):
    """The erasure finished: the keys or content are gone, and the read models have purged them.

    `survivors` lists related streams that still have content, and `unlisted` counts the survivors
    that did not fit in that list.
    """

    type = "erasure.completed"

    sessions: int = 0
    redactions: int = 0
    other_keys: int = 0
    survivors: list[Survivor] = []
    unlisted: int = 0
