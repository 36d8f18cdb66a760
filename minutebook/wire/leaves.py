"""Hashes a row of the log as a leaf of an RFC 6962 Merkle tree."""

import hashlib
import struct

FORMAT_VERSION = 1
_LEAF = struct.Struct(">BB16sQq32s32s")


def leaf_hash(
    epoch: str, position: int, recorded_micros: int, envelope_digest: bytes, content: bytes | None
) -> bytes:
    """`content` is the sealed content's digest, so a leaf can be checked after an erasure."""
    epoch_bytes, content_digest = bytes.fromhex(epoch), content or bytes(32)
    leaf = _LEAF.pack(
        0, FORMAT_VERSION, epoch_bytes, position, recorded_micros, envelope_digest, content_digest
    )
    return hashlib.sha256(leaf).digest()
