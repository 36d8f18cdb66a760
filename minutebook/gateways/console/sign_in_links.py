"""One-time links that sign in as the operator. Each is signed with the home token."""

import hmac
import secrets
import time
from datetime import UTC, datetime
from typing import NamedTuple

from minutebook.domain import errors, limits

_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class Link(NamedTuple):
    """A link's id and expiry. Neither is secret, since a link also needs its signature."""

    id: str
    expires_at: datetime


def signing_in(address: str, home_token: str, *, tls: bool) -> str:
    host, _, port = address.rpartition(":")
    expiry = int(time.time()) + limits.LINK_SECONDS.value
    proof = _proof(home_token, f"{expiry}.{secrets.token_hex(8)}")
    return (
        f"{'https' if tls else 'http'}://{_EVERYWHERE.get(host, host)}:{port}/sign-in?link={proof}"
    )


def checked(proof: str, home_token: str) -> Link:
    """Verify a link's signature and expiry. The caller must check whether it has been used."""
    signed = proof.rpartition(".")[0]
    if not hmac.compare_digest(proof.encode(), _proof(home_token, signed).encode()):
        raise errors.Unauthenticated(
            "This link is incomplete, or is for another server; "
            "'minutebook console' prints a new one."
        )
    expiry, link_id = signed.split(".")
    if int(expiry) < time.time():
        raise errors.Unauthenticated(
            "This link has expired; 'minutebook console' prints a new one."
        )
    return Link(link_id, datetime.fromtimestamp(int(expiry), UTC))


def _proof(home_token: str, signed: str) -> str:
    mac = hmac.digest(home_token.encode(), f"single-use console link {signed}".encode(), "sha256")
    return f"{signed}.{mac[:16].hex()}"
