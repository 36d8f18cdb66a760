"""Methods that describe and reload the process that answers."""

from typing import Annotated, Literal

from minutebook.api.access import ADMINISTER, ADMINS, ANYONE, RUNNERS, Access
from minutebook.api.declarations import GET, POST, ApiService, ClientCall
from minutebook.domain import limits
from minutebook.domain.values import Count, Identifier, Model, Name, at_most

ComponentState = Literal["active", "degraded", "pending", "failed", "standby"]
_Names = Annotated[list[Identifier], at_most(limits.OFFERED_NAMES)]


class ListComponents(Model):
    pass


class ComponentRow(Model):
    name: str
    version: str
    state: ComponentState
    reason: str = ""
    """Why the component is in this state, unless it is active."""
    generation: int
    """The generation in which the component started. Each reload begins a new generation."""
    retiring: bool = False
    """Whether a reload has replaced the component, which is kept only for earlier runs."""
    provides: list[str] = []
    requires: list[str] = []
    optional: list[str] = []
    fallback: bool = False
    essential: bool = False
    reloadable: bool = False


class Components(Model):
    process: str
    """A random id of the process, which changes each time it starts."""
    generation: int
    components: list[ComponentRow] = []
    leaks: list[str] = []
    """The last 100 resources that stopped components could not release."""


class Reload(Model):
    pass


class Changes(Model):
    """What a reload changed. A replaced component is listed as both started and stopped."""

    generation: Count = 0
    started: _Names = []
    stopped: _Names = []


class ReportReload(Changes):
    process: Identifier = "unnamed"
    refused: Identifier | None = None
    """If the reload was refused, and so changed nothing, the code of the error."""


class Reported(Model):
    pass


class GetServerInfo(Model):
    pass


class ProjectionStatus(Model):
    name: str
    position: int = 0
    error: str | None = None
    """The code of the error that keeps the read model from advancing, if any."""


class ServerInfo(Model):
    build: str
    api_major: int
    """The API's major version. It changes only when existing clients would break."""
    features: list[str] = []
    """The features that this build supports."""
    capabilities: list[str] = []
    """The features that are switched on in this server."""
    position: int = 0
    """The log's last position."""
    projections: list[ProjectionStatus] = []
    signing_refusal: str | None = None
    """If the signer has found that the log was changed, where and how."""


class CheckHistory(Model):
    since: Name = ""
    """The `token` of an earlier reply."""


class History(Model):
    token: str
    """It names the log's last event, and is empty if there is none."""
    lost: bool = False
    """Whether the log has been restored, or has lost events, after the reply that gave `since`."""


SERVER = ApiService(
    "ServerService", "server.proto", "Describes and reloads the process that answers."
)

GET_SERVER_INFO = SERVER.method(
    GetServerInfo,
    ServerInfo,
    GET("/server"),
    doc="Returns the server's version, its features, and how far each read model has got.",
    access=ANYONE,
    client=ClientCall("server_info"),
)

CHECK_HISTORY = SERVER.method(
    CheckHistory,
    History,
    GET("/server/history"),
    doc="Says whether the log still holds everything that it held at an earlier call. A client "
    "that remembers what it has sent uses this to learn that it must compare again.",
    access=ANYONE,
)

LIST_COMPONENTS = SERVER.method(
    ListComponents,
    Components,
    GET("/server/components"),
    doc="Lists the components of the process that answers, with the state of each. It needs "
    "the home's token.",
    access=Access("read", ADMINS)._replace(operator=True),
    client=ClientCall("components"),
)

RELOAD = SERVER.method(
    Reload,
    Changes,
    POST("/server/reload"),
    doc="Makes the process that answers read its configuration again. A refused reload "
    "changes nothing. It needs the home's token.",
    access=ADMINISTER._replace(operator=True),
    audits_reply=False,
)

REPORT_RELOAD = SERVER.method(
    ReportReload,
    Reported,
    POST("/runners/reloads"),
    doc="Records a runner's reload of its configuration. A runner cannot write to the log.",
    access=Access("write", RUNNERS),
    audits_reply=False,
    client=ClientCall(positional=["process", "generation"], gives=None),
)
