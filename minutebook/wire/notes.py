"""Checkpoints as C2SP signed notes (c2sp.org/signed-note, c2sp.org/tlog-checkpoint), in Ed25519.

`cryptography` is imported where it is used, so that a client which verifies nothing never loads it.
"""

import math
import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple, Self

from minutebook.domain import limits
from minutebook.domain.errors import CheckpointUntrusted, InvalidArgument

_OF_A_LOG = re.compile(r"minutebook/([0-9a-f]{32})(?:/([0-9a-f]{32}))?")
_KEY = re.compile(r"([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})(?: until (0|[1-9][0-9]{0,17}))?")
_SIGNATURE = re.compile(r"— ([^\s+]+) ([A-Za-z0-9+/]{7,}={0,2})")
_CHECKPOINT = re.compile(r"(.+)\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n(?:.+\n)*")
_HANDOVER = re.compile(r"minutebook/handover/v1\n(\S+)\n(\S+)\n(0|[1-9][0-9]{0,17})\n")
_HANDOVER_LINE = re.compile(r"^— minutebook/handover (.*)$", re.MULTILINE)
_FORBIDDEN = re.compile("[\x00-\x09\x0b-\x1f\ud800-\udfff]")


def key_name(first_epoch: str) -> str:
    """The name under which the log's key signs every checkpoint, whatever its origin."""
    return f"minutebook/{first_epoch}"


def origin(first_epoch: str, epoch: str) -> str:
    return key_name(first_epoch) + ("" if epoch == first_epoch else f"/{epoch}")


def origins(epochs: Mapping[int, str]) -> dict[str, int]:
    """The number of the epoch for each origin that a log has had. The current origin is last."""
    first = epochs.get(1, "")
    of_release_0_1 = {f"{key_name(first)}/{first}": 1}
    return of_release_0_1 | {origin(first, it): number for number, it in sorted(epochs.items())}


def follows_a_restore(origin: str) -> bool:
    return bool((found := _OF_A_LOG.fullmatch(origin)) and found[2] not in (None, found[1]))


class PublicKey(NamedTuple):
    """A key that verifies notes. Its text form, `NAME+ID+KEY`, works with other verifiers too."""

    name: str
    raw: bytes
    last_size: int | None = None
    """For a retired key, the largest tree that it may sign. Its text ends with ` until SIZE`."""

    @staticmethod
    def signature_type() -> bytes:
        return b"\x01"

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.strip().isprintable() and (found := _KEY.fullmatch(text.strip())):
            typed = b64decode(found[3])
            key = cls(found[1], typed[1:], int(found[4]) if found[4] else None)
            if typed[:1] == cls.signature_type() and key.id.hex() == found[2]:
                return key
        raise InvalidArgument(
            "That is not a public key; 'minutebook audit key' prints the one to use."
        )

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + self.signature_type() + self.raw).digest()[:4]

    def named(self, name: str) -> Self:
        return self._replace(name=name)

    def for_every_epoch(self) -> Self:
        """A key that is named after one of a log's origins, renamed to the log's `key_name`."""
        found = _OF_A_LOG.fullmatch(self.name)
        return self.named(key_name(found[1])) if found else self

    def signed(self, text: str, signature: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        with suppress(InvalidSignature):
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, text.encode())
            return True
        return False

    def __str__(self) -> str:
        typed = b64encode(self.signature_type() + self.raw).decode()
        until = "" if self.last_size is None else f" until {self.last_size}"
        return f"{self.name}+{self.id.hex()}+{typed}{until}"


class Signature(NamedTuple):
    """One of the lines that follow a note's text."""

    name: str
    key_id: bytes
    data: bytes

    def __str__(self) -> str:
        return f"— {self.name} {b64encode(self.key_id + self.data).decode()}\n"


class SigningKey:
    def __init__(self, name: str, seed: bytes) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        self.public = PublicKey(name, self._private.public_key().public_bytes_raw())

    def sign(self, text: str) -> str:
        """Signs a text, which must end in a newline, and returns the signed note.

        After a restore, a checkpoint's signature appears twice: under the origin's name, as
        witnesses expect, and under the name that the key has always had.
        """
        signature, first_line = self._private.sign(text.encode()), text.partition("\n")[0]
        keys = [self.public.named(first_line)] if follows_a_restore(first_line) else []
        lines = [str(Signature(key.name, key.id, signature)) for key in [*keys, self.public]]
        return f"{text}\n{''.join(lines)}"

    def hand_over(self, successor: "SigningKey", last_size: int) -> "Handover":
        text = f"minutebook/handover/v1\n{self.public}\n{successor.public}\n{last_size}\n"
        return Handover.verified(self.sign(text) + successor.sign(text).rpartition("\n\n")[2])


def split_note(note: str) -> tuple[str, list[Signature]]:
    """Returns a note's text and its signatures, none of which has been checked."""
    text, blank, signatures = note.rpartition("\n\n")
    lines = [_SIGNATURE.fullmatch(line) for line in signatures[:-1].split("\n")]
    whole = blank and note.endswith("\n") and all(line and len(line[2]) % 4 == 0 for line in lines)
    if not whole or _FORBIDDEN.search(note) or len(note.encode()) > limits.NOTE_BYTES.value:
        raise CheckpointUntrusted(problem="is not a signed note")
    decoded = [(line[1], b64decode(line[2])) for line in filter(None, lines)]
    return text + "\n", [Signature(name, data[:4], data[4:]) for name, data in decoded]


