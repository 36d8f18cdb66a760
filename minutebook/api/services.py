"""Methods that define services and send them messages."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from minutebook.api.access import MANAGE, READ, READ_ACROSS_TENANT, WRITERS, Access
from minutebook.api.base import AtVersion, Deleted, Listing
from minutebook.api.declarations import BY_HAND, DELETE, GET, PATCH, POST, ApiService, ClientCall
from minutebook.api.names import NameOf, OwnerName
from minutebook.domain.runs.choices import Choices
from minutebook.domain.services.commands import (
    CreateService,
    GetReply,
    RefreshService,
    RotateSecret,
    SendMessage,
    ServiceChange,
    UpdateService,
)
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
    """For a context of the kind range, the first version in it."""
    follow: bool = False
    """Whether each new session gets the prototype's history up to its last completed run."""
    summary_session_id: str | None = None
    state: ContextState
    chars: int = 0
    """The size in characters of the context at `version`, or of its summary."""


class Service(Model):
    id: str
    owner: str
    owner_name: OwnerName = None
    name: str
    instruction: str = ""
    version: int
    revision: int
    """The version at which the service's definition last changed."""
    context: PinnedContext | None = None
    choices: Choices
    mcp_servers: list[str] = []
    """Which of the harness's MCP servers the agent gets. By default it gets none."""
    routing: Routing
    approval_seconds: int
    """How long an agent's interaction waits for an answer before it is denied."""
    api: bool = False
    """Whether the service accepts messages through SendMessage."""
    callers: list[str] = []
    """Principals besides the owner who may use SendMessage."""
    caller_names: Annotated[list[str], NameOf("callers")] = []
    webhook: bool = False
    """Whether the webhook is open. It is open as long as it has a secret."""
    paused: bool = False
    created_at: datetime
    as_of: datetime | None = None
    """For a query about the past, the time that the answer describes."""
    deleted: bool = False
    """Whether the service is deleted, but kept for auditors and admins by a legal hold."""

    @property
    def state(self) -> str:
        """`active`, `paused`, `summarising`, or `stopped` if its context failed or was erased."""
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
    """The webhook's new secret. It is returned only this once."""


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


SERVICES = ApiService(
    "ServiceService",
    "services.proto",
    "Defines services, which answer incoming messages with sessions.",
)

CREATE_SERVICE = SERVICES.method(
    CreateService,
    ServiceResult,
    POST("/services"),
    doc="Creates a service, whose name must be unique for its owner. A context that is over "
    "the budget is refused.",
    access=MANAGE,
    target=None,
    client=BY_HAND,
)

UPDATE_SERVICE = SERVICES.method(
    UpdateService,
    ServiceResult,
    PATCH("/services/{service_id}"),
    doc="Changes a service, which makes a new revision of it. An absent field is unchanged.",
    access=MANAGE,
    target="service_id",
    client=BY_HAND,
)

REFRESH_SERVICE = SERVICES.method(
    RefreshService,
    ServiceResult,
    POST("/services/{service_id}/refresh"),
    doc="Pins a service's context to the present version of its prototype session. If the "
    "context is a summary, the summary is made again.",
    access=MANAGE,
    target="service_id",
    client=ClientCall(gives="service"),
)

ROTATE_SECRET = SERVICES.method(
    RotateSecret,
    Rotated,
    POST("/services/{service_id}/secret"),
    doc="Opens a service's webhook, gives it a new secret, or closes it. The old secret stops "
    "working at once, and a retry gives another secret.",
    access=MANAGE,
    target="service_id",
    client=BY_HAND,
)

DELETE_SERVICE = SERVICES.method(
    ServiceChange,
    Deleted,
    DELETE("/services/{service_id}"),
    name="DeleteService",
    doc="Deletes a service and keeps its sessions. Deleting twice is not an error.",
    access=MANAGE,
    target="service_id",
    audits_reply=False,
    client=ClientCall(gives=None),
)

GET_SERVICE = SERVICES.method(
    GetService,
    ServiceResult,
    GET("/services/{service_id}"),
    GET("/service-names/{name:path}"),
    doc="Returns a service by its id or its name, as it is now or was in the past. Pass a "
    "session's `service_revision` as `at_version` to see the definition that it started with.",
    access=READ,
    target="service_id",
    client=ClientCall(positional=["service_id"], gives="service"),
)

LIST_SERVICES = SERVICES.method(
    ListServices,
    ServicePage,
    GET("/services"),
    doc="Lists services with the newest first.",
    access=READ_ACROSS_TENANT,
    target=None,
    client=ClientCall("services", each="services"),
)


CHANNELS = ApiService(
    "ChannelService", "services.proto", "Sends messages to a service and fetches its replies."
)

SEND_MESSAGE = CHANNELS.method(
    SendMessage,
    ReplyResult,
    POST("/services/{service_id}/messages"),
    doc="Sends a message to a service, and returns once it is durable. The same `request_id` "
    "gives the same reply.",
    access=Access("write", WRITERS),
    target="service_id",
    audits_reply=False,
    client=BY_HAND,
)

GET_REPLY = CHANNELS.method(
    GetReply,
    ReplyResult,
    GET("/services/{service_id}/messages/{request_id:path}"),
    doc="Returns the reply to a message, to its sender only. It waits up to `wait_seconds` "
    "for the reply to be final.",
    access=Access("read", WRITERS),
    target="service_id",
    client=ClientCall(positional=["service_id", "request_id"], gives="reply"),
)
