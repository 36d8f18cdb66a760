"""The id that `sessions resume` gives to the agent's new session. It says where that one began.

An agent's telemetry may arrive before its file, and has nothing but this id. A session can only
become a fork when it is created, so the id has to be enough.

It is a UUID of version 8, which leaves its bits to the application: 48 random bits, 24 bits that
check the fork point, and the position of the fork point's event.
"""

import hashlib
import re

from minutebook.domain.session.commands import ForkPoint
from minutebook.domain.values import to_micros

_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f]{3}-8[0-9a-f]{3}-([0-9a-f]{12})")


def minted(point: ForkPoint, position: int, random_uuid: str) -> str:
    salt = random_uuid[:13]
    checked = f"{salt} {point.id} {point.version} {to_micros(point.recorded_at)}"
    check = hashlib.sha256(checked.encode()).hexdigest()
    return f"{salt}-8{check[:3]}-8{check[3:6]}-{position:012x}"


def position_in(harness_session_id: str) -> int | None:
    """Another store may have minted the id, so check it against `minted` for that event."""
    found = _ID.fullmatch(harness_session_id)
    return int(found[1], 16) if found else None
