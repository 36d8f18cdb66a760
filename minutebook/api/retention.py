"""The models of `RetentionService`."""

from datetime import datetime

from minutebook.domain.session.events import Kind
from minutebook.domain.values import Model, Name


class PlanCleanup(Model):
    pass


class Expired(Model):
    id: str
    owner: str
    kind: Kind
    version: int
    updated_at: datetime


class CleanupPlan(Model):
    sessions: list[Expired] = []
    """Oldest first."""
    running: int = 0
    """Expired, but protected."""
    held: int = 0
    more: bool = False
    """More have expired than one cleanup takes."""
    plan_token: str
    """Good for this caller, this policy and these sessions, for a short time."""
    no_policy: bool = False
    """The gateway has no retention policy, so nothing expires."""


class StartCleanup(Model):
    plan_token: Name


class GetCleanup(Model):
    id: Name


class CancelCleanup(GetCleanup):
    pass


class Cleanup(Model):
    id: str
    tenant: str
    automatic: bool = False
    started_at: datetime
    ended_at: datetime | None = None
    cancelled: bool = False
    planned: int = 0
    deleted: int = 0
    """Without subagents that went with their parent."""


class CleanupResult(Model):
    cleanup: Cleanup
