"""Legal holds and erasures, and the claims by which neither can lose a race with the other."""

from collections.abc import Iterable
from typing import Literal

from minutebook.domain.events import Claim, Content, Facts
from minutebook.domain.session import events as e
from minutebook.domain.session.state import Session
from minutebook.domain.values import Model

ERASING = "erasing"
"""The scope of the erasures that have begun and are not complete."""

Reason = Literal["held", "hold", "own_messages", "blob_shared", "memory"]


def holds_on(stream_id: str) -> str:
    """Holds that need this key: for itself, for a fork, or for a session that was told of it."""
    return f"holds:{stream_id}"


def holds_below(id_or_key: str) -> str:
    """Holds that cover this session's subagents, or some of this person's sessions."""
    return f"holds-below:{id_or_key}"


def holds_of_tenant(tenant: str) -> str:
    return f"holds-of:{tenant}"


def tombstones_of(owner: str) -> str:
    """The scope in which an erased session's key stays taken."""
    return f"erased:{owner}"


def copies_of(stream_id: str) -> str:
    return f"copies:{stream_id}"


def copy_claim(source: e.EventRef, copy: e.EventRef) -> Claim:
    """Held by the session with the copy, so that erasing the source finds it."""
    return Claim(copies_of(source.stream_id), f"{source.version}/{copy.stream_id}/{copy.version}")


def copy_in(claim: Claim) -> tuple[int, e.EventRef]:
    """The source's version, and its copy."""
    source_version, stream_id, version = claim.digest.split("/")
    return int(source_version), e.EventRef(stream_id=stream_id, version=int(version))


def claimed_by_hold(hold: "HoldPlaced", owner: str) -> list[str]:
    if hold.session_id is None:
        return [holds_on(owner)]
    keys = dict.fromkeys([hold.session_id, *hold.ancestors, *hold.told])
    covering = (hold.session_id, hold.key, owner)
    return [*map(holds_on, keys), *(holds_below(name) for name in covering if name)]


def protecting(session: Session, spawners: Iterable[Session]) -> list[str]:
    """The scopes that must all be empty for the session to lose anything."""
    origins = [each.origin for each in (session, *spawners) if each.origin.relation == "subagent"]
    above = {name for origin in origins for name in (origin.parent_id, origin.parent_key) if name}
    return [holds_on(session.id), holds_on(session.owner), *map(holds_below, sorted(above))]


def copies_from_parent(session: Session) -> bool:
    """Whether its first event's content has what was its parent's: settings, or spelled names."""
    origin = session.origin
    aliased = any(name and name.startswith("#") for name in (origin.project, origin.model))
    return origin.relation == "successor" or (origin.relation == "fork" and aliased)


def copied_versions(parent: Session, copy: Content | None) -> set[int]:
    """Where the settings in a child's first event came from. If that is gone, wherever they may."""
    sources = {"labels": parent.labels_version, "meta": parent.meta_version, "names": 1}
    return {version for name, version in sources.items() if copy is None or getattr(copy, name)}


def same_record(one: e.SourceRange, other: e.SourceRange) -> bool:
    """Whether two events were read from one line, or from two imports of one record."""
    same_line = (one.id, one.generation, one.start) == (other.id, other.generation, other.start)
    return same_line or (one.record is not None and one.record == other.record)


class HoldDetails(Content):
    reason: str = ""


class HoldPlaced(Facts):
    """A legal hold began, on the session or else on all of the owner's. Its id is the stream's.

    `ancestors`, `told` (the streams of its briefing) and `key` (the digest of the session's own)
    say what else it covers. So it still does after a restore that loses the session.
    """

    type = "hold.placed"
    content_model = HoldDetails

    session_id: str | None = None
    ancestors: list[str] = []
    told: list[str] = []
    key: str | None = None


class HoldReleased(Facts):
    """The hold protects nothing any more."""

    type = "hold.released"

    session_id: str | None = None


class Leaf(Model):
    """One event of a stream. After a restore, its version alone could mean another."""

    version: int
    leaf_hash: str


class Aimed(Facts):
    session_id: str | None = None
    proposal_id: str | None = None
    service_id: str | None = None
    slot: str | None = None

    @property
    def of_person(self) -> bool:
        return not (self.session_id or self.proposal_id or self.service_id or self.slot)


class ErasureStarted(Aimed):
    """Erasing began: of a session or one version of it, a proposal, a service or a memory's key.

    If it names none of these, it is of the whole owner.

    The erasure's id is the stream's, which has no key. `key` is the digest of the session's own.
    `first` is the earliest event that a redaction removes, which a backup has if it has any.
    """

    type = "erasure.started"

    version: int | None = None
    key: str | None = None
    first: Leaf | None = None


class Survivor(Model):
    stream_id: str
    reason: Reason
    """held, hold (itself), own_messages (of a session that was told it), blob_shared or memory."""


class ErasureCompleted(Aimed):
    """The keys or contents are gone, and the read models have confirmed their purge.

    `survivors` lists what was related and is still there, and `unlisted` counts more of the kind.
    """

    type = "erasure.completed"

    sessions: int = 0
    redactions: int = 0
    other_keys: int = 0
    survivors: list[Survivor] = []
    unlisted: int = 0
