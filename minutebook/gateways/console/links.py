"""The link that signs in as the operator. It shows that its maker had the home's token."""

import hmac
import time

from minutebook.domain import errors, limits

_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


def signing_in(address: str, home_token: str, *, tls: bool) -> str:
    host, _, port = address.rpartition(":")
    proof = _proof(home_token, str(int(time.time()) + limits.LINK_SECONDS.value))
    return (
        f"{'https' if tls else 'http'}://{_EVERYWHERE.get(host, host)}:{port}/sign-in?link={proof}"
    )


def check(proof: str, home_token: str) -> None:
    expiry = proof.partition(".")[0]
    if not hmac.compare_digest(proof.encode(), _proof(home_token, expiry).encode()):
        raise errors.Unauthenticated("This link is incomplete, or is for another server.")
    if int(expiry) < time.time():
        raise errors.Unauthenticated(
            "This link has expired; 'minutebook console' prints a new one."
        )


def _proof(home_token: str, expiry: str) -> str:
    mac = hmac.digest(home_token.encode(), f"console link until {expiry}".encode(), "sha256")
    return f"{expiry}.{mac[:16].hex()}"
