"""Methods that set a minimum retention, and that plan and run the cleanup of expired sessions."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from minutebook.api.access import ADMINISTER, OVERSEE, READERS, Access
from minutebook.api.declarations import GET, POST, PUT, ApiService, ClientCall
from minutebook.api.names import NameOf, OwnerName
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
    retained: int = 0
    """The number of expired sessions that are kept because of the minimum retention."""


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


class GetMinimumRetention(Model):
    pass


class SetMinimumRetention(Model):
    days: Annotated[int, Field(ge=0, le=100_000)]
    """How long a key is kept after its last content was recorded. 0 removes the minimum."""


class MinimumRetention(Model):
    days: int = 0
    """It is 0 if the tenant has no minimum retention."""
    set_by: str | None = None
    set_by_name: Annotated[str | None, NameOf("set_by")] = None
    set_at: datetime | None = None


RETENTION = ApiService(
    "RetentionService",
    "retention.proto",
    "Keeps data for a minimum time, and deletes the sessions that a retention policy expires.",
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

SET_MINIMUM_RETENTION = RETENTION.method(
    SetMinimumRetention,
    MinimumRetention,
    PUT("/minimum-retention"),
    doc="Sets how long the caller's tenant keeps every key. Within that time a delete only hides, "
    "and erasing takes an admin and a reason. It applies to existing data too.",
    access=ADMINISTER,
    audits_reply=False,
)

GET_MINIMUM_RETENTION = RETENTION.method(
    GetMinimumRetention,
    MinimumRetention,
    GET("/minimum-retention"),
    doc="Returns the minimum retention of the caller's tenant.",
    access=Access("read", READERS),
    client=ClientCall("minimum_retention"),
)
