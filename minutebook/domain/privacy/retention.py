"""Retention: how long a tenant must keep its keys, which sessions expire, and their cleanups."""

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


def minimum_retention_of(tenant: str) -> str:
    """The claim scope of the tenant's minimum retention. Its one claim, if any, is the days."""
    return f"minimum-retention:{tenant}"


class MinimumRetentionSet(Facts):
    """An admin set the tenant's minimum retention, where 0 days means none.

    A stream keeps its key for this long after its last content was recorded. Until then a delete
    only hides it, and only an admin's erasure that has a reason destroys any of it. This event is
    alone in its stream, which has no key.
    """

    type = "retention.minimum_set"

    days: int
    previous_days: int = 0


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
