"""Methods that plan and run the cleanup of expired sessions."""

from datetime import datetime

from minutebook.api.access import ADMINISTER, OVERSEE
from minutebook.api.declarations import GET, POST, ApiService, ClientCall
from minutebook.api.names import OwnerName
from minutebook.domain.session.events import Kind
from minutebook.domain.values import Model, Name


class PlanCleanup(Model):
    pass


class Expired(Model):
    id: str
    owner: str
    owner_name: OwnerName = None
    kind: Kind
    version: int
    updated_at: datetime


class CleanupPlan(Model):
    sessions: list[Expired] = []
    """The sessions that the cleanup would delete, oldest first."""
    running: int = 0
    """The number of expired sessions that are kept because they are still running."""
    held: int = 0
    """The number of expired sessions that are kept because of a legal hold."""
    more: bool = False
    """Whether more sessions have expired than one cleanup can delete."""
    plan_token: str
    """The token for StartCleanup. It is valid for a short time, and only for this caller, this
    policy and these sessions.
    """
    no_policy: bool = False
    """Whether the gateway has no retention policy, in which case nothing expires."""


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
    """The number of sessions deleted, not counting subagents deleted with their parent."""


class CleanupResult(Model):
    cleanup: Cleanup


RETENTION = ApiService(
    "RetentionService",
    "retention.proto",
    "Deletes the sessions that the retention policy has expired.",
)

PLAN_CLEANUP = RETENTION.method(
    PlanCleanup,
    CleanupPlan,
    GET("/cleanup-plan"),
    doc="Returns what the gateway's retention policy would delete in the caller's tenant. It "
    "changes nothing.",
    access=OVERSEE,
)

START_CLEANUP = RETENTION.method(
    StartCleanup,
    CleanupResult,
    POST("/cleanups"),
    doc="Starts a planned cleanup, which the jobs role carries out. If anything that the plan "
    "was made from has changed, it fails with `plan_stale`. A repeated call returns the "
    "same cleanup.",
    access=ADMINISTER,
    audits_reply=False,
    client=ClientCall(gives="cleanup"),
)

GET_CLEANUP = RETENTION.method(
    GetCleanup,
    CleanupResult,
    GET("/cleanups/{id}"),
    doc="Returns a cleanup's present state.",
    access=OVERSEE,
    client=ClientCall("cleanup", gives="cleanup", renamed={"id": "cleanup_id"}),
)

CANCEL_CLEANUP = RETENTION.method(
    CancelCleanup,
    CleanupResult,
    POST("/cleanups/{id}/cancel"),
    doc="Stops a cleanup, which deletes nothing after this returns. What it has deleted stays "
    "deleted.",
    access=ADMINISTER,
    audits_reply=False,
    client=ClientCall(gives="cleanup", renamed={"id": "cleanup_id"}),
)
