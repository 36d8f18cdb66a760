"""Checkpoints as C2SP signed notes (c2sp.org/signed-note, c2sp.org/tlog-checkpoint), in Ed25519.

`cryptography` is imported where it is used, so that a client which verifies nothing never loads it.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple, Self

from minutebook.domain import limits
from minutebook.domain.errors import CheckpointUntrusted, InvalidArgument

_OF_A_LOG = re.compile(r"minutebook/([0-9a-f]{32})(?:/([0-9a-f]{32}))?")
_KEY = re.compile(r"([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})")
_SIGNATURE = re.compile(r"— ([^\s+]+) ([A-Za-z0-9+/]{7,}={0,2})")
_CHECKPOINT = re.compile(r"(.+)\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n(?:.+\n)*")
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

    @staticmethod
    def signature_type() -> bytes:
        return b"\x01"

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.strip().isprintable() and (found := _KEY.fullmatch(text.strip())):
            typed = b64decode(found[3])
            key = cls(found[1], typed[1:])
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
        return f"{self.name}+{self.id.hex()}+{typed}"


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


class Checkpoint(NamedTuple):
    """The root of the tree over the events up to position `size`."""

    origin: str
    size: int
    root: bytes

    @classmethod
    def verified(cls, note: str, keys: Collection[PublicKey]) -> Self:
        if not (found := _CHECKPOINT.fullmatch(signed_text(note, keys))):
            raise CheckpointUntrusted(
                problem="is a signed note, but its text is not in the checkpoint format"
            )
        return cls(found[1], int(found[2]), b64decode(found[3]))

    @property
    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n"
