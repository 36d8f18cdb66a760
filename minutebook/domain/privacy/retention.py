"""Retention: which sessions a policy expires, and the events of a cleanup that deletes them."""

from typing import Annotated

from pydantic import Field

from minutebook.domain.events import Facts
from minutebook.domain.session.events import EventRef, Kind
from minutebook.domain.session.state import Session
from minutebook.domain.values import Model

CLEANING = "cleaning"
"""The scope of the cleanups that have begun and not ended."""


def cleanups_of(tenant: str) -> str:
    """The scope of every cleanup there has been, with digests that sort the latest first."""
    return f"cleanups:{tenant}"


class Keep(Model):
    """A session expires once it is past either bound. `max_count` is for each owner."""

    max_age_days: Annotated[int, Field(ge=1, le=100_000)] | None = None
    max_count: Annotated[int, Field(ge=1, le=10**9)] | None = None


Policy = dict[Kind, Keep]


def is_under_way(session: Session) -> bool:
    return session.run_id is not None or bool(session.outputs)


class CleanupStarted(Facts):
    """These sessions are to be deleted, each if it is still at that version and not protected.

    The cleanup's id is the stream's, which has no key.
    """

    type = "cleanup.started"

    sessions: list[EventRef] = []
    automatic: bool = False


class CleanupEnded(Facts):
    """It has been through its sessions, or was cancelled. It deletes nothing after this."""

    type = "cleanup.ended"

    cancelled: bool = False
