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
    follow: bool = False
    summary_session_id: str | None = None
    state: ContextState
    chars: int = 0


class Service(Model):
    id: str
    owner: str
    name: str
    instruction: str = ""
    version: int
    revision: int
    context: PinnedContext | None = None
    choices: Choices
    mcp_servers: list[str] = []
    routing: Routing
    approval_seconds: int
    api: bool = False
    callers: list[str] = []
    webhook: bool = False
    paused: bool = False
    created_at: datetime
    as_of: datetime | None = None
    deleted: bool = False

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
    stop_reason: str | None = None

    @property
    def is_final(self) -> bool:
        return self.state in ("completed", "failed", "cancelled", "erased")


class ReplyResult(Model):
    reply: Reply
    token: str = ""
