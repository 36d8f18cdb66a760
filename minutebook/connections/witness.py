"""The client's side of the witness protocol (c2sp.org/tlog-witness)."""

import re
from base64 import b64encode
from collections.abc import Sequence

from minutebook.connections.anchors import AnchorAway, AnchorRefused, post
from minutebook.domain.errors import CheckpointUntrusted
from minutebook.wire.cosignatures import cosignatures
from minutebook.wire.notes import split_note
from minutebook.wire.witness_policy import Witness

_SIZE = re.compile(rb"(0|[1-9][0-9]{0,17})\n?")


class OtherSize(Exception):
    """The last checkpoint that the witness cosigned has `size`, and not the size that was sent."""

    def __init__(self, size: int) -> None:
        self.size = size


class OtherHistory(AnchorRefused):
    """The witness has cosigned a tree that the checkpoint does not continue."""


async def add_checkpoint(witness: Witness, note: str, old_size: int, proof: Sequence[bytes]) -> str:
    """Asks the witness to cosign a note, and returns its signature line, which has been checked."""
    hashes = "".join(f"{b64encode(it).decode()}\n" for it in proof)
    text, signatures = split_note(note)
    # A witness needs no other signature, and may refuse a large request.
    of_origin = "".join(str(it) for it in signatures if text.startswith(f"{it.name}\n"))
    request = f"old {old_size}\n{hashes}\n{text}\n{of_origin}".encode()
    status, body = await post(f"{witness.url}/add-checkpoint", request)
    if status == 200:
        return _cosignature(witness, text, body)
    if status == 409 and (size := _SIZE.fullmatch(body)) and int(size[1]) != old_size:
        raise OtherSize(int(size[1]))
    if status in (409, 422):
        raise OtherHistory(
            f"It has cosigned a different history of size {old_size:,}, so this log was rewritten, "
            "or another log uses its origin and key."
        )
    # The specification has 404 for an unknown origin, but litewitness answers 403.
    if status in (403, 404):
        raise AnchorRefused(
            f"It does not know the log's origin or key (HTTP {status}). "
            "'minutebook audit witnesses' shows what it must be told."
        )
    if status in (408, 429) or status >= 500:
        raise AnchorAway(f"It answered with the HTTP status {status}.")
    raise AnchorRefused(f"It refused the request with the HTTP status {status}.")


def _cosignature(witness: Witness, text: str, body: bytes) -> str:
    try:
        found = cosignatures(f"{text}\n{body.decode()}", [witness.key])
    except (CheckpointUntrusted, UnicodeDecodeError):
        found = []
    if not found:
        raise AnchorRefused("Its answer is not a cosignature by the key that the policy gives it.")
    return str(found[0].signature)
