"""Witnesses' cosignatures (c2sp.org/tlog-cosignature), which are further lines of a signed note."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple

from minutebook.domain.errors import CheckpointUntrusted
from minutebook.wire.notes import PublicKey, Signature, split_note

_TIME_BYTES = 8
_YEAR_9999 = 253_370_764_800


class WitnessKey(PublicKey):
    """A witness's public key. Its type differs from a log's, so neither passes as the other."""

    @staticmethod
    def signature_type() -> bytes:
        return b"\x04"


class Cosignature(NamedTuple):
    """A witness's statement that, at `time`, this was the largest tree it had seen of the log."""

    witness: WitnessKey
    time: datetime
    signature: Signature


def cosignatures(note: str, witnesses: Collection[WitnessKey]) -> list[Cosignature]:
    """Returns the latest cosignature by each of `witnesses`, and ignores everyone else's."""
    text, signatures = split_note(note)
    by_id = {(key.name, key.id): key for key in witnesses}
    found = []
    for signature in signatures:
        if key := by_id.get((signature.name, signature.key_id)):
            seconds = int.from_bytes(signature.data[:_TIME_BYTES])
            message = f"cosignature/v1\ntime {seconds}\n{text}"
            if seconds > _YEAR_9999 or not key.signed(message, signature.data[_TIME_BYTES:]):
                raise CheckpointUntrusted(problem=f"has a false cosignature of {key.name}")
            found.append(Cosignature(key, datetime.fromtimestamp(seconds, UTC), signature))
    return list({it.witness: it for it in sorted(found, key=lambda it: it.time)}.values())


def with_signatures(note: str, lines: str) -> str:
    """Adds signature lines to a note. Each replaces any earlier line of the same key."""
    text, signatures = split_note(note + lines)
    latest = {(it.name, it.key_id): it for it in signatures}
    return f"{text}\n{''.join(map(str, latest.values()))}"
