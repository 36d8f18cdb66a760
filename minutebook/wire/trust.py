"""What a verifier trusts, and the one check that every verifier makes of a checkpoint."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from minutebook.domain.errors import CheckpointUntrusted
from minutebook.wire import merkle, timestamps
from minutebook.wire.cosignatures import cosignatures
from minutebook.wire.notes import Checkpoint, Handover, PublicKey, follows_a_restore, keys_in_force
from minutebook.wire.timestamps import Stamp, Timestamp
from minutebook.wire.witness_policy import WitnessPolicy

if TYPE_CHECKING:
    from cryptography.x509 import Certificate


class Verdict(NamedTuple):
    """A checkpoint, and what outside parties that the verifier trusts have said of it."""

    checkpoint: Checkpoint
    witnesses: list[str]
    """The policy's names for the witnesses that cosigned it."""
    witnessed_at: datetime | None
    """The last time at which a quorum had seen no later checkpoint. None without a quorum."""
    stamps: Sequence[Stamp] = ()
    """What trusted timestamp authorities have said of this checkpoint, or of earlier ones."""
    contradicted: range = range(0)
    """From the first to the last event given to `covering` whose time a stamp contradicts."""

    @property
    def existed_by(self) -> datetime | None:
        return min((it.time for it in self.stamps), default=None)

    def covering(self, position: int, recorded_micros: int) -> "Verdict":
        """Narrows the verdict to the stamps that cover an event. Raises if that leaves none."""
        if not self.stamps:
            return self
        if not (stamps := [it for it in self.stamps if position <= it.size]):
            raise CheckpointUntrusted(problem=f"has no timestamp that covers position {position}")
        wrong = self.contradicted
        if any(recorded_micros > it.latest_recorded_micros for it in stamps):
            wrong = _spanning(wrong, range(position, position + 1))
        return self._replace(stamps=stamps, contradicted=wrong)

    def with_times_of(self, other: "Verdict") -> "Verdict":
        """Makes what this verdict says about time true of the other's events too."""
        is_later = other.existed_by and other.existed_by >= (self.existed_by or other.existed_by)
        wrong = _spanning(self.contradicted, other.contradicted)
        return self._replace(stamps=(other if is_later else self).stamps, contradicted=wrong)

    def as_json(self) -> dict[str, object]:
        when = self.witnessed_at and self.witnessed_at.isoformat()
        of_time = timestamps.facts(self.existed_by, [self.contradicted]) if self.existed_by else {}
        return {"witnesses": self.witnesses, "witnessed_at": when, **of_time}

    def sentences(self) -> list[str]:
        of_time = [timestamps.existence("These events", self.existed_by)] if self.existed_by else []
        return self._of_witnesses() + of_time + timestamps.contradictions([self.contradicted])

    def _of_witnesses(self) -> list[str]:
        if not self.witnessed_at:
            return []
        said = [
            f"The checkpoint of size {self.checkpoint.size:,} is cosigned by "
            f"{', '.join(self.witnesses)}. It was the newest that a quorum had seen at "
            f"{self.witnessed_at:%Y-%m-%d %H:%M:%S} UTC."
        ]
        if follows_a_restore(self.checkpoint.origin):
            said.append(
                "The log was restored or recovered, and these cosignatures do not show that the "
                "events before that are the original ones."
            )
        return said


@dataclass(frozen=True)
class Trust:
    keys: Collection[PublicKey] = ()
    """The log's keys, besides any in the policy. Their names are the origins that are accepted."""
    policy: WitnessPolicy = field(default_factory=WitnessPolicy)
    handovers: Sequence[Handover] = field(default=(), kw_only=True)
    """Handovers that the verifier has seen elsewhere, which a retired key's note would omit."""
    timestamp_roots: Collection["Certificate"] = ()
    """The certificates of timestamp authorities. Without any, no timestamp is believed."""

    @staticmethod
    def of(trusted: "Trust | Collection[PublicKey]") -> "Trust":
        return trusted if isinstance(trusted, Trust) else Trust(trusted)

    @property
    def log_keys(self) -> list[PublicKey]:
        return [*self.keys, *self.policy.logs]

    def check(self, note: str, stamped: Iterable[Timestamp] | None = None) -> Verdict:
        """Raises `CheckpointUntrusted` unless the log signed the note, and a quorum cosigned it.

        If there are `timestamp_roots`, one of `stamped` must verify too. Pass None only where the
        time is checked through other evidence.
        """
        verdict = self.read(note)
        self.check_origin(verdict.checkpoint.origin)
        if self.policy.needs_witnesses and not verdict.witnessed_at:
            who = f"only {', '.join(verdict.witnesses)}" if verdict.witnesses else "none of them"
            raise CheckpointUntrusted(problem=f"lacks a quorum of the witnesses: {who} cosigned it")
        if stamped is None or not self.timestamp_roots:
            return verdict
        _, size, root = verdict.checkpoint
        stamps = {
            self.stamp(earlier, response)
            for earlier, response, hashes in stamped
            if merkle.extends(root, size, earlier.root, earlier.size, hashes)
        }
        if not any(stamps):
            raise CheckpointUntrusted(problem=timestamps.NO_TIMESTAMP)
        return verdict._replace(stamps=sorted(filter(None, stamps)))

    def stamp(self, checkpoint: Checkpoint, response: bytes) -> Stamp | None:
        roots = self.timestamp_roots
        return timestamps.verified(checkpoint, response, roots) if roots else None

    def read(self, note: str) -> Verdict:
        """Like `check`, but only the log's signature is required."""
        checkpoint = Checkpoint.verified(note, keys_in_force(self.log_keys, self.handovers))
        names = {it.key: it.name for it in self.policy.witnesses}
        found = sorted(cosignatures(note, names), key=lambda it: it.time, reverse=True)
        cosigners, when = [it.witness for it in found], None
        if self.policy.needs_witnesses:
            counted = enumerate(found, start=1)
            when = next(
                (it.time for n, it in counted if self.policy.is_met_by(cosigners[:n])), None
            )
        return Verdict(checkpoint, sorted(names[key] for key in cosigners), when)

    def check_origin(self, origin: str) -> None:
        """Refuses an origin that the verifier has not named, if the verifier relies on witnesses.

        A witness starts each origin from nothing. If any origin were accepted, an operator could
        rewrite the log, call that a restore, and have the result cosigned.
        """
        if self.policy.needs_witnesses and not self.accepts(origin):
            why = "which none of your keys is named after, so no cosignature of it counts"
            if follows_a_restore(origin) and (advice := self.how_to_accept(origin)):
                why = (
                    "which began with a restore or a recovery. Witnesses do not compare a new "
                    f"origin with the old one, so the log may have been rewritten. {advice}"
                )
            raise CheckpointUntrusted(problem=f"has the origin {origin}, {why}")

    def accepts(self, origin: str) -> bool:
        return any(key.name == origin for key in self.log_keys)

    def how_to_accept(self, origin: str) -> str:
        """A sentence without its full stop, or "" if no key is of that origin's log."""
        for key in self.log_keys:
            if origin.startswith(key.for_every_epoch().name):
                return (
                    "Once the operator has accounted for it, accept it with "
                    f"--key {PublicKey(origin, key.raw)} besides your other options"
                )
        return ""


def _spanning(one: range, other: range) -> range:
    if not (one and other):
        return one or other
    return range(min(one.start, other.start), max(one.stop, other.stop))
