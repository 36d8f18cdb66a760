"""What a verifier trusts, and the one check that every verifier makes of a checkpoint."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from minutebook.domain.errors import CheckpointUntrusted
from minutebook.wire.cosignatures import cosignatures
from minutebook.wire.notes import Checkpoint, PublicKey, follows_a_restore
from minutebook.wire.witness_policy import WitnessPolicy


class Verdict(NamedTuple):
    """A checkpoint, and what outside parties that the verifier trusts have said of it."""

    checkpoint: Checkpoint
    witnesses: list[str]
    """The policy's names for the witnesses that cosigned it."""
    witnessed_at: datetime | None
    """The last time at which a quorum had seen no later checkpoint. None without a quorum."""

    def as_json(self) -> dict[str, object]:
        when = self.witnessed_at and self.witnessed_at.isoformat()
        return {"witnesses": self.witnesses, "witnessed_at": when}

    def sentences(self) -> list[str]:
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

    @staticmethod
    def of(trusted: "Trust | Collection[PublicKey]") -> "Trust":
        return trusted if isinstance(trusted, Trust) else Trust(trusted)

    @property
    def log_keys(self) -> list[PublicKey]:
        return [*self.keys, *self.policy.logs]

    def check(self, note: str) -> Verdict:
        """Raises `CheckpointUntrusted` unless the log signed the note, and a quorum cosigned it."""
        verdict = self.read(note)
        self.check_origin(verdict.checkpoint.origin)
        if self.policy.needs_witnesses and not verdict.witnessed_at:
            who = f"only {', '.join(verdict.witnesses)}" if verdict.witnesses else "none of them"
            raise CheckpointUntrusted(problem=f"lacks a quorum of the witnesses: {who} cosigned it")
        return verdict

    def read(self, note: str) -> Verdict:
        """Like `check`, but only the log's signature is required."""
        checkpoint = Checkpoint.verified(note, self.log_keys)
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
        if self.policy.needs_witnesses and origin not in {key.name for key in self.log_keys}:
            why = "which none of your keys is named after, so no cosignature of it counts"
            own = [it for it in self.log_keys if origin.startswith(it.for_every_epoch().name)]
            if own and follows_a_restore(origin):
                why = (
                    "which began with a restore or a recovery. Witnesses do not compare a new "
                    "origin with the old one, so the log may have been rewritten. Once the "
                    f"operator has accounted for it, accept it with --key {own[0].named(origin)}"
                    " besides your other options"
                )
            raise CheckpointUntrusted(problem=f"has the origin {origin}, {why}")
