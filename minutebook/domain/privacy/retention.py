"""Retention: which sessions a policy expires, and the events of a cleanup that deletes them."""

from typing import Annotated

from pydantic import Field

from minutebook.domain.events import Facts
from minutebook.domain.session.events import EventRef, Kind
from minutebook.domain.session.state import Session
from minutebook.domain.values import Model

CLEANING = "cleaning"
"""The claim scope of the cleanups that have begun and not ended."""


def cleanups_of(tenant: str) -> str:
    """The claim scope of all of the tenant's cleanups, sorted newest first."""
    return f"cleanups:{tenant}"


class Keep(Model):
    """Retention limits. A session expires once it exceeds either. `max_count` is per owner."""

    max_age_days: Annotated[int, Field(ge=1, le=100_000)] | None = None
    max_count: Annotated[int, Field(ge=1, le=10**9)] | None = None


Policy = dict[Kind, Keep]


def is_under_way(session: Session) -> bool:
    return session.run_id is not None or bool(session.outputs)


class CleanupStarted(Facts):
    """A cleanup began to delete these sessions.

    Each is deleted only if it is still at the listed version and is not protected. The cleanup's id
    is the id of the stream, which has no key.
    """

    type = "cleanup.started"

    sessions: list[EventRef] = []
    automatic: bool = False


class CleanupEnded(Facts):
    """The cleanup finished or was cancelled. It deletes nothing after this event."""

    type = "cleanup.ended"

    cancelled: bool = False
