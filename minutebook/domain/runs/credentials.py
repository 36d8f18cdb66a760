"""The credential that an agent has during one run.

The server gives a runner a key with each run, and the runner derives the agent's credential from
that key and a grant. Any gateway can derive the credential again to check it, so it is never
stored. The agent lacks the key, so it cannot change the grant.
"""

import hmac
import re
from typing import NamedTuple

PREFIX = "mbr_"
WIDE_GRANTS = ("sessions", "memory", "schedules")
"""Each of these covers all of the owner's data of its kind, and includes the grants before it.

Any other grant is the id of the one session that may be read.
"""

SESSION_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CREDENTIAL = re.compile(rf"{PREFIX}({SESSION_ID.pattern})_([0-9a-z-]{{1,36}})_[0-9a-f]{{64}}")


class RunGrant(NamedTuple):
    session_id: str
    lease: int
    grant: str


def credential(key: str, session_id: str, grant: str) -> str:
    proof = hmac.digest(key.encode(), grant.encode(), "sha256").hex()
    return f"{PREFIX}{session_id}_{grant}_{proof}"


def claimed_by(token: str) -> tuple[str, str] | None:
    """The session id and the grant that a token names, unverified, or None if it is malformed."""
    shaped = _CREDENTIAL.fullmatch(token)
    return (shaped[1], shaped[2]) if shaped else None
