"""What every anchor has in common. An anchor is an outside party that is sent each checkpoint."""

import asyncio
import ssl
from collections.abc import Mapping
from functools import cache
from typing import Protocol

from minutebook.api.anchors import AnchorKind
from minutebook.domain import limits
from minutebook.wire.notes import Checkpoint

NO_ANSWER = "It did not answer in time."


class AnchorAway(Exception):
    """The anchor gave no usable answer. The message is a sentence that holds no credential."""


class AnchorRefused(Exception):
    """The anchor answered, and will not take the checkpoint. Someone has to look into it."""


class Anchor(Protocol):
    kind: AnchorKind
    name: str
    """Unique among the anchors. The API and the metrics show it, so it holds no credential."""
    repeat_seconds: float | None
    """How often to send a checkpoint again while there is no newer one. None sends it once."""

    async def send(self, note: str, checkpoint: Checkpoint) -> bytes:
        """Hands over a checkpoint and returns the receipt to store with it, which may be empty.

        Raises `AnchorAway` or `AnchorRefused`. It may be cancelled, and may be called again with
        the same checkpoint.
        """


async def post(url: str, body: bytes, headers: Mapping[str, str] = {}) -> tuple[int, bytes]:
    """Returns the status and the body. It follows no redirect, and raises only `AnchorAway`."""
    import httpx  # Slow to import, and unused without an anchor.

    context, answer = await asyncio.to_thread(_system_authorities), bytearray()
    sent = {"Accept-Encoding": "identity", **headers}
    try:
        async with (
            asyncio.timeout(limits.ANCHOR_SECONDS.value),
            # HTTPS_PROXY applies. Plain HTTP is for a nearby server, so it never uses a proxy.
            httpx.AsyncClient(verify=context, trust_env=url[:6] == "https:", timeout=None) as http,
            http.stream("POST", url, content=body, headers=sent) as response,
        ):
            async for chunk in response.aiter_raw():
                if len(answer := answer + chunk) > limits.ANCHOR_ANSWER_BYTES.value:
                    raise AnchorAway(f"Its answer exceeds {limits.ANCHOR_ANSWER_BYTES.name}.")
    except TimeoutError:
        raise AnchorAway(NO_ANSWER) from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise AnchorAway("Its TLS certificate is not trusted; see SSL_CERT_FILE.") from None
        raise AnchorAway(f"It cannot be reached ({type(error).__name__}).") from None
    return response.status_code, bytes(answer)


@cache
def _system_authorities() -> ssl.SSLContext:
    return ssl.create_default_context()
