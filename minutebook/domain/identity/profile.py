"""What an OIDC token says about a person, apart from who they are and what they may do."""

from datetime import datetime
from typing import NamedTuple


class Profile(NamedTuple):
    name: str | None = None
    email: str | None = None
    groups: frozenset[str] | None = None
    """None if the token does not say, which is not the same as being in no group."""
    issued_at: datetime | None = None
