"""Checkpoints as C2SP signed notes (c2sp.org/signed-note, c2sp.org/tlog-checkpoint), in Ed25519.

`cryptography` is imported where it is used, so that a client which verifies nothing never loads it.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Collection
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple, Self

from minutebook.domain import limits
from minutebook.domain.errors import CheckpointUntrusted, InvalidArgument

_ED25519 = b"\x01"
_KEY = re.compile(r"([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})")
_SIGNATURE = re.compile(r"— ([^\s+]+) ([A-Za-z0-9+/]{7,}={0,2})")
_CHECKPOINT = re.compile(r"(.+)\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n(?:.+\n)*")
_FORBIDDEN = re.compile("[\x00-\x09\x0b-\x1f\ud800-\udfff]")


def key_name(first_epoch: str) -> str:
    """The signing key's name. It omits the current epoch, so the key survives a restore."""
    return f"minutebook/{first_epoch}"


def origin(first_epoch: str, epoch: str) -> str:
    return f"{key_name(first_epoch)}/{epoch}"


class PublicKey(NamedTuple):
    """A key that verifies notes. Its text form, `NAME+ID+KEY`, works with other verifiers too."""

    name: str
    raw: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.strip().isprintable() and (found := _KEY.fullmatch(text.strip())):
            typed = b64decode(found[3])
            key = cls(found[1], typed[1:])
            if typed[:1] == _ED25519 and key.id.hex() == found[2]:
                return key
        raise InvalidArgument(
            "That is not a public key; 'minutebook audit key' prints the one to use."
        )

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.raw).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{b64encode(_ED25519 + self.raw).decode()}"


class SigningKey:
    def __init__(self, name: str, seed: bytes) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        self._private = Ed25519PrivateKey.from_private_bytes(seed)
        self.public = PublicKey(name, self._private.public_key().public_bytes_raw())

    def sign(self, text: str) -> str:
        """Signs a text, which must end in a newline, and returns the signed note."""
        signature = b64encode(self.public.id + self._private.sign(text.encode())).decode()
        return f"{text}\n— {self.public.name} {signature}\n"


def signed_text(note: str, keys: Collection[PublicKey]) -> str:
    """Returns the note's text if one of `keys` signed it. Other signatures are ignored."""
    text, blank, signatures = note.rpartition("\n\n")
    lines = [_SIGNATURE.fullmatch(line) for line in signatures[:-1].split("\n")]
    whole = blank and note.endswith("\n") and all(line and len(line[2]) % 4 == 0 for line in lines)
    if not whole or _FORBIDDEN.search(note) or len(note.encode()) > limits.NOTE_BYTES.value:
        raise CheckpointUntrusted(problem="is not a signed note")
    text, trusted = text + "\n", False
    for line in filter(None, lines):
        signature = b64decode(line[2])
        for key in keys:
            if (key.name, key.id) == (line[1], signature[:4]):
                if not _signed_by(key, text, signature[4:]):
                    raise CheckpointUntrusted(problem="was changed after it was signed")
                trusted = True
    if not trusted:
        raise CheckpointUntrusted(problem="is not signed by this public key")
    return text


def _signed_by(key: PublicKey, text: str, signature: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    with suppress(InvalidSignature):
        Ed25519PublicKey.from_public_bytes(key.raw).verify(signature, text.encode())
        return True
    return False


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
