"""The models of `ServiceService` and `ChannelService`."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from minutebook.api.models import AtVersion, Listing
from minutebook.domain.runs.choices import Choices
from minutebook.domain.services.events import ContextKind, Routing
from minutebook.domain.values import Model, Name

ContextState = Literal["ready", "summarising", "failed", "erased"]
ReplyState = Literal[
    "waiting", "queued", "running", "awaiting", "completed", "failed", "cancelled", "erased"
]


class PinnedContext(Model):
    session_id: str
    kind: ContextKind
    version: int
    first: int = 0
    """The version at which a range begins."""
    follow: bool = False
    """Take the prototype's latest completed run at each new session."""
    summary_session_id: str | None = None
    state: ContextState
    chars: int = 0
    """Its size at version, or that of the summary."""


class Service(Model):
    id: str
    owner: str
    name: str
    instruction: str = ""
    version: int
    revision: int
    """The version of its latest definition."""
    context: PinnedContext | None = None
    choices: Choices
    mcp_servers: list[str] = []
    """Those of its harness's that the agent gets; by default none."""
    routing: Routing
    approval_seconds: int
    """After this, what an agent asks is denied."""
    api: bool = False
    """Whether SendMessage is open."""
    callers: list[str] = []
    """Principals besides the owner who may use SendMessage."""
    webhook: bool = False
    """Whether it has a secret."""
    paused: bool = False
    created_at: datetime
    as_of: datetime | None = None
    """The instant that was asked for, or that of the version or position. Absent for the present.
    """
    deleted: bool = False
    """It is deleted, and a legal hold keeps it for auditors and admins."""

    @property
    def state(self) -> str:
        """`active`, `paused`, `summarising`, or `stopped` for want of its context."""
        if self.context and self.context.state != "ready":
            return "summarising" if self.context.state == "summarising" else "stopped"
        return "paused" if self.paused else "active"

    @property
    def channels(self) -> list[str]:
        return ["api"] * self.api + ["webhook"] * self.webhook


class ServiceResult(Model):
    service: Service
    token: str = ""


class Rotated(ServiceResult):
    secret: str = Field("", repr=False)
    """It cannot be had again."""


class GetService(AtVersion):
    service_id: Name = ""
    name: Name = ""


class ListServices(Listing):
    pass


class ServicePage(Model):
    services: list[Service] = []
    next_page_token: str = ""


class Reply(Model):
    request_id: str
    session_id: str
    state: ReplyState
    run_id: str | None = None
    text: str = ""
    """The agent's last answer, once the run has completed."""
    stop_reason: str | None = None

    @property
    def is_final(self) -> bool:
        return self.state in ("completed", "failed", "cancelled", "erased")


class ReplyResult(Model):
    reply: Reply
    token: str = ""
