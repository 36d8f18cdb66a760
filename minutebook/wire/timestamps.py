"""RFC 3161 timestamps. Each is an authority's response over the text of a checkpoint.

The libraries are imported where they are used, so that a client which verifies nothing never loads
them.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from minutebook.domain import limits
from minutebook.domain.errors import InvalidArgument
from minutebook.domain.values import to_micros
from minutebook.wire.notes import Checkpoint

if TYPE_CHECKING:
    from cryptography.x509 import Certificate
    from rfc3161_client import TimeStampResponse

NO_TIMESTAMP = "has no timestamp from an authority under the given roots"
_SHOWN_RANGES = 5
_SEQUENCE, _TAGGED = 0x30, 0xA0
# The tags that lead from the outside of a response to the certificates in its token.
_TO_CERTIFICATES = (_SEQUENCE, _SEQUENCE, _TAGGED, _SEQUENCE, _TAGGED)


class Timestamp(NamedTuple):
    """A response that is still to be checked, for a checkpoint that a later one continues."""

    checkpoint: Checkpoint
    response: bytes
    hashes: Sequence[bytes] = ()
    """The consistency proof that leads to the later checkpoint."""


class Stamp(NamedTuple):
    """An authority's word that the events up to position `size` existed by `time`."""

    size: int
    time: datetime

    @property
    def latest_recorded_micros(self) -> int:
        """A later recorded time on one of those events contradicts the authority."""
        return to_micros(self.time) + limits.CLOCK_SKEW_SECONDS.value * 10**6


class Request:
    """Asks for a timestamp. It reveals only a SHA-256 digest of the checkpoint."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        from rfc3161_client import HashAlgorithm, TimestampRequestBuilder

        text = checkpoint.text.encode()
        self._request = TimestampRequestBuilder(text, HashAlgorithm.SHA256).build()
        self.body = self._request.as_bytes()

    def time_in(self, response: bytes) -> datetime:
        """Raises `ValueError` with a reason, unless the response grants this very request."""
        try:
            decoded = _decoded(response)
        except ValueError:
            raise ValueError("Its answer is not an RFC 3161 response.") from None
        if decoded.status:
            said = " ".join(decoded.status_string)[:200]
            raise ValueError(f"It answered with the status {decoded.status}: {said!r}.")
        info, asked = decoded.tst_info, self._request
        if (info.nonce, info.message_imprint.message) != (
            asked.nonce,
            asked.message_imprint.message,
        ):
            raise ValueError("Its timestamp is the answer to another request.")
        if not decoded.signed_data.certificates:
            raise ValueError("Its timestamp lacks the certificate that signed it.")
        return info.gen_time


def verified(
    checkpoint: Checkpoint, response: bytes, roots: Collection["Certificate"]
) -> Stamp | None:
    """The stamp, if an authority under one of `roots` made the response for this checkpoint.

    The certificates need only have been valid at the time in the response.
    """
    from cryptography import x509
    from rfc3161_client import VerificationError, VerifierBuilder

    malformed = (ValueError, OverflowError, x509.InvalidVersion, x509.DuplicateExtension)
    with suppress(VerificationError, *malformed):
        decoded = _decoded(response)
        VerifierBuilder(roots=list(roots)).build().verify_message(decoded, checkpoint.text.encode())
        # The authority promises only that the true time is within its accuracy.
        within = decoded.tst_info.accuracy
        seconds = (within.seconds or 0) + bool(within.millis or within.micros) if within else 0
        return Stamp(checkpoint.size, decoded.tst_info.gen_time + timedelta(seconds=seconds))
    return None


def existence(what: str, time: datetime) -> str:
    return f"{what} existed by {time:%Y-%m-%d %H:%M:%S} UTC, on a timestamp authority's word."


def contradictions(positions: Sequence[range]) -> list[str]:
    spans = [
        f"positions {it[0]:,} to {it[-1]:,}" if len(it) > 1 else f"position {it[0]:,}"
        for it in filter(None, positions)
    ]
    shown = ", ".join(spans[:_SHOWN_RANGES]) + " and others" * (len(spans) > _SHOWN_RANGES)
    said = f"The recorded time is wrong at {shown}: it is later than a timestamp of that event."
    return [said] if spans else []


def facts(existed_by: datetime, contradicted: Sequence[range]) -> dict[str, object]:
    """What every verifying command says about time with `--json`."""
    spans = [{"first": it[0], "last": it[-1]} for it in contradicted if it]
    return {"existed_by": existed_by.isoformat(), "contradicted_times": spans}


def certificates_in(data: bytes) -> list["Certificate"]:
    """Reads any number of certificates in PEM, or one in DER."""
    from cryptography import x509

    with suppress(ValueError, x509.InvalidVersion):
        return [x509.load_der_x509_certificate(data)]
    with suppress(ValueError, x509.InvalidVersion):
        lines = data.decode(json.detect_encoding(data), errors="replace").splitlines()
        return x509.load_pem_x509_certificates("\n".join(map(str.strip, lines)).encode())
    raise InvalidArgument("It holds no certificate, in PEM or in DER.")


def _decoded(response: bytes) -> "TimeStampResponse":
    from rfc3161_client import decode_timestamp_response

    if len(response) > limits.TIMESTAMP_BYTES.value:
        raise ValueError("the response is too large")
    return decode_timestamp_response(_with_sorted_certificates(response))


def _with_sorted_certificates(response: bytes) -> bytes:
    """Sorts a token's certificates, which no signature covers, as DER requires of a set.

    OpenSSL lists them in the order of the chain, and the library refuses that.
    """
    inside = range(len(response))
    for tag in _TO_CERTIFICATES:
        found = [body for whole, body in _elements(response, inside) if response[whole[0]] == tag]
        inside = found[-1] if found else range(0)  # The token comes after the status.
    each = sorted(response[whole.start : whole.stop] for whole, _ in _elements(response, inside))
    return response[: inside.start] + b"".join(each) + response[inside.stop :]


def _elements(der: bytes, inside: range) -> Iterator[tuple[range, range]]:
    """Yields the span of each DER element in `inside`, with and without its tag and length."""
    at = inside.start
    while at + 2 <= inside.stop:
        length, start = der[at + 1], at + 2
        if length > 0x80:
            start += length - 0x80
            length = int.from_bytes(der[at + 2 : start])
        if start + length > inside.stop:
            raise ValueError("the response is cut short")
        yield range(at, start + length), range(start, start + length)
        at = start + length