def signed_text(note: str, keys: Collection[PublicKey]) -> str:
    """Returns the note's text if one of `keys` signed it. Other signatures are ignored."""
    (text, signatures), trusted = split_note(note), False
    for key in {*keys, *(it.for_every_epoch() for it in keys)}:
        for signature in signatures:
            if (key.name, key.id) == (signature.name, signature.key_id):
                if not key.signed(text, signature.data):
                    raise CheckpointUntrusted(problem="was changed after it was signed")
                trusted = True
    if not trusted:
        raise CheckpointUntrusted(problem="is not signed by this public key")
    return text


def size_in(note: str) -> int:
    """The size that a note claims, or 0 if it is no checkpoint. Nothing is verified."""
    return int(found[2]) if (found := _CHECKPOINT.match(note)) else 0


class Handover(NamedTuple):
    """A note in which two keys agree that `new` signs from now on, and `old` no larger tree."""

    old: PublicKey
    new: PublicKey
    last_size: int
    note: str

    @classmethod
    def verified(cls, note: str) -> Self:
        """Checks that both keys signed it. That alone makes neither of them trusted."""
        text, signatures = split_note(note)
        with suppress(InvalidArgument, CheckpointUntrusted):
            if (found := _HANDOVER.fullmatch(text)) and len(signatures) == 2:
                old, new = PublicKey.parse(found[1]), PublicKey.parse(found[2])
                signed_text(note, [old])
                signed_text(note, [new])
                if old.name == new.name and old != new:
                    return cls(old, new, int(found[3]), note)
        raise CheckpointUntrusted(problem="has a handover that two keys of the log did not sign")

    @property
    def line(self) -> str:
        """The handover as a signature line, which each later checkpoint carries.

        It then travels wherever a checkpoint does, and other verifiers of notes skip it.
        """
        return str(Signature("minutebook/handover", self.new.id, self.note.encode()))


def handovers_in(text: str) -> list[Handover]:
    """The handovers that a note or a key file carries, oldest first."""
    return list(map(_carried, _HANDOVER_LINE.findall(text)))


@lru_cache(maxsize=256)
def _carried(encoded: str) -> Handover:
    with suppress(ValueError, CheckpointUntrusted):
        handover = Handover.verified(b64decode(encoded)[4:].decode())
        if handover.line.endswith(f" {encoded}\n"):
            return handover
    raise CheckpointUntrusted(problem="has a handover that was changed after it was signed")


def keys_in_force(keys: Collection[PublicKey], handovers: Sequence[Handover]) -> list[PublicKey]:
    """The keys that trust in `keys` extends to, with the retired ones marked and listed last."""
    last_sizes: dict[PublicKey, float] = {}
    for key in keys:
        unmarked = key.for_every_epoch()._replace(last_size=None)
        limit = math.inf if key.last_size is None else key.last_size
        last_sizes[unmarked] = min(limit, last_sizes.get(unmarked, limit))
    # A key hands over only once, so whoever steals a retired key cannot name another successor.
    for old, new, last_size, _ in handovers:
        if last_sizes.get(old) == math.inf:
            last_sizes[old] = last_size
            last_sizes.setdefault(new, math.inf)
    # A key also vouches for its predecessor, but never for more than it may sign itself.
    for old, new, last_size, _ in reversed(handovers):
        if new in last_sizes:
            last_sizes.setdefault(old, min(last_size, last_sizes[new]))
    return [
        key._replace(last_size=None if size == math.inf else int(size))
        for key, size in sorted(last_sizes.items(), key=lambda item: -item[1])
    ]


def _keys_that_may_sign(note: str, keys: Collection[PublicKey]) -> list[PublicKey]:
    signers = {signature.key_id for signature in split_note(note)[1] if len(signature.data) == 64}
    first_line, size, allowed = note.partition("\n")[0], size_in(note), []
    handovers = handovers_in(note)
    # No key signs after its own handover. If one could, whoever stole it would attach that public
    # handover to a small forged tree, and so deceive even those who trust only the successor.
    retired = {it.old.raw for it in handovers}
    for key in keys_in_force(keys, handovers):
        names = [key, key.named(first_line)] if first_line.startswith(f"{key.name}/") else [key]
        if key.raw not in retired and (key.last_size is None or size <= key.last_size):
            allowed += names
        elif any(it.id in signers for it in names):
            problem = f"is signed by a key that was retired at size {key.last_size}"
            raise CheckpointUntrusted(problem=problem)
    return allowed


class Checkpoint(NamedTuple):
    """The root of the tree over the events up to position `size`."""

    origin: str
    size: int
    root: bytes

    @classmethod
    def verified(cls, note: str, keys: Collection[PublicKey]) -> Self:
        """Checks a note against `keys`, and the keys that its handovers link to them."""
        if not (found := _CHECKPOINT.fullmatch(signed_text(note, _keys_that_may_sign(note, keys)))):
            raise CheckpointUntrusted(
                problem="is a signed note, but its text is not in the checkpoint format"
            )
        return cls(found[1], int(found[2]), b64decode(found[3]))

    @property
    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n"
